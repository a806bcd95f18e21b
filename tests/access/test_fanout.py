from types import SimpleNamespace

from botocore.exceptions import ClientError

from hyperpod.access.fanout import _run_directly


def test_a_throttled_session_is_one_nodes_failure_and_not_the_whole_commands():
    def throttled(*_, **__):
        raise ClientError({"Error": {"Code": "ThrottlingException", "Message": "Rate exceeded"}}, "StartSession")

    ((kind, message),) = _run_directly(SimpleNamespace(run=throttled), ["true"], b"", None)
    assert (kind, message.endswith("Rate exceeded")) == ("lost", True)
