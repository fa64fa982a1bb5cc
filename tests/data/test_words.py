"""Texts in scripts that have no spaces between words, or that write vowels as marks."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from flower_cl import Model, Task
from flower_cl.data.encoding import word_weights

LANGUAGES = {
    "chinese": ("", "牛奶 奶牛", "他们 学校 城市 天气 商店 早上 喜欢 看见"),
    "japanese": ("", "かさ さか", "わたし これは 学校 です ホテル きょう みせ バス"),
    "thai": ("", "ปู ป่า", "บ้าน วันนี้ เรา น้ำ เมือง กิน เห็น ชอบ"),
    "hindi": (" ", "दिन दान", "घर आज हम पानी शहर खाना देखा बहुत"),
    "tamil": (" ", "படி பாடு", "வீடு இன்று நாம் நீர் ஊர் உணவு கடை மழை"),
}
"""What joins words, two that differ only in their marks or their letters' order, and others."""
LABELS = np.arange(160) % 2


def sentences(language):
    space, telling, others = LANGUAGES[language]
    rng = np.random.RandomState(0)
    rows = [[telling.split()[label], *rng.choice(others.split(), 3)] for label in LABELS]
    return [space.join(rng.permutation(row)) for row in rows]


def in_a_table(texts):
    return pd.DataFrame({"note": texts, "size": np.arange(len(texts)) % 7})


@pytest.mark.parametrize("form", [list, in_a_table])
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_bare_estimator_learns_the_telling_word_and_exports_it(language, form):
    texts = sentences(language)
    own, later = form(texts[:100]), form(texts[100:])
    model = Model.build(LogisticRegression(C=10), Task((0, 1), seed=0), own)
    model = Model.restore(model.learn(own, model.targets(LABELS[:100])).dump())
    assert model.score(later, LABELS[100:]) > 0.95
    model.export("out")
    said = joblib.load("out/model.joblib").predict_proba(later)
    np.testing.assert_allclose(said, model.predict_proba(later), atol=1e-5)


def test_english_is_weighed_by_its_words_alone():
    texts = ["The café's 2nd_try was fine ❤️", "Not so good 1️⃣"] * 20
    plain = TfidfVectorizer(max_features=50, token_pattern=r"\w+")
    assert word_weights(texts, 50).get_params() == plain.get_params()
    with_a_name = word_weights([*texts, "東京"], 50).build_analyzer()
    assert with_a_name(texts[0]) == plain.build_analyzer()(texts[0])
