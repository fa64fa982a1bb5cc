"""Three models of texts: word counts, a pretrained encoder's embeddings, and a fine-tuned one."""

from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, logging

from flower_cl import TorchLearner

MOST_TOKENS = 16

logging.set_verbosity_error()  # it would report the new head each time that a model is built
logging.disable_progress_bar()


def word_counts() -> Pipeline:
    """TF-IDF of words and pairs of words, under a linear model."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return make_pipeline(words, LogisticRegression(C=30, max_iter=1000))


def embeddings(name: str) -> Pipeline:
    """A frozen sentence encoder from the Hugging Face Hub, with a linear head."""
    encoder = FunctionTransformer(embed, kw_args={"name": name})
    return make_pipeline(encoder, LogisticRegression(C=10, max_iter=1000))


def fine_tuned(name: str, n_classes: int, epochs: int = 30) -> TorchLearner:
    """A transformer from the Hub, of which all is trained but the table of word embeddings."""
    net = AutoModelForSequenceClassification.from_pretrained(name, num_labels=n_classes)
    net.get_input_embeddings().requires_grad_(False)
    optimizer = partial(torch.optim.AdamW, lr=5e-4, fused=True)
    return TorchLearner(
        net, inputs=partial(tokenise, name=name), optimizer=optimizer, epochs=epochs
    )


def tokenise(texts: list[str], name: str) -> Any:
    """A batch of texts as the model's keyword arguments."""
    return _tokenizer(name)(
        texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
    )


def embed(texts: list[str], name: str) -> NDArray[Any]:
    """A vector of length one for each text."""
    return np.array([_embedding(text, name) for text in texts])


@lru_cache(maxsize=50_000)  # every refit asks for the same texts
def _embedding(text: str, name: str) -> NDArray[Any]:
    with torch.inference_mode():
        tokens = _encoder(name)(**tokenise([text], name)).last_hidden_state[0]
    return torch.nn.functional.normalize(tokens.mean(dim=0), dim=0).numpy()


@cache
def _tokenizer(name: str) -> Any:
    return AutoTokenizer.from_pretrained(name)


@cache
def _encoder(name: str) -> Any:
    return AutoModel.from_pretrained(name).eval()
