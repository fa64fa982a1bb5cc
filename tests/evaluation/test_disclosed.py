"""A site's page names everything that can leave the site, in plain words."""

import re
from pathlib import Path

from flower_cl.evaluation.audit_log import AuditLog
from flower_cl.evaluation.disclosed import IN_WORDS, Disclosed, in_words
from flower_cl.privacy import gate
from tests.evaluation.pages import log_line


def fields_that_can_leave():
    """The page opens an envelope and its payload, and lists the fields inside."""
    lists = [*gate.TO_COORDINATOR.values(), gate.UNDER_PRIVACY, gate.TO_PEERS]
    return {
        (vars(kind).get("tag", kind.__name__), name)
        for listed in lists
        for kind, names in listed.items()
        for name in names - {"envelopes", "payload"}
    }


def test_every_field_that_the_gate_lets_out_has_a_phrase():
    assert len(fields_that_can_leave()) > 30
    assert [field for field in fields_that_can_leave() if in_words(*field) is None] == []


def test_no_phrase_shows_a_name_from_the_code():
    from_code = re.compile(r"[_:]|\b(parcel|voice|lesson|listener|landmark)", re.IGNORECASE)
    assert [phrase for phrase in IN_WORDS.values() if from_code.search(phrase)] == []


def test_a_field_with_no_phrase_is_still_listed():
    Path("audit.jsonl").write_text(log_line("Later", {"secret": [1], "empty": []}))
    disclosed = Disclosed.read(AuditLog(Path()), "a" * 12)
    assert list(disclosed.sent) == ["The field 'secret' of a message 'Later'"]
    assert "unknown" in disclosed.exposed
