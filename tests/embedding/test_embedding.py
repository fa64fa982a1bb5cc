"""The features that are learned from a pool: for which rows, how good and how exact."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from sklearn.neighbors import KNeighborsClassifier

from flower_cl import SetupError
from flower_cl.data.kinds import as_rows
from flower_cl.embedding import Embedding
from flower_cl.embedding.axes import plain_axes
from flower_cl.embedding.images import Layout, layout_of
from flower_cl.embedding.kernel import PoolKernel
from flower_cl.embedding.points import axes_of, can_embed
from tests.helpers import textures

IMAGES, STRIPES = textures(240)
WORDS = [["rain", "storm", "wind", "cloud"], ["goal", "match", "team", "score"]]


def sentences():
    rng = np.random.RandomState(0)
    return [" ".join([*rng.choice(WORDS[x], 4), f"day{rng.randint(99)}"]) for x in STRIPES]


def counts():
    rng = np.random.RandomState(0)
    rates = np.where(np.arange(600) % 2 == STRIPES[:, None], 0.2, 0.005)
    return sparse.csr_matrix(rng.poisson(rates) * rng.randint(1, 30, (len(STRIPES), 1)))


def in_colour():
    return np.stack([IMAGES, IMAGES / 2, 1 - IMAGES], axis=1)


KINDS = {
    "height and width": lambda: IMAGES,
    "flat": lambda: IMAGES.reshape(len(IMAGES), -1),
    "bytes": lambda: (255 * IMAGES).astype(np.uint8),
    "channels first": in_colour,
    "channels last": lambda: in_colour().transpose(0, 2, 3, 1),
    "large and oblong": lambda: IMAGES.repeat(3, axis=1).repeat(5, axis=2),
    "Pillow": lambda: [Image.fromarray((255 * x).astype(np.uint8)) for x in IMAGES],
    "texts": sentences,
    "a column of texts": lambda: pd.DataFrame({"note": sentences(), "age": np.arange(240) % 7}),
    "sparse": counts,
}


def nearest_accuracy(points):
    return KNeighborsClassifier(1).fit(points[:10], STRIPES[:10]).score(points[10:], STRIPES[10:])


@pytest.mark.parametrize("kind", KINDS)
def test_rows_of_a_class_lie_together_and_a_point_depends_on_its_row_alone(kind):
    rows = as_rows(KINDS[kind](), "rows")
    embedding = Embedding(rows)
    points = embedding(rows)
    assert can_embed(rows)
    assert nearest_accuracy(points) > 0.85
    np.testing.assert_array_equal(points, np.rint(embedding.points))
    for part in (slice(7, 8), slice(None, None, -3)):
        np.testing.assert_array_equal(embedding(rows.take(part)), points[part])


def test_those_images_defeat_plain_pixels():
    rows = as_rows(IMAGES, "rows")
    by_pixels = nearest_accuracy(Embedding(rows, plain_axes(rows)).points)
    assert nearest_accuracy(Embedding(rows).points) > by_pixels + 0.1


def test_empty_sparse_columns_have_no_axes_and_a_table_of_too_many_categories_is_refused():
    rows = as_rows(sparse.hstack([counts(), sparse.csr_matrix((240, 2**20))]), "rows")
    assert axes_of(rows)(rows).shape[1] <= 600
    table = pd.DataFrame({f"c{i}": [f"v{x % 60}" for x in range(120)] for i in range(70)})
    with pytest.raises(SetupError, match="over 4,096 numbers"):
        Embedding(as_rows(table, "rows"))


def test_flat_rows_are_images_only_if_neighbours_go_together_both_ways():
    noise = np.random.RandomState(0).normal(size=(200, 16, 16, 3))
    pictures = gaussian_filter(noise, (0, 1, 1, 0))
    gray = noise[..., 0].reshape(200, -1)
    assert layout_of((256,), pictures[..., 0].reshape(200, -1)) == Layout(1, 16, 16)
    assert layout_of((768,), pictures.reshape(200, -1)) == Layout(3, 16, 16, channels_last=True)
    assert layout_of((256,), gray) is None
    assert layout_of((256,), gaussian_filter1d(gray, 12, axis=1)) is None  # a spectrum
    sensors = gaussian_filter1d(noise[..., 0], 3, axis=1).reshape(200, -1)
    assert layout_of((16, 16), sensors) is None
    assert layout_of((16, 16), gray) == Layout(1, 16, 16)


@pytest.mark.parametrize("shape", [(3,), (16, 16), (1, 16, 16)])
def test_a_pool_of_equal_rows_and_a_row_of_gaps_have_finite_features(shape):
    kernel = PoolKernel.of(as_rows(np.ones((30, *shape)), "rows"), None)
    odd = np.stack([np.full(shape, value) for value in (np.nan, np.inf, 1e300)])
    with np.errstate(over="ignore"):
        assert np.isfinite(kernel.features(kernel.points(as_rows(odd, "rows")))).all()


def test_the_features_give_the_kernel_between_pool_rows():
    rows = as_rows(np.random.RandomState(0).normal(size=(80, 5)), "rows")
    kernel = PoolKernel.of(rows, None)
    points = kernel.points(rows)
    features = kernel.features(points)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.testing.assert_allclose(features @ features.T, np.exp(-distances), atol=2e-3)
    np.testing.assert_allclose(np.square(features).mean(axis=0), kernel.variances, atol=1e-4)


def test_an_encoder_that_has_changed_is_asked_again():
    rows = as_rows(np.random.RandomState(0).normal(size=(40, 2)), "rows")
    column = [0]

    def embed(batch):
        return batch[:, column]

    before = PoolKernel.of(rows, embed).points(rows)
    column[0] = 1
    after = PoolKernel.of(rows, embed).points(rows)
    assert np.corrcoef(before[:, 0], rows.plain[:, 0])[0, 1] > 0.99
    assert np.corrcoef(after[:, 0], rows.plain[:, 1])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("embed", "message"),
    [
        (lambda rows: rows[:1], r"was given 2 rows, and returned the shape \(1, 2\)"),
        (lambda rows: {"hidden": rows}, "must return numbers for each row, not a dict"),
        (lambda rows: np.ones((len(rows), len(rows))), "vectors of different lengths"),
    ],
)
def test_an_encoder_that_gives_no_vector_for_each_row_is_refused(embed, message):
    with pytest.raises(SetupError, match=message):
        PoolKernel.of(as_rows(np.ones((100, 2)), "rows"), embed)
