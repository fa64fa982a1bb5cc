import pytest
from flwr.app import Message, RecordDict

from flower_cl.runtime.flower.internals import give_id, task_identity


def test_messages_can_be_made_inside_a_run_and_only_there():
    with task_identity(run_id=7):
        with task_identity(run_id=8):
            pass
        message = Message(RecordDict(), 100, "query")
    assert message.metadata.run_id == 7
    assert give_id(message) == Message(RecordDict(), reply_to=message).metadata.reply_to_message_id
    with pytest.raises(RuntimeError):
        Message(RecordDict(), 100, "query")
