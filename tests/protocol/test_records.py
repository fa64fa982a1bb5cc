import json

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from flower_cl.cli.console import messages
from flower_cl.core.arrays import are_probabilities
from flower_cl.data.kinds import KINDS
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.packing import pack, unpack
from flower_cl.protocol.records import (
    LONG_TEXT,
    LONG_TEXT_BYTES,
    TEXT,
    Header,
    from_records,
    size,
    to_files,
    to_records,
)

SHARES = np.array([[0.25, 0.75]], np.float32)
VOICE = messages.ViewPredictions(party="array", view="base", classes=[-1, "x"], predictions=SHARES)
BOUGHT = messages.Bought(classes=[True, 2.5], positions=[3], codes=[0])
SAMPLES = [
    messages.Hello(family="label-sharing"),
    messages.Profile(classes=[], rows=1, fingerprint="0" * 64, ids=["007"]),
    messages.Predictions(predictions=SHARES, score=0.5, class_counts=[1, 2]),
    messages.Lesson(spans=[[0, 1]], targets=SHARES, ahead=[1, 2], test=True),
    messages.Combine(round=1, bought=BOUGHT, hears={"array": 1.0}, voices=[VOICE]),
    messages.Declined(code="error"),
]
SCALARS = st.one_of(
    st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(), st.text(max_size=8)
)
JSON = st.recursive(
    st.none() | SCALARS | st.just({"array": "0"}),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)
ARRAYS = arrays.arrays(
    arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
)


def valid_or_refused(content):
    try:
        header, body = from_records(content)
    except Malformed:
        return
    assert repr(from_records(to_records(header, body))) == repr((header, body))


@pytest.mark.parametrize("body", SAMPLES, ids=type)
def test_a_message_survives_the_trip(body):
    content = to_records(Header(party="a", turn=3), body)
    assert repr(from_records(content)) == repr((Header(party="a", turn=3), body))
    assert sum(record.count_bytes() for record in content.values()) > 0


def long_profile(characters):
    return messages.Profile(rows=2, fingerprint="0" * 64, ids=["é", "x" * characters])


LONG_REQUEST = messages.Combine(
    round=1,
    bought=messages.Bought(classes=[0], positions=[10**6] * 10**6, codes=[0] * 10**6),
    hears={"array": 1.0},
    voices=[VOICE],
)


@pytest.mark.parametrize(
    "body", [long_profile(LONG_TEXT_BYTES - 1000), long_profile(17 * 2**20), LONG_REQUEST], ids=type
)
def test_a_body_of_any_length_travels_in_small_pieces_and_is_stored_and_counted_alike(body):
    content = to_records(Header(), body)
    assert max(len(x.deflate()) for x in get_all_nested_objects(content).values()) < 6 * 2**20
    files = dump_body(body)
    assert dump_body(from_records(content)[1]) == files
    assert list(to_files(content).items()) == list(files.items())
    assert size(content) == sum(map(len, files.values())) - len(files["kind"])
    with pytest.raises(Malformed, match="past the limit"):
        from_records(content, limit=size(content) - 1)


@pytest.mark.parametrize("fault", ["two bodies", "another array", "no text"])
def test_a_long_body_hides_nothing(fault):
    content = to_records(Header(), long_profile(LONG_TEXT_BYTES))
    if fault == "two bodies":
        content[TEXT]["body"] = to_records(Header(), long_profile(1))[TEXT]["body"]
    else:
        content[LONG_TEXT]["more" if fault == "another array" else "body"] = Array(SHARES)
    with pytest.raises(Malformed):
        from_records(content)


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.data())
def test_any_damage_to_a_body_gives_a_message_or_a_refusal(sample, data):
    content = to_records(Header(), sample)
    body = json.loads(content["flower_cl"]["body"])
    body[data.draw(st.sampled_from([*body, "more"]))] = data.draw(JSON)
    content["flower_cl"]["body"] = json.dumps(body)
    valid_or_refused(content)


@settings(max_examples=300)
@given(
    st.sampled_from(SAMPLES),
    st.sampled_from([*Header.model_fields, "kind", "body", "more"]),
    SCALARS | st.binary(max_size=8) | st.lists(st.text(max_size=2)) | st.sampled_from(list(KINDS)),
)
def test_any_damage_to_a_header_gives_a_message_or_a_refusal(sample, key, value):
    content = to_records(Header(), sample)
    content["flower_cl"][key] = value
    valid_or_refused(content)


@given(st.integers(0, 135), st.binary(max_size=6))
def test_any_damage_to_an_array_gives_a_message_or_a_refusal(at, noise):
    content = to_records(Header(), SAMPLES[2])
    good = content["flower_cl.arrays"]["0"]
    content["flower_cl.arrays"]["0"] = Array(
        good.dtype, good.shape, good.stype, good.data[:at] + noise + good.data[at + 3 :]
    )
    valid_or_refused(content)


@pytest.mark.parametrize(
    "record", [ArrayRecord(), MetricRecord({"version": 1}), ConfigRecord({"version": 1})]
)
@pytest.mark.parametrize("key", ["flower_cl", "flower_cl.arrays", "other"])
def test_a_strangers_record_is_refused(key, record):
    with pytest.raises(Malformed):
        from_records(RecordDict({key: record}))


def test_a_pickled_array_is_never_opened(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    content = to_records(Header(), SAMPLES[2])
    content["flower_cl.arrays"]["0"] = Array(
        "object", (1,), "numpy.ndarray", (tmp_path / "x.npy").read_bytes()
    )
    with pytest.raises(Malformed, match="unreadable"):
        from_records(content)


@settings(max_examples=300)
@given(ARRAYS, st.integers(1, 3), st.integers(2, 3))
def test_any_array_gives_probabilities_or_a_refusal(array, rows, width):
    try:
        outputs = unpack(array, rows, width)
    except Malformed:
        return
    assert outputs.shape == (rows, width)
    assert are_probabilities(outputs)


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 1e-7), ("float16", 1e-3), ("8-bit", 5e-3)]
)
@pytest.mark.parametrize("width", [2, 10, 1000])
def test_packing_keeps_probabilities(precision, error, width):
    shares = np.random.RandomState(0).dirichlet([0.3] * width, 50)
    np.testing.assert_allclose(unpack(pack(shares, precision), 50, width), shares, atol=error)
