import json
import subprocess
from pathlib import Path

import psutil
import pytest

from hyperpod.sandbox import processes
from hyperpod.sandbox.control import Sandbox

KILLED_OWNER = """
import os, signal
from hyperpod.sandbox.control import Sandbox
with Sandbox.temporary(lambda _: None) as own:
    print(own.folder, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
ONE_NODE = """\
name: stopped
region: us-west-2
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
  - {name: workers, role: worker, type: ml.c5.xlarge, count: 0}
"""


def hp(sandbox, *arguments, **options):
    return sandbox.run("hp", "sandbox", *arguments, **options)


def test_a_command_gets_its_arguments_its_input_and_its_exit_status(sandbox):
    result = hp(sandbox, "exec", "sh", "-c", 'cat; echo "$1"; exit 7', "sh", "--help", input="in ", check=False)
    assert (result.returncode, result.stdout) == (7, "in --help\n")
    assert "there is no program 'nope'" in hp(sandbox, "exec", "--", "nope", check=False).stderr


def test_aws_and_ssh_use_the_sandbox_whatever_the_user_has_set(sandbox):
    own = {"AWS_PROFILE": "production", "AWS_ENDPOINT_URL_STS": "http://127.0.0.1:9"}
    identity = hp(sandbox, "exec", "--", "aws", "sts", "get-caller-identity", env=own).stdout
    assert json.loads(identity)["Account"] == "123456789012"
    settings = hp(sandbox, "exec", "--", "ssh", "-G", "anywhere").stdout
    assert f"userknownhostsfile {sandbox.folder}/" in settings
    assert "~/.ssh/id_" not in settings


def test_each_project_has_its_own_stack_and_a_real_stacks_settings_stay_untouched(sandbox, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "Pulumi.yaml").write_text("name: hyperpod\nruntime: python\n")
    real = tmp_path / "a" / "Pulumi.llama-us-west-2.yaml"
    real.write_text("encryptionsalt: real\n")

    def stack(name):
        return sandbox.run("pulumi", "-C", name, "stack", "--show-name", cwd=tmp_path).stdout.strip()

    first = stack("a")
    assert first.startswith("sandbox-")
    assert stack("b") != first
    sandbox.run("pulumi", "stack", "rm", "--yes", cwd=tmp_path / "a")
    assert stack("a") == first
    assert real.read_text() == "encryptionsalt: real\n"


def test_switches_are_set_and_cleared_from_the_command_line(sandbox):
    key = {"AWS_ACCESS_KEY_ID": "switched", "AWS_DEFAULT_REGION": "us-west-2"}
    call = ("python", "-c", "import boto3; boto3.client('sts').get_caller_identity()")
    hp(sandbox, "fault", "--cluster", "switched", 'deny=["sts:*"]')
    assert "AccessDenied" in sandbox.run(*call, env=key, check=False).stderr
    hp(sandbox, "fault", "--cluster", "switched", "--reset")
    sandbox.run(*call, env=key)
    refused = hp(sandbox, "fault", "holt=1", check=False)
    assert (refused.returncode, "there is no switch 'holt'" in refused.stderr) == (2, True)


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("killed", [True, pytest.param(False, marks=pytest.mark.full)])
def test_stop_leaves_no_process_node_mount_or_file(tmp_path, killed):
    (tmp_path / "cluster.yaml").write_text(ONE_NODE)
    with Sandbox.temporary(print) as own:
        assert not own.start(print)
        for command in (["hp", "up", "--yes"], ["hp", "ssh", "--", "true"]):
            subprocess.run(command, cwd=tmp_path, env=own.environment(), stdin=subprocess.DEVNULL, check=True)
        members = processes.of_sandbox(own.folder)
        everything = {*members, *(child for member in members for child in member.children(recursive=True))}
        assert {"ssh", "slurmctld"} <= {process.name() for process in everything if alive(process)}
        if killed:
            own.server("cloud").kill()
        assert own.stop()
        assert [process for process in everything if alive(process)] == []
        assert not own.folder.exists()
    assert str(own.folder) not in Path("/proc/mounts").read_text()
    assert list(tmp_path.glob("Pulumi.sandbox-*")) == []


def test_a_temporary_sandbox_stops_when_its_owner_is_killed(sandbox):
    folder = Path(sandbox.run("python", "-c", KILLED_OWNER, check=False).stdout.strip())
    assert folder.name.startswith("hp-")
    sandbox.wait_for(lambda: not folder.exists())
    assert processes.of_sandbox(folder) == []
