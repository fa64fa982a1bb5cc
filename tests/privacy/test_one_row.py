"""One added row, whatever it holds, through a site's real reader and its real handlers.

It may move the votes by the sensitivity, and must change nothing else that leaves the site.
"""

import datetime
import io
import math
import shutil
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import tomli_w
from flwr.clientapp import ClientApp
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from sklearn.tree import DecisionTreeClassifier

from flower_cl import Disclosure, EmbeddedGrid, Limits, Party, SetupError, add_handlers
from flower_cl.core.settings import amended
from flower_cl.methods.private_sharing.messages import ReserveRequest, VoteRequest, VoteTotal
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.privacy.noise import ONE_ROW
from flower_cl.protocol.replies import Declined, Votes
from flower_cl.protocol.requests import Finish, Hello
from flower_cl.scenario.site import Site
from tests.cheats import Caller
from tests.helpers import cli
from tests.soak.audit import private_config

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = {
    "suppress_health_check": [HealthCheck.function_scoped_fixture],
    "report_multiple_bugs": False,
}

NAMES = ["age", "ends", "seen", "town", "smokes", "blank", "fault"]
CLASSES = ["1", "2.5", "2.50", "no"]
"""A coordinator may choose classes that only their spelling tells apart."""
CONFIG = private_config(classes=CLASSES, rows=30, epsilon=1.0, parties=["a", "b"])
LANDMARKS = list(range(0, 30, 3))
PRIVATE = Hello(method="private-sharing", exchange="open")


def row(i):
    ends = "9999-12-31" if i % 2 else f"2020-01-{1 + i % 28:02}"
    town = ["Bath", "York", "1"][i % 3]
    return [str(20 + i), ends, f"{1 + i % 28}/03/2021", town, str(i % 4 == 0), "", "none"]


def line(cells):
    return ",".join(cells).encode()


ROWS = [[*row(i), ["1", "2.50"][i % 2]] for i in range(8)]
LINES = [line(cells) for cells in ROWS]
HEADER = line([*NAMES, "y"])


def write_site(files, *, budget=True, **data):
    """``files`` has each role's name and bytes."""
    shutil.rmtree("state", ignore_errors=True)
    Path("pool.csv").write_bytes(b"\n".join([line(NAMES), *(line(row(i)) for i in range(30))]))
    disclosure = {"exchanges": ["open"], "max_rows": 100} | ({"epsilon": 1} if budget else {})
    site = {
        "name": "a", "state": "state", "model": "sklearn.tree:DecisionTreeClassifier",
        "disclosure": disclosure, "data": {"pool": "pool.csv", "target": "y"},
    }  # fmt: skip
    for role, (name, content) in files.items():
        Path(name).write_bytes(content)
        site[role] = {"path": name, **data}
    Path("site.toml").write_text(tomli_w.dumps(site))
    return Path("site.toml")


def party_of(files, **options):
    return Site.read(write_site(files, **options)).party()


def csv_file(lines, end=b"\n"):
    return {"train": ("train.csv", end.join([HEADER, *lines, b""]))}


def true_votes(party):
    voter = Voter(party, CONFIG)
    return voter.votes(voter.kernel(LANDMARKS))


def moved(one, other):
    """The squared distance between two sets of votes, exactly, as a share of what is allowed."""
    return sum(int(step) ** 2 for step in (one - other).ravel()) / ONE_ROW**2


def replies(party, *requests):
    """Of the votes, which have noise in them, only the shape."""
    with EmbeddedGrid(
        add_handlers(ClientApp(), lambda _: party, folder="state"), 1
    ).running() as grid:
        caller = Caller(grid, Path("state"))
        (node,) = grid.get_node_ids()
        sent = [
            caller.send(node, request, sequence)[1] for sequence, request in enumerate(requests)
        ]
    return [body.share.shape if isinstance(body, Votes) else body for body in sent]


def all_that_leaves(party, *, finish=False):
    shutil.rmtree("state", ignore_errors=True)
    requests = [PRIVATE, CONFIG, ReserveRequest(scout="a"), VoteRequest(landmarks=LANDMARKS)]
    if finish:
        requests += [
            VoteTotal(total=np.zeros(len(LANDMARKS) * len(CLASSES) + 2, np.int64)),
            Finish(),
        ]
    sent = replies(party, *requests)
    assert not [body for body in sent if isinstance(body, Declined)]
    return sent


def inserted(rows, one, place):
    return [*rows[:place], one, *rows[place:]]


ODD_CELLS = [
    *(b'"', b'"Bath', b'Bath"', b'"a,b"', b"Bath\0", b"\0", b"Z\xfcrich", b"\xef\xbb\xbf", b"\r"),
    *(b"2020-01-05 10:00:00.1234567", b"0001-01-01", b"2020-01-05T10:00+25:00", b"03/28/2021"),
    *(b"9999-12-31 23:59:59-12:00", b"1e999", b"-inf", b"1e308", b"1,5", b"9" * 400, b"9" * 23),
    *(b"x" * 200_000, b"sepsis", b"total", b"-1", b"-", b"", b"no", b"1\0", b"0.5", b"y", b";;;"),
]
ANY_BYTES = st.binary(max_size=40).map(lambda some: some.replace(b"\n", b""))


@st.composite
def odd_lines(draw):
    """A sound row in which some cells are changed, lost or added."""
    cells = [cell.encode() for cell in draw(st.sampled_from(ROWS))]
    odd = st.sampled_from(ODD_CELLS) | ANY_BYTES
    for place, cell in draw(st.dictionaries(st.integers(0, 7), odd, max_size=3)).items():
        cells[place] = cell
    return b",".join(draw(st.sampled_from([cells] * 4 + [cells[1:], [*cells, b"x"]])))


ANY_LINE = (
    odd_lines()
    | ANY_BYTES
    | st.sampled_from([HEADER, b"sep=;", b";" * 50, LINES[0] + b"\r" + LINES[0]])
)
PLACES = st.integers(0, len(ROWS))


@pytest.fixture(scope="module")
def known():
    """What a site gives without the added row, by its settings."""
    return {}


def without_it(known, key, make):
    if key not in known:
        party = make()
        known[key] = true_votes(party), all_that_leaves(party)
        assert moved(known[key][0], 0) > 4
    return known[key]


@pytest.mark.parametrize("budget", [True, False], ids=["with a budget", "with none"])
@settings(max_examples=40, **QUICK)
@given(
    added=ANY_LINE,
    place=PLACES,
    role=st.sampled_from(["train", "train", "validation", "test", "unlabeled"]),
)
@example(b"30,2020-01-05 10:00:00.1234567,,Bath,True,,none,1", 8, "train")
@example(b"30,,,Bath,True,word,sepsis,1", 3, "train")
@example(b'30,,,"Bath,True,,none,1', 0, "train")
@example(b"30,,,Bath\0,True,,none,1\0", 0, "train")
@example(b"30,,,Bath,True,,none,no", 4, "train")
def test_one_line_of_any_bytes(known, budget, added, place, role):
    def site(lines):
        roles = {"train": LINES, role: lines}
        files = {x: (f"{x}.csv", b"\n".join([HEADER, *some])) for x, some in roles.items()}
        return party_of(files, budget=budget)

    votes, sent = without_it(known, (budget, role), lambda: site(LINES))
    party = site(inserted(LINES, added, place))
    assert moved(true_votes(party), votes) <= (1 if role == "train" else 0)
    assert all_that_leaves(party) == sent


FORMS = {
    "windows": (lambda lines: b"\r\n".join([b"\xef\xbb\xbf" + HEADER, *lines]), {}),
    "titled": (lambda lines: b"\n".join([b"Visits, 2021", b"", HEADER, *lines]), {}),
    "no header": (b"\n".join, {"names": [*NAMES, "y"]}),
    "as typed": (lambda lines: b"\n".join([HEADER, *lines]), {"text": ["y"]}),
    "semicolons": (lambda lines: b"\n".join([HEADER, *lines]).replace(b",", b";"), {}),
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25, **QUICK)
@given(added=ANY_LINE, place=PLACES)
@example(b"30,,,Bath,True,,none,no", 0)
def test_so_in_any_form_of_text(known, form, added, place):
    saved, data = FORMS[form]

    def site(lines):
        return party_of({"train": ("train.csv", saved(lines))}, **data)

    votes, _ = without_it(known, form, lambda: site(LINES))
    assert moved(true_votes(site(inserted(LINES, added, place))), votes) <= 1


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "shift_jis"])
def test_a_stray_byte_leaves_the_rows_after_it_as_they_are(encoding):
    content = b"\n".join([HEADER, b"@", *LINES]).decode().encode(encoding).replace(b"@", b"@\x81")
    party = party_of({"train": ("train.csv", content)}, encoding=encoding)
    assert moved(true_votes(party), true_votes(party_of(csv_file(LINES)))) == 0


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_sound_rows_vote_as_they_do_in_a_dataframe(end):
    party = party_of(csv_file(LINES, end), text=["y"])
    frame = pd.DataFrame(ROWS, columns=[*NAMES, "y"])
    frame["seen"] = pd.to_datetime(frame["seen"], dayfirst=True)
    by_hand = Party("a", train=(frame[NAMES], frame["y"]), pool=party.pool)
    votes = true_votes(party)
    np.testing.assert_array_equal(votes, true_votes(by_hand))
    assert votes.any(axis=0).tolist() == [True, False, True, False]


@pytest.mark.parametrize("budget", [True, False])
def test_a_site_with_no_row_answers_as_one_with_one_does(budget):
    none, one = (
        all_that_leaves(party_of(csv_file(x), budget=budget), finish=True) for x in ([], LINES[:1])
    )
    assert none == one


def workbook(rows):
    book = openpyxl.Workbook()
    for cells in [[*NAMES, "y"], *rows]:
        book.active.append(cells)
    book.save(saved := io.BytesIO())
    return {"train": ("train.xlsx", saved.getvalue())}


SHEET_CELLS = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False, width=32),
    st.sampled_from(
        [True, None, 1, "#N/A", "=1/0", "no", datetime.time(9), datetime.date(9999, 1, 1)]
    ),
    st.datetimes(),
)


@settings(max_examples=20, **QUICK)
@given(added=st.lists(SHEET_CELLS, max_size=10), place=PLACES)
@example([True] * 8, 0)
def test_one_row_of_a_sheet(known, added, place):
    rows = [[*cells[:3], 1, *cells[4:7], 1] for cells in ROWS]
    votes, sent = without_it(known, "xlsx", lambda: party_of(workbook(rows)))
    party = party_of(workbook(inserted(rows, added, place)))
    assert moved(true_votes(party), votes) <= 1
    assert all_that_leaves(party) == sent


def stored(rows):
    """Dates and texts are cast without a check, as another program may have written them."""
    ages, days, towns, labels = zip(*rows, strict=True)
    columns = dict.fromkeys(NAMES, pa.nulls(len(rows))) | {
        "age": pa.array(ages, pa.float64()),
        "ends": pa.array(days, pa.int32()).view(pa.date32()),
        "town": pa.array(towns, pa.binary()).view(pa.string()),
        "y": pa.array(labels, pa.int64()),
    }
    parquet.write_table(pa.table(columns), saved := io.BytesIO())
    return {"train": ("train.parquet", saved.getvalue())}


STORED_CELLS = (
    st.floats(),
    st.integers(-(2**31), 2**31 - 1),
    ANY_BYTES,
    st.sampled_from([1, 2**62]),
)


@settings(max_examples=20, **QUICK)
@given(added=st.tuples(*(cells | st.none() for cells in STORED_CELLS)), place=PLACES)
@example((1.0, 2**31 - 1, b"\xff", 1), 0)
def test_one_row_of_a_parquet_file(known, added, place):
    rows = [(20.0 + i, 18_000 + i, b"Bath", 1) for i in range(8)]
    votes, sent = without_it(known, "parquet", lambda: party_of(stored(rows)))
    party = party_of(stored(inserted(rows, added, place)))
    assert moved(true_votes(party), votes) <= 1
    assert all_that_leaves(party) == sent


VALUES = st.one_of(
    st.floats(),
    st.datetimes(),
    st.sampled_from(
        ["Bath\0", "\ud800", "now", "1", True, 1j, 10**5000, [1], {}, None, pd.NA, pd.NaT]
    ),
    st.just(pd.Timestamp("2020-01-05 10:00:00.123456789", tz="Asia/Tokyo")),
)
DAY = datetime.datetime(2020, 1, 5)
TYPED = [[math.inf if i % 2 else 20.0 + i, DAY + datetime.timedelta(i), "Bath"] for i in range(30)]
POOLS = {
    "frame": pd.DataFrame(TYPED, columns=["age", "ends", "town"]).assign(town=["Bath", "1"] * 15),
    "array": np.random.RandomState(0).randn(30, 3),
}


def in_memory(kind, rows, labels):
    if kind == "frame":
        has_one_type = len(rows) == 8
        rows = pd.DataFrame(
            rows, columns=POOLS[kind].columns, dtype=None if has_one_type else object
        )
    pair = (rows, labels)
    pool = POOLS["array" if kind == "array" else "frame"]
    settings = {"pool": pool, "disclosure": Disclosure(exchanges=["open"])}
    return Party("a", DecisionTreeClassifier(), pair, validation=pair, test=pair, **settings)


@pytest.mark.parametrize("kind", ["frame", "list", "array"])
@settings(max_examples=30, **QUICK)
@given(added=st.lists(VALUES, min_size=2, max_size=4), label=VALUES | st.just(1), place=PLACES)
@example(["x", "x", "Bath\0"], 1, 0)
def test_one_row_that_a_party_is_given_in_memory(known, kind, added, label, place):
    rows = [[i, math.inf, 0.5] for i in range(8)] if kind == "array" else TYPED[:8]
    if kind == "frame":
        added = [*added, None][:3]
    votes, sent = without_it(known, kind, lambda: in_memory(kind, rows, [1] * 8))
    party = in_memory(kind, inserted(rows, added, place), inserted([1] * 8, label, place))
    assert moved(true_votes(party), votes) <= 1
    assert all_that_leaves(party) == sent


BAD_LINES = [b'30,,,"Bath,True,,none,1', b"30,1", b"old,,,Z\xfcrich,True,,none,1", b"30,,,,,,,?"]
WARNINGS = [
    "rows '2', '3': left out of private sharing",
    "row '4': private sharing reads what is not utf-8 text",
    "row '5': left out, with no label",
    "column 'age': 'old' can't be read as a number",
]


@pytest.mark.parametrize("budget", [True, False])
def test_a_site_trains_on_the_rows_that_it_could_read(budget):
    party = party_of(csv_file([*BAD_LINES, *LINES, b"30,,,,,,," + b"9" * 23]), budget=budget)
    all_that_leaves(party, finish=True)
    assert [path.name for path in Path("state/a").glob("run-*/[fm]*.zip")] == ["model.zip"]


def test_the_size_of_its_model_does_not_show_at_a_site_with_no_budget():
    party = amended(party_of(csv_file(LINES), budget=False), limits=Limits(disk_mb=1))
    sent = all_that_leaves(party, finish=True)
    next(Path("state/a").glob("run-*/model.zip")).write_bytes(bytes(2 * 10**6))
    assert replies(party, PRIVATE) == sent[:1]


def test_a_party_with_weights_and_a_ragged_list_trains():
    rows = [[0.0, 1.0], ["x", 0, 0], *POOLS["array"][:8].tolist()]
    party = Party(
        "a", DecisionTreeClassifier(), (rows, [1, "no"] * 4 + [1, "rare"]), pool=POOLS["array"],
        fit_params={"sample_weight": np.arange(1, 11)}, disclosure=Disclosure(exchanges=["open"]),
    )  # fmt: skip
    all_that_leaves(party, finish=True)
    assert [path.name for path in Path("state/a").glob("run-*/[fm]*.zip")] == ["model.zip"]


@pytest.mark.parametrize("budget", [True, False])
def test_check_shows_the_owner_what_is_lost(budget):
    with warnings.catch_warnings(action="always"):
        result = cli("check", write_site(csv_file([*BAD_LINES, *LINES]), budget=budget))
    assert [words for words in WARNINGS if words not in result.stderr] == []
    assert result.exit_code == (0 if budget else 1)
    assert ("a: 9 train" in result.stdout) == budget


def test_other_runs_still_refuse_the_file_and_its_owner_is_told_why():
    with pytest.warns(UserWarning, match="can take part only in private sharing"):
        party = party_of(csv_file([*LINES, b"30,1"]), budget=False)
    for method in ("prediction-sharing", "label-sharing", "joint-scoring"):
        assert replies(party, Hello(method=method, exchange="open"))[0].code == "setup"
        assert "row 10 has 2 cells" in Path("state/a/last_error.txt").read_text()


def test_a_column_that_only_the_rows_fill_keeps_its_type_in_other_runs():
    party = party_of(csv_file([*LINES, b"30,,,Bath,True,,sepsis,1"]), budget=False)
    assert party.train[0]["fault"].tolist()[-2:] == ["none", "sepsis"]


@pytest.mark.parametrize("budget", [True, False])
def test_a_wrong_header_is_still_an_error(budget):
    content = b"\n".join([HEADER.replace(b",y", b",z"), *LINES, HEADER])
    with pytest.raises(SetupError, match="has no target column 'y'"):
        party_of({"train": ("train.csv", content)}, budget=budget)
