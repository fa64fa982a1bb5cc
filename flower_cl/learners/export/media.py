"""The export of a model that reads texts or images."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from flower_cl.data.features import Features
from flower_cl.data.media.reading import Media
from flower_cl.learners.export.steps import transformer


def as_arrays(media: Media) -> Features:
    """The features of the same model, were it given what ``media`` makes of the rows."""
    return Features(None, media.shape or (1,))


def with_reading(media: Media, pipeline: Pipeline) -> Pipeline:
    """The pipeline for ``as_arrays``, made to take the rows. Prepared images stay arrays."""
    if media.pixels is not None:
        black, white = media.pixels.black, media.pixels.white
        if white is None:
            return pipeline
        darkest = partial(np.maximum, black)
        scaling = darkest, partial(np.add, -black), partial(np.multiply, 1 / (white - black))
        return Pipeline([("scale", transformer(*scaling)), *pipeline.steps])
    if media.words is not None:
        return Pipeline([("words", media.words), *pipeline.steps])
    _, *later = pipeline.steps
    return Pipeline([("read", transformer(list)), *later])


def about_rows(media: Media) -> dict[str, Any]:
    """What model.json says of the rows that the export takes."""
    if media.pixels is None:
        return {"rows": f"a list of {media.kind}"}
    rows = "images as an array of channels, height and width, resized bilinearly"
    rows += ": 8 bits divided by 255, 16 bits by 65535, and floats as they are"
    return {"rows": rows, "shape": media.shape}
