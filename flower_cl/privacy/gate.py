"""The one way out of a party: every reply is cut down to what its owner discloses."""

from typing import Any

from flower_cl.privacy.disclosure import Disclosure
from flower_cl.protocol.messages import Body, Voices
from flower_cl.protocol.packing import Precision, pack

SCORES = {"score", "test", "alone", "together", "standalone", "base", "scored_on", "kept_own"}


def disclose(
    reply: Body, disclosure: Disclosure, precision: Precision, *, regression: bool = False
) -> Body:
    if isinstance(reply, Voices):
        voices = [disclose(voice, disclosure, precision) for voice in reply.voices]
        return reply.model_copy(update={"voices": voices})
    withheld = set() if disclosure.scores else set(SCORES)
    withheld |= set() if disclosure.class_counts else {"class_counts"}
    changes: dict[str, Any] = dict.fromkeys(withheld & type(reply).model_fields.keys())
    if (outputs := getattr(reply, "predictions", None)) is not None:
        only_labels = disclosure.predictions == "labels" and not regression
        blurred = disclosure.blur(outputs, regression=regression)
        changes["predictions"] = pack(blurred, "labels" if only_labels else precision)
    return reply.model_copy(update=changes)
