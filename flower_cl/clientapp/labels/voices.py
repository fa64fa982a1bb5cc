"""Level-1 predictions, to and from the form in which they travel."""

import zlib
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.methods.labels.combiners import Spoken
from flower_cl.protocol.messages import Voice, Voices
from flower_cl.protocol.packing import unpack
from flower_cl.storage.files import Files, pack_arrays, unpack_arrays

_in_this_process = WeakValueDictionary[tuple[str, str, int], Floats]()


def held_once(spoken: Spoken) -> Spoken:
    """The same voices, read-only, in the arrays of any party of this process that has them too."""
    shared: Spoken = {}
    for key, (classes, said) in spoken.items():
        glimpse = zlib.crc32(said[:: len(said) // 100 + 1].tobytes())
        held = _in_this_process.get((*key, glimpse))
        if held is None or not np.array_equal(held, said):
            held = said
            held.flags.writeable = False
            _in_this_process[*key, glimpse] = held
        shared[key] = (classes, held)
    return shared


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
    spoken: Spoken = {
        (name, view): (classes, arrays[str(place)])
        for place, (name, view, classes) in enumerate(speakers)
    }
    return held_once(spoken)
