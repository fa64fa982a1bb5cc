"""Level-1 predictions, to and from the form in which they travel."""

from typing import Any

from flower_cl.methods.labels.combiners import Spoken
from flower_cl.protocol.messages import Voice, Voices
from flower_cl.protocol.packing import unpack
from flower_cl.storage.files import Files, pack_arrays, unpack_arrays


def as_voices(spoken: Spoken) -> Voices:
    """What a party says, as a reply."""
    voices = []
    for (party, view), (classes, predictions) in spoken.items():
        fields = {"party": party, "view": view, "classes": classes, "predictions": predictions}
        voices.append(Voice.model_validate(fields))
    return Voices(voices=voices)


def as_spoken(voices: list[Voice], rows: int) -> Spoken:
    """What a party hears, checked to be probabilities for that many rows."""
    spoken: Spoken = {}
    for voice in voices:
        predictions = unpack(voice.predictions, rows, len(voice.classes))
        spoken[voice.party, voice.view] = (voice.classes, predictions)
    return spoken


def dump_spoken(spoken: Spoken) -> tuple[list[Any], Files]:
    """Each voice's party, view and classes, and its predictions as a file."""
    speakers = []
    arrays = {}
    for place, (key, (classes, predictions)) in enumerate(spoken.items()):
        speakers.append([*key, classes])
        arrays[str(place)] = predictions
    return speakers, pack_arrays(arrays)


def restore_spoken(speakers: list[Any], files: Files) -> Spoken:
    """What ``dump_spoken`` was given."""
    arrays = unpack_arrays(files)
    return {
        (name, view): (classes, arrays[str(place)])
        for place, (name, view, classes) in enumerate(speakers)
    }
