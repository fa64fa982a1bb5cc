"""Reads the checkpoints and messages of formats 1 to 4 as today's.

Formats 1 to 3 kept each message as a folder of ``kind``, ``body.json`` and arrays, and each part of
a state in a layout of its own. Every function here takes any format, and leaves today's as it is.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from flower_cl.core.arrays import Ints
from flower_cl.migrations.label_sharing import upgraded_level_one
from flower_cl.migrations.settings import without_removed
from flower_cl.storage.files import (
    Files,
    from_json,
    nest,
    source_of,
    to_json,
    unnest,
    unpack_arrays,
)
from flower_cl.storage.state import dump_document

SOURCES = {"brought": "pretrained", "taught": "peers", None: None}
AWAITED = {"Vote": "votes", "nothing": "nothing"}
"""What a summing party expected next, by class name. Any other name stands for the weights."""

OPEN_REPLIES = {"Predictions", "Voices", "Verdict"}
"""The replies of open exchange. Their requests have changed, so none is asked for again."""


def upgraded_payload(payload: Any) -> Any:
    """Give a payload's fields today's names. A stopped run holds some inside ciphertexts."""
    if not isinstance(payload, dict):
        return payload
    if "voices" in payload:
        return {"views": payload["voices"]}
    if "test" not in payload:
        return payload
    kept = {key: x for key, x in payload.items() if key not in {"origin", "test", "passed"}}
    return kept | {"source": SOURCES[payload.get("origin")]}


def upgraded_reply(kind: str, reply: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Convert a reply's tag and fields, from a checkpoint or a site's audit log."""
    if kind == "Sealed":
        return "Sent", _sent(reply)
    if kind not in OPEN_REPLIES:
        return kind, reply
    told = {name: reply[name] for name in ("score", "test", "alone", "passed") if name in reply}
    payload = (
        {"predictions": reply["predictions"]} if kind == "Verdict" else upgraded_payload(reply)
    )
    return "Sent", told | {"envelopes": [{"payload": payload}]}


# A party's files


def upgraded_checkpoint(files: Files) -> Files:
    """Convert one of a party's checkpoints."""
    return _with_teacher(_in_format_4(files))


def _with_teacher(files: Files) -> Files:
    """Give a stopped run an auxiliary teacher, unless it is of a paper's method.

    A config doesn't name its strategy. Those go without both ``keep_own`` and ``confidence``.
    """
    if "checkpoint.json" not in files:
        return files
    record = from_json(files["checkpoint.json"], source_of(files))
    config = record.get("config") or {}
    if config.get("tag") != "PredictionTerms" or "teacher" in config["body"]:
        return files
    config["body"]["teacher"] = config["body"]["keep_own"] or config["body"]["confidence"]
    return files | {"checkpoint.json": to_json(record)}


def _in_format_4(files: Files) -> Files:
    if "turn.json" not in files:
        return files
    about = from_json(files["turn.json"], source_of(files))
    tag, config = _message(unnest("terms", files))
    kind, reply = _message(unnest("reply", files))
    link = unnest("link", files)
    record = {
        "request": None if kind in OPEN_REPLIES else about.get("answers"),
        "reply": _released(kind, reply),
        "config": {"tag": tag, "body": _config(tag, config)},
        "exchange": _exchange(config.get("exchange", "open"), link, unnest("role", files)),
        # Format 1 doesn't mark the last request, but only that one's reply has no predictions.
        "last": about.get("last", kind == "Predictions" and reply["predictions"] is None),
        "control": about.get("aside", 0),
        "party": about["party"],
        "same_client": about.get("role_as_before", False),
    }
    client = dict(unnest("role", files))
    if client:
        client |= CLIENTS[tag](client, link, reply)
        client |= {name: content for name, content in link.items() if name == "listening.json"}
        client |= dump_document("evidence.json", unpack_arrays(unnest("evidence", files)))
    return dump_document("checkpoint.json", record) | nest("client", client)


def upgraded_matching(files: Files) -> Files:
    """Convert a party's matching.zip."""
    if "keyring.json" not in files:
        return files
    record = from_json(files["matching.json"]) | {"keyring": _keyring(files)}
    return dump_document("matching.json", record)


def upgraded_survey(files: Files) -> Files:
    """Convert a party's survey.zip. A survey is never resumed halfway, so only its sums matter."""
    if "position.json" not in files:
        return files
    totals = unpack_arrays(unnest("totals", files))
    record = {
        "config": _with_task(_message(unnest("terms", files))[1]),
        "exchange": {"name": "summed", "keyring": _keyring(files)},
        "totals": [totals[str(place)] for place in range(len(totals))],
        "is_over": not from_json(files["position.json"])["awaited"],
    }
    return dump_document("survey.json", record)


def _config(tag: str, config: dict[str, Any]) -> dict[str, Any]:
    if tag == "LabelTerms":
        config["level_two"] = config.pop("method")
    if tag != "PredictionTerms":
        return config
    config = _with_task(config)
    aggregator = config.pop("recipe", None)
    if aggregator is not None:
        aggregator = without_removed(aggregator)
        aggregator["targets"] = "hard" if aggregator.pop("hard") else "soft"
        del aggregator["regression"]
        aggregator["task"] = config["task"]
    return {
        "merge_steps": False,
        "smooth": False,
        **without_removed(config),
        "aggregator": aggregator,
    }


def _with_task(config: dict[str, Any]) -> dict[str, Any]:
    """A config with its task's name. A regression was shown by having no classes."""
    return config | {"task": "classification" if config["classes"] else "regression"}


def _released(kind: str, reply: dict[str, Any]) -> dict[str, Any]:
    tag, body = ("Ready", {}) if kind in OPEN_REPLIES else upgraded_reply(kind, reply)
    return {"body": {"tag": tag, "body": body}}


def _exchange(name: str, link: Files, role: Files) -> dict[str, Any]:
    state: dict[str, Any] = {"name": name}
    if "keyring.json" in link and name != "open":
        state["keyring"] = _keyring(link)
    if "sums.json" in link:
        sums = from_json(link["sums.json"])
        state |= {key: sums[key] for key in ("transcript", "group_secret")}
        state |= {
            "sequence": sums["turn"],
            "masked_under": sums["transcript"] if sums["block"] else "",
        }
    if "votes.json" in link:
        state["transcript"] = from_json(link["votes.json"])["transcript"]
        state["group_secret"] = link.get("group.key", b"").hex()
        if "landmarks.json" in role and from_json(role["landmarks.json"])["landmarks"]:
            state["masked_under"] = state["transcript"]
    return state


def _keyring(files: Files) -> dict[str, Any]:
    keyring = from_json(files["keyring.json"])
    keyring["config"] = keyring.pop("terms")
    return keyring


def _prediction_client(role: Files, link: Files, reply: dict[str, Any]) -> Files:
    arrays = unpack_arrays({name: x for name, x in role.items() if name.startswith("proxy_")})
    labeled = {"positions": arrays["proxy_rows"], "targets": arrays["proxy_targets"]}
    files = dump_document("pseudo-labels.json", labeled)
    scores = from_json(role["marks.json"])["marks"]
    if scores is not None:
        scores.pop("alone_own", None)  # which only format 2 has
        files |= dump_document("scores.json", scores)
    if "ratings.json" not in role:  # as in formats 1 and 2
        files |= dump_document("ratings.json", {})
    if "sums.json" in link:
        sums = from_json(link["sums.json"])
        own = upgraded_payload(_message(unnest("voice", link))[1])
        progress = {key: sums[key] for key in ("block", "scores")}
        progress |= {"awaited": AWAITED.get(sums["awaited"], "weights"), "own": own}
        if sums["standing"]:  # format 2 could leave the purity out, and zeros mean no skew
            lacking = 2 * len(labeled["targets"].T) + 4 - len(sums["standing"])
            progress["weights"] = sums["standing"] + [0] * lacking
        files |= dump_document("sums.json", progress)
    return files


def _label_client(role: Files, link: Files, reply: dict[str, Any]) -> Files:
    _, latest = _message(unnest("latest", role))
    return upgraded_level_one(role) | dump_document(
        "round.json",
        {"number": latest["round"], "bought": latest["bought"], "edges": latest["hears"]},
    )


def _private_client(role: Files, link: Files, reply: dict[str, Any]) -> Files:
    """Convert a party's votes in private sharing. Open exchange kept them only as its reply."""
    votes = from_json(role["landmarks.json"])
    votes["sent"] = unpack_arrays(link).get("sent", reply.get("share"))
    votes["others"] = unpack_arrays(role).get("heard")
    return dump_document("votes.json", votes)


CLIENTS = {
    "PredictionTerms": _prediction_client,
    "LabelTerms": _label_client,
    "PrivateTerms": _private_client,
}


# The coordinator's checkpoint


def upgraded_progress(files: Files) -> Files:
    """Convert the count of requests, which every method's checkpoint has."""
    if "turns.json" not in files:
        return files
    turns = from_json(files["turns.json"])
    progress = {"sequence": turns["turn"], "answered": turns["answered"]}
    progress["control"] = turns.get("aside", 0)
    return files | dump_document("progress.json", progress)


def upgraded_predictions(files: Files, rows_by_span: Callable[[], list[Ints]]) -> Files:
    """Convert prediction sharing's part of the coordinator's checkpoint.

    Open exchange held a block's predictions whole. ``rows_by_span`` cuts them into envelopes.
    """
    if "said.json" not in files:
        return files
    about = from_json(files["said.json"])
    state: dict[str, Any] = {"rounds": about.pop("rounds", None), "sent": {}}
    for place, name in enumerate(about.pop("names")):
        kind, reply = _message(unnest(str(place), files))
        if kind == "Masked":
            state["total"] = reply["share"]
        elif kind == "Sealed":
            state["sent"][name] = _sent(reply)
        else:
            whole = upgraded_payload(reply)
            parts = [whole] * len(rows_by_span())
            if whole["predictions"] is not None:
                parts = [whole | {"predictions": whole["predictions"][x]} for x in rows_by_span()]
            state["sent"][name] = {"envelopes": [{"payload": part} for part in parts]}
    return dump_document("predictions.json", state | {"peers": about})


def upgraded_labels(files: Files) -> Files:
    """Convert label sharing's part of the coordinator's checkpoint."""
    if "state.json" not in files:
        return files
    state = from_json(files["state.json"])
    bases = {}
    for place, name in enumerate(state["frozen"]):
        kind, held = _message(unnest(str(place), files))
        envelope = held["parcel"] if kind == "Held" else {"payload": upgraded_payload(held)}
        bases[name] = {"sender": name, "sequence": held.get("turn", 0), "envelope": envelope}
    rankings = {name: np.array(rows, np.intp) for name, rows in state["rankings"].items()}
    today = {"bases": bases, "relayed": state["relayed"], "rankings": rankings}
    return dump_document("labels.json", today | {"peers": state["listening"]})


def upgraded_votes(files: Files) -> Files:
    """Convert private sharing's part of the coordinator's checkpoint."""
    if "voters.json" not in files:
        return files
    names = enumerate(from_json(files["voters.json"])["names"])
    shares = {name: _message(unnest(str(place), files))[1]["share"] for place, name in names}
    return dump_document("votes.json", {"shares": shares})


def _sent(reply: dict[str, Any]) -> dict[str, Any]:
    return {"envelopes" if name == "parcels" else name: x for name, x in reply.items()}


def _message(files: Files) -> tuple[str, dict[str, Any]]:
    """A stored message's class name, and its fields with their arrays in place."""
    arrays = unpack_arrays(files)

    def load_cited(item: dict[str, Any]) -> Any:
        key = item.get("array")
        return arrays[key] if len(item) == 1 and isinstance(key, str) and key in arrays else item

    return files["kind"].decode(), json.loads(files["body.json"], object_hook=load_cited)
