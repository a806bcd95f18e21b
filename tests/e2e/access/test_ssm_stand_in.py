import json

import pytest
from botocore.exceptions import ClientError

from hyperpod.access import ssm
from hyperpod.access.lookup import look_up
from hyperpod.sandbox.cloud.calls import AwsError, Call
from hyperpod.sandbox.cloud.ssm import Ssm
from hyperpod.target import Target


def test_a_command_runs_as_root_with_no_shell_and_its_status_is_lost(cluster, inside):
    target = Target(file=cluster.file)
    directory = look_up(target)

    def run(command):
        parameters = {"command": [command]}
        return ssm._converse(
            ssm._start(target.aws, directory, directory.one(None), "AWS-StartNonInteractiveCommand", parameters)
        )

    assert "\n$HOME && id\n" in run("echo $HOME && id")
    assert "\nroot\n\n\nExiting session with sessionId" in run("sh -c 'id -un >&2; exit 3'")
    with pytest.raises(ClientError, match="InvalidDocument"):
        target.aws.client("ssm").start_session(Target="x", DocumentName="SSM-SessionManagerRunShellAsUbuntu")


def test_the_fourth_session_in_a_second_is_throttled(monkeypatch):
    service, now = Ssm(cloud=None), [0.0]
    monkeypatch.setattr("hyperpod.sandbox.cloud.ssm.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    params = {"Target": "i-0123456789abcdef0", "DocumentName": "AWS-StartSSHSession"}
    codes = []
    for now[0] in (0, 0.1, 0.2, 0.9, 1.05):
        with pytest.raises(AwsError) as refused:
            service.start_session(Call("POST", "/", {}, json.dumps(params).encode(), protocol="json", params=params))
        codes.append(refused.value.code)
    assert codes == ["TargetNotConnected"] * 3 + ["ThrottlingException", "TargetNotConnected"]
