"""Private sharing on images: the same bound on one row, and stopped runs that voted by pixels."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.naive_bayes import GaussianNB

from flower_cl import Disclosure, Party, PrivateSharing, RunError
from flower_cl.embedding.landmarks import choose_landmarks
from flower_cl.methods.private_sharing.messages import VoteRequest
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.privacy.noise import ONE_ROW, scale_for
from flower_cl.server.journal import Journal
from flower_cl.storage.files import read_archive, unpack_arrays
from tests.helpers import POOL, Wire, own
from tests.soak.audit import private_config

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_reports")]

CLASSES = list(range(10))
CONFIG = private_config(classes=CLASSES, rows=90)
PIXELS = st.floats() | st.sampled_from([1e300, -1e38, 5e-324, 0, 1, 16])


def enlarged(digits, shape=(256,)):
    """Digits of 16 by 16, in rows of this shape."""
    images = np.kron(np.asarray(digits, float).reshape(-1, 8, 8), np.ones((2, 2)))
    channels = np.prod(shape) // 256
    return images.repeat(channels).reshape(-1, *shape)


class Scene:
    """One kernel on a pool of images, and the votes of any rows by it."""

    def __init__(self, pool):
        self.pool = pool
        self.voter = Voter(Party("a", pool=pool), CONFIG)
        self.kernel = self.voter.kernel(choose_landmarks(self.voter.space.points))

    def votes(self, rows, labels):
        return Voter(Party("a", train=(rows, labels), pool=self.pool), CONFIG).votes(self.kernel)

    def check_one_more(self, rows, labels, row, place):
        """The row adds its own vote and nothing else, and that is no longer than the bound."""
        more = self.votes(np.insert(rows, place, row, axis=0), np.insert(labels, place, 3))
        added = more - self.votes(rows, labels)
        np.testing.assert_array_equal(added, self.votes(row[None], [3]))
        assert 0.99 * ONE_ROW**2 < sum(int(step) ** 2 for step in added.ravel()) <= ONE_ROW**2


@pytest.fixture(scope="module", params=[(256,), (16, 16), (16, 16, 3)], ids=str)
def scene(request):
    return Scene(enlarged(POOL[:90], request.param))


@settings(max_examples=15)
@given(pixels=st.lists(PIXELS, min_size=1, max_size=7), place=st.integers(0, 9))
def test_one_image_adds_only_its_own_bounded_vote(scene, pixels, place):
    assert scene.voter.has_images
    shape = scene.pool.shape[1:]
    rows, labels = own(0, 9)
    scene.check_one_more(enlarged(rows, shape), labels, np.resize(np.array(pixels), shape), place)


@pytest.mark.parametrize("marked", [0, 1])
def test_so_it_does_where_the_pool_is_blank_or_nearly(marked):
    pool = np.zeros((90, 32, 32, 1))
    pool[:marked, 8:24, 8:24] = 1
    scene = Scene(pool)
    assert scene.voter.has_images
    rows = np.random.default_rng(0).integers(2, size=(10, 32, 32, 1)).astype(float)
    scene.check_one_more(rows[1:], np.arange(9), rows[0], place=4)


def test_a_listed_image_of_another_shape_or_with_words_in_it_cannot_fail(scene):
    shape = scene.pool.shape[1:]
    rows, labels = own(0, 9)
    listed = enlarged(rows, shape).tolist()
    without = scene.votes(listed, list(labels))
    np.testing.assert_array_equal(scene.votes([*listed, [[1, 2], [3]]], [*labels, 3]), without)
    added = scene.votes([*listed, np.full(shape, "x").tolist()], [*labels, 3]) - without
    np.testing.assert_array_equal(added, scene.votes(np.full((1, *shape), np.nan), [3]))


def test_small_images_and_wide_tables_vote_by_their_columns():
    wide = np.random.default_rng(0).normal(size=(90, 256))
    assert not any(Voter(Party("a", pool=pool), CONFIG).has_images for pool in (POOL, wide))


@pytest.mark.parametrize("patches", [False, True], ids=["an earlier format's", "today's"])
@pytest.mark.parametrize("exchange", ["open", "summed"])
def test_a_run_that_stopped_amid_its_votes_keeps_its_kernel(exchange, patches, monkeypatch):
    def site(name, share):
        rows, labels = own(share)
        disclosure = Disclosure(epsilon=50, exchanges=[exchange])
        pool = enlarged(POOL[:90])
        return Party(name, GaussianNB(), (enlarged(rows), labels), pool=pool, disclosure=disclosure)

    def lose(name, request, reply):
        return False if name == "b" and isinstance(request, VoteRequest) else None

    def run(tamper=None, **more):
        usual = {"classes": CLASSES, "epsilon": 50, "exchange": exchange, "wait": 0, "out": "run"}
        strategy = PrivateSharing(parties=["a", "b"], **usual | more)
        Wire(parties, tamper, folder="sites").start(strategy)

    parties = [site("a", 0), site("b", 1)]
    note = Journal.note
    with monkeypatch.context() as earlier:
        if not patches:
            earlier.setattr(Journal, "note", lambda self, patches=None, **x: note(self, **x))
        with pytest.raises(RunError, match="'b'"):
            run(lose)
    for path in [*Path("sites/b").glob("budget*"), *Path("sites/b").glob("run-*/*")]:
        path.unlink()  # so that it has yet to vote
    run(resume=True)

    landmarks = json.loads(Path("run/run.json").read_text())["ballot"]["landmarks"]
    for party in parties:
        home = Path("sites", party.name)
        (sent,) = unpack_arrays(read_archive(home / "budget.zip")).values()
        voter = Voter(party, private_config(classes=CLASSES, rows=90, patches=patches))
        noise = sent[:-2] - voter.votes(voter.kernel(landmarks)).ravel()
        assert noise.std() == pytest.approx(scale_for(50, 1e-5), rel=0.25)
        assert list(home.glob("run-*/model.zip"))
