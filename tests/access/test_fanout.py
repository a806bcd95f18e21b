from botocore.exceptions import ClientError

from hyperpod.access.connection import Connection
from hyperpod.access.fanout import _run_directly
from hyperpod.target import Target


def test_a_throttled_session_is_one_nodes_failure_and_not_the_whole_commands(monkeypatch):
    def throttled(*_, **__):
        raise ClientError({"Error": {"Code": "ThrottlingException", "Message": "Rate exceeded"}}, "StartSession")

    monkeypatch.setattr(Connection, "run", throttled)
    ((_, kind, message),) = _run_directly(Target("c"), "i-1", ["true"], b"", None)
    assert (kind, message.endswith("Rate exceeded")) == ("lost", True)
