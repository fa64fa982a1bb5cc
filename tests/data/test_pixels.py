"""Images whose values use only a part of their range, or have none that is known."""

from pathlib import Path

import joblib
import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

from flower_cl import Model, SetupError, Task, image_files
from flower_cl.data.media.reading import Media
from flower_cl.storage.files import to_json
from tests.helpers import X, Y

LEVELS = np.rint(16 * X[Y < 3][:30]).reshape(-1, 8, 8)
"""From 0 to 16."""
LABELS = Y[Y < 3][:30]
KINDS = {
    "5 bits of 8": LEVELS.astype(np.uint8),
    "faint": (LEVELS + 120).astype(np.uint8),
    "5 bits of 16": LEVELS.astype(np.uint16),
    "12 bits of 16": (LEVELS * 255).astype(np.uint16),
    "thermal": (LEVELS * 4 + 30_000).astype(np.uint16),
    "signed": (LEVELS * 100 - 1000).astype(np.int32),
    "floats": (LEVELS * 30 - 70).astype(np.float32),
}


def images(values):
    return [Image.fromarray(one) for one in values]


def saved(values):
    for number, image in enumerate(images(values)):
        image.save(f"{number:02}.png")
    return image_files(sorted(Path().glob("*.png")))


def trained(source, rows):
    model = Model.build(source, Task((0, 1, 2), seed=0), rows)
    return model.learn(rows, model.targets(LABELS))


@pytest.mark.parametrize("kind", KINDS)
def test_any_range_gives_the_same_pixels(kind):
    values = KINDS[kind]
    for form in (images, saved) if values.dtype.kind == "u" else (images,):
        rows = form(values)
        model = Model.restore(trained(LogisticRegression(), rows).dump())
        np.testing.assert_allclose(model.features(rows).plain[:, 0], LEVELS / 16, atol=1e-3)


def test_a_hot_pixel_does_not_set_the_range():
    values = KINDS["12 bits of 16"].copy()
    values[:, 0, 0] = 2**16 - 1
    pixels = trained(LogisticRegression(), images(values)).features(images(values)).plain
    np.testing.assert_allclose(pixels[:, 0, 1:], LEVELS[:, 1:] / 16, atol=1e-3)


def test_ordinary_images_are_only_divided_by_255():
    values = (LEVELS * 10 + 30).astype(np.uint8)
    pixels = trained(LogisticRegression(), images(values)).features(images(values)).plain
    assert np.array_equal(pixels[:, 0], values.astype(np.float32) / 255)


def test_a_model_that_was_saved_with_no_range_reads_16_bits_as_8():
    about = {"kind": "images", "pixels": {"channels": 1, "height": 8, "width": 8}}
    values = KINDS["12 bits of 16"]
    pixels = Media.restore({"media.json": to_json(about)}).encode(saved(values)).plain
    assert np.array_equal(pixels[:, 0], np.rint(values / 257).astype(np.float32) / 255)


def test_blank_images_are_refused():
    with pytest.raises(SetupError, match="all blank"):
        trained(LogisticRegression(), images(0 * KINDS["faint"]))


def test_an_export_holds_the_range():
    import torch

    from flower_cl import TorchLearner

    values = KINDS["thermal"]
    shares = (values[:, None] / 65535).astype(np.float32)
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3))
    bare, net = (
        trained(one, images(values)) for one in (LogisticRegression(), TorchLearner(net, epochs=2))
    )
    bare.export("bare")
    net.export("net")
    said = joblib.load("bare/model.joblib").predict_proba(shares)
    np.testing.assert_allclose(said, bare.predict_proba(images(values)), atol=1e-3)
    said = torch.export.load("net/model.pt2").module()(torch.tensor(shares))
    np.testing.assert_allclose(said.detach(), net.predict_proba(images(values)), atol=1e-3)
