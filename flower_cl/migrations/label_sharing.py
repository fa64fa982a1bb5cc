"""Reads a party's label-sharing models of formats 1 to 3 as today's."""

from typing import Any

from flower_cl.storage.files import Files, from_json, nest, to_json, unnest

FORMAT_1_MEMBER: dict[str, Any] = {
    "withholds": False,
    "blur": {"predictions": "full"},
    "precision": "float32",
    "mask": [],
}
"""Each key that member.json has gained, with the value that held before it was stored."""
EARLY_PROGRESS: dict[str, Any] = {"releases": 0, "behind": False}
"""The counters that partner.json has gained, as they were before that."""


def member_record(files: Files) -> dict[str, Any]:
    """Read member.json, of a collective.zip or a checkpoint, with every key that it has today."""
    return FORMAT_1_MEMBER | from_json(files["member.json"])


def upgraded_level_one(files: Files) -> Files:
    """Return the files that bring the level 1 in a party's checkpoint up to date.

    Formats 1 and 2 hold the party's own views as they were before the gate. Those must not leave
    again, so their predictions are dropped, and the views count as withheld.
    """
    about = EARLY_PROGRESS | from_json(files["partner.json"])
    if "shown" in about:
        return {"partner.json": to_json(about)}

    member = member_record(unnest("member", files))
    changed = {}
    kept: list[Any] = []
    for place, (party, view, classes) in enumerate(about["voices"]):
        if party != member["name"] or view == "base":
            changed[f"voices/{len(kept)}.npy"] = files[f"voices/{place}.npy"]
            kept.append([party, view, classes])
    changed["partner.json"] = to_json(about | {"voices": kept, "released": [], "shown": []})

    views = unnest("member/views", files)
    if views and not member["withholds"]:
        changed["member/member.json"] = to_json(member | {"withholds": True})
        changed |= nest("member/released", views)
    return changed
