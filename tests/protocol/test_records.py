import json

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from flower_cl.core.arrays import are_probabilities
from flower_cl.methods.label_sharing.messages import Bought, CombineRequest
from flower_cl.methods.prediction_sharing.messages import TargetsRequest
from flower_cl.protocol.base import Body, Malformed, tag_of
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.records import (
    LONG_TEXT,
    LONG_TEXT_BYTES,
    TEXT,
    Header,
    body_hash,
    from_records,
    size,
    to_files,
    to_records,
)
from flower_cl.protocol.replies import (
    Ciphertext,
    Declined,
    LevelOnePredictions,
    Plaintext,
    Predictions,
    Profile,
    Sent,
    ViewPredictions,
)
from flower_cl.protocol.requests import Delivery, Hello
from flower_cl.storage.files import content_hash
from flower_cl.tasks.classification import Classification

SHARES = np.array([[0.25, 0.75]], np.float32)
VIEW = ViewPredictions(party="array", view="base", classes=[-1, "x"], predictions=SHARES)
LEVEL_ONE = Plaintext(payload=LevelOnePredictions(views=[VIEW]))
SEALED = Ciphertext(ciphertext=np.zeros(3, np.uint8), keys={"array": "ab" * 60})


def combine(bought):
    views = [Delivery(sender="array", sequence=1, envelope=x) for x in (LEVEL_ONE, SEALED)]
    return CombineRequest(
        round=1, bought=bought, edges={"array": 1.0}, bases=[], views=views, receivers=[]
    )


PREDICTIONS = Predictions(predictions=SHARES, score=0.5, class_counts=[1, 2])
SAMPLES = [
    Hello(method="label-sharing"),
    Profile(classes=[], rows=1, fingerprint="0" * 64, ids=["007"]),
    Sent(envelopes=[Plaintext(payload=PREDICTIONS)], score=0.5),
    TargetsRequest(spans=[[0, 1]], targets=SHARES, ahead=[1, 2], outgoing=[], test=True),
    combine(Bought(classes=[True, 2.5], positions=[3], codes=[0])),
    Declined(code="error"),
]
TAGS = [*map(tag_of, SAMPLES), "PredictionTerms", "Introductions", "Save"]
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
    content = to_records(Header(party="a", sequence=3), body)
    assert repr(from_records(content)) == repr((Header(party="a", sequence=3), body))
    assert sum(record.count_bytes() for record in content.values()) > 0


def long_profile(characters):
    return Profile(rows=2, fingerprint="0" * 64, ids=["é", "x" * characters])


LONG_REQUEST = combine(Bought(classes=[0], positions=[10**6] * 10**6, codes=[0] * 10**6))


@pytest.mark.parametrize(
    "body", [long_profile(LONG_TEXT_BYTES - 1000), long_profile(17 * 2**20), LONG_REQUEST], ids=type
)
def test_a_body_of_any_length_travels_in_small_pieces_and_is_stored_and_counted_alike(body):
    content = to_records(Header(), body)
    assert max(len(x.deflate()) for x in get_all_nested_objects(content).values()) < 6 * 2**20
    files = to_files(content)
    assert body_hash(from_records(content)[1]) == body_hash(body) == content_hash(*files.values())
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
    SCALARS | st.binary(max_size=8) | st.lists(st.text(max_size=2)) | st.sampled_from(TAGS),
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
        outputs = unpack(array, rows, Classification(range(width)))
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
    kind = Classification(range(width))
    np.testing.assert_allclose(unpack(kind.pack(shares, precision), 50, kind), shares, atol=error)


def test_no_two_messages_have_one_tag():
    with pytest.raises(TypeError, match="same tag as Ready"):

        class Twin(Body):
            tag = "Ready"


def test_a_message_cannot_name_a_method_that_is_not_listed():
    content = to_records(Header(), SAMPLES[0])
    content[TEXT]["body"] = content[TEXT]["body"].replace("label-sharing", "os:system")
    with pytest.raises(Malformed, match="invalid method"):
        from_records(content)
