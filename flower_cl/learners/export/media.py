"""The export of a model that reads texts or images."""

from typing import Any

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
        return pipeline
    if media.words is not None:
        return Pipeline([("words", media.words), *pipeline.steps])
    _, *later = pipeline.steps
    return Pipeline([("read", transformer(list)), *later])


def about_rows(media: Media) -> dict[str, Any]:
    """What model.json says of the rows that the export takes."""
    if media.pixels is None:
        return {"rows": f"a list of {media.kind}"}
    rows = "images as an array of channels, height and width, from 0 to 1, resized bilinearly"
    return {"rows": rows, "shape": media.shape}
