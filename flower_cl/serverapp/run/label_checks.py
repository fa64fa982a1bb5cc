"""What the coordinator checks of label-sharing parties: their ids, and their voices."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from flower_cl.data.labels import Label, encode
from flower_cl.errors import SetupError, listing
from flower_cl.protocol.messages import Profile, Voices
from flower_cl.protocol.packing import Malformed, unpack


def check_voices(name: str, reply: Voices, rows: int, classes: Sequence[Label] | None) -> None:
    if len({voice.view for voice in reply.voices}) < len(reply.voices):
        raise Malformed("one voice twice")
    for voice in reply.voices:
        if voice.party != name:
            raise Malformed("predictions in another party's name")
        if not voice.classes or (
            classes is not None and (encode(voice.classes, classes) < 0).any()
        ):
            raise Malformed("predictions for unknown classes")
        unpack(voice.predictions, rows, len(voice.classes))


def common_ids(profiles: dict[str, Profile]) -> tuple[list[Any], int]:
    """The pool's ids and the number of test rows, once it is sure that all have the same."""
    usual = Counter(profile.fingerprint for profile in profiles.values()).most_common(1)[0][0]
    model, reference = next(item for item in profiles.items() if item[1].fingerprint == usual)
    problems = []
    for name, profile in profiles.items():
        if profile.fingerprint != usual:
            theirs, ours = ({str(key) for key in one.ids or ()} for one in (profile, reference))
            for lacker, holder, ids in ((name, model, ours - theirs), (model, name, theirs - ours)):
                if ids:
                    problems.append(
                        f"{lacker!r} is missing {len(ids)} of the ids in the pool of {holder!r}: "
                        f"{listing(sorted(ids), most=3)}."
                    )
        if profile.test_fingerprint != reference.test_fingerprint:
            problems.append(
                f"The {profile.test_rows} test rows of {name!r} don't have the ids of the "
                f"{reference.test_rows} of {model!r}. All need the same test rows, or none."
            )
    if problems or len(reference.ids or ()) != reference.rows:
        raise SetupError("\n".join(problems) or f"{model!r} sent ids that don't match its pool.")
    return list(reference.ids or ()), reference.test_rows
