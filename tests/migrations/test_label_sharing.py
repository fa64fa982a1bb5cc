from flower_cl.migrations.label_sharing import member_record, upgraded_level_one
from flower_cl.storage.files import from_json, to_json, unnest

HELD = [["a", "trees", [0, 1]], ["b", "trees", [0, 1]], ["a", "base", [0, 1]]]


def checkpoint(**about):
    return {
        "partner.json": to_json({"voices": HELD, "base_tried": True, **about}),
        "member/member.json": to_json({"name": "a"}),
        "member/views/views.json": b"its views",
        **{f"voices/{place}.npy": bytes([place]) for place in range(len(HELD))},
    }


def test_views_that_were_stored_as_before_the_gate_are_withheld():
    files = checkpoint() | upgraded_level_one(checkpoint())
    about = from_json(files["partner.json"])
    assert about["voices"] == HELD[1:]
    assert [files["voices/0.npy"], files["voices/1.npy"]] == [b"\1", b"\2"]
    assert (about["released"], about["shown"], about["releases"]) == ([], [], 0)
    assert member_record(unnest("member", files))["withholds"]
    assert files["member/released/views.json"] == b"its views"


def test_a_checkpoint_of_format_3_stays_as_it_is():
    files = checkpoint(shown=[], released=HELD[:1], releases=2, behind=True)
    changed = upgraded_level_one(files)
    assert list(changed) == ["partner.json"]
    assert from_json(changed["partner.json"]) == from_json(files["partner.json"])
