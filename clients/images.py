"""Two models of images: a pretrained backbone with a linear head, and a small net."""

from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image, Resampling
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import Tensor, nn
from transformers import AutoModel, logging

from flower_cl import TorchLearner

IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_SPREAD = torch.tensor([0.229, 0.224, 0.225])

logging.set_verbosity_error()  # it would report the head that is left out
logging.disable_progress_bar()


def backbone(name: str, side: int) -> Pipeline:
    """A frozen net from the Hugging Face Hub, which sees ``side`` pixels each way, in colour."""
    encoder = FunctionTransformer(embed, kw_args={"name": name, "side": side})
    return make_pipeline(encoder, StandardScaler(), LogisticRegression(C=0.05, max_iter=1000))


def small_net(side: int, n_classes: int, epochs: int | None = None) -> TorchLearner:
    """Two convolutions, trained from nothing, which see ``side`` pixels each way, in gray."""
    net = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, n_classes)),
    )
    return TorchLearner(net, inputs=partial(in_gray, side=side), epochs=epochs)


def in_gray(images: list[Image], side: int) -> Tensor:
    """A batch of images as one tensor, with one channel from 0 to 1."""
    sized = [image.convert("L").resize((side, side), Resampling.BILINEAR) for image in images]
    return torch.tensor(np.array(sized)).unsqueeze(1) / 255


def embed(images: list[Image], name: str, side: int) -> NDArray[Any]:
    """The backbone's last features of each image."""
    sized = (image.resize((side, side), Resampling.BILINEAR) for image in images)
    return np.array([_embedding(image.tobytes(), name, side) for image in sized])


@lru_cache(maxsize=20_000)  # every refit asks for the same images
def _embedding(rgb: bytes, name: str, side: int) -> NDArray[Any]:
    pixels = torch.tensor(np.frombuffer(rgb, np.uint8)).reshape(1, side, side, 3) / 255
    scaled = (pixels - IMAGENET_MEAN) / IMAGENET_SPREAD
    with torch.inference_mode():
        features: Tensor = _encoder(name)(scaled.permute(0, 3, 1, 2)).pooler_output
    return features.flatten().numpy()


@cache
def _encoder(name: str) -> Any:
    return AutoModel.from_pretrained(name).eval()
