import ast
import json
import os
import re
import sys

import pytest

from hyperpod.config.bundle import bundle
from hyperpod.config.model import Cluster
from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts import __main__ as setup
from hyperpod.lifecycle_scripts import host, settings
from hyperpod.lifecycle_scripts.host import ensure_file
from hyperpod.lifecycle_scripts.node import find_place, place_in
from hyperpod.lifecycle_scripts.settings import Hook
from hyperpod.lifecycle_scripts.steps import hooks, mount
from hyperpod.portable.resources import parse_resources
from hyperpod.programs import run

ROLES = {"head": "controller", "door": "login"}


def group(name, *addresses):
    return {"Name": name, "Instances": [{"CustomerIpAddress": address} for address in addresses]}


@pytest.mark.parametrize(
    ("address", "found"),
    [
        ("10.0.0.1", ("head", "controller")),
        ("10.0.0.11", ("door", "login")),
        ("10.0.0.111", ("added-elsewhere", "worker")),
    ],
)
def test_a_node_finds_its_role_among_empty_groups(address, found):
    groups = [{"Name": "none"}, {"Name": "null", "Instances": None}, group("head", "10.0.0.1")]
    groups += [group("door", "10.0.0.11"), group("added-elsewhere", "10.0.0.111")]
    assert place_in(parse_resources(json.dumps({"InstanceGroups": groups})), ROLES, address.__eq__) == (
        *found,
        "10.0.0.1",
    )


def test_a_node_missing_from_a_stale_list_waits_and_then_works(tmp_path, monkeypatch, node, clock, log_file):
    monkeypatch.setenv("SAGEMAKER_RESOURCE_CONFIG_PATH", str(tmp_path / "resources"))
    (tmp_path / "resources").write_text(json.dumps({"InstanceGroups": [group("head", "192.0.2.1")]}))
    monkeypatch.setattr("hyperpod.lifecycle_scripts.node.is_local", lambda _: False)
    assert find_place(node.settings, node.report) == ("", "worker", "192.0.2.1")
    assert clock.now >= 60
    assert "warning" in log_file.read_text()


def test_a_missing_resource_file_is_a_failure(tmp_path, monkeypatch, node, clock):
    monkeypatch.setenv("SAGEMAKER_RESOURCE_CONFIG_PATH", str(tmp_path / "absent"))
    with pytest.raises(HyperPodError, match=r"waited 600 s for .*absent"):
        find_place(node.settings, node.report)


@pytest.mark.parametrize("usable_after", [10, 1000])
def test_the_mount_is_ready_only_when_a_write_succeeds(tmp_path, monkeypatch, node, clock, usable_after):
    def fsync(_):
        if clock.now < usable_after:
            raise OSError(108, "Cannot send after transport endpoint shutdown")

    (tmp_path / "fsx").mkdir()
    monkeypatch.setattr(mount, "MOUNT", tmp_path / "fsx")
    monkeypatch.setattr(mount, "FSTAB", tmp_path / "fstab")
    monkeypatch.setattr(os.path, "ismount", lambda _: True)
    monkeypatch.setattr(os, "fsync", fsync)
    if usable_after < host.PATIENCE:
        mount.mount_fsx(node)
        assert 10 <= clock.now <= 11.1
    else:
        with pytest.raises(HyperPodError, match=r"to accept a write: .*transport endpoint"):
            mount.mount_fsx(node)
    assert os.listdir(tmp_path / "fsx") == []


def test_fstab_gets_one_line():
    once = mount.with_entry("LABEL=root / ext4 defaults 0 1\n#old /fsx lustre", "fs@tcp:/abc")
    assert once.splitlines()[2].startswith("fs@tcp:/abc /fsx lustre noatime,flock,")
    assert mount.with_entry(once, "fs@tcp:/abc") == once


def test_a_failed_step_logs_its_output_and_then_its_cause(tmp_path, monkeypatch, log_file):
    monkeypatch.setattr(settings, "STATUS_FILE", tmp_path / "status.json")
    with pytest.raises(SystemExit, match="1"), setup.logged("setup", settings.Report()):  # noqa: SIM117
        with setup.logged("mount", settings.Report()):
            run(["sh", "-c", "echo no route >&2; exit 3"])
    lines = [re.sub(r"^\S+Z hyperpod-kit | after \S+ s", "", line) for line in log_file.read_text().splitlines()]
    assert lines[1:] == [
        "[mount] started",
        "[mount] | no route",
        "[mount] FAILED: `sh -c 'echo no route >&2; exit 3'` exited with status 3",
    ]
    assert settings.Report.load().failed_step == "mount"


def test_hooks_come_last_and_only_on_their_roles(settings):
    settings = settings._replace(hooks=[Hook("a.sh", "hooks/01-a.sh", ["worker"], 5)])
    assert [name for name, _ in setup.plan(settings, "worker", only_users=False)][-2:] == ["slurmd", "hook:a.sh"]
    assert [name for name, _ in setup.plan(settings, "login", only_users=False)][-1] == "no-jobs"
    assert [name for name, _ in setup.plan(settings, "worker", only_users=True)] == ["accounts", "homes", "ssh"]


@pytest.mark.parametrize(
    ("script", "cause", "output"),
    [
        ("echo first\nprintf last\nfalse\necho unreached", "exited with status 1", ["first", "last"]),
        ("#!/usr/bin/env sh\necho slow; sleep 30", "time limit of 0.2 s", ["slow"]),
        ("#!/no/such/shell\n", "cannot run /no/such/shell", []),
    ],
)
def test_a_failing_hook_shows_its_last_output(tmp_path, node, log_file, script, cause, output):
    (tmp_path / "hook").write_text(script)
    log_file.touch()
    with pytest.raises(HyperPodError, match=cause):
        hooks.execute(tmp_path / "hook", dict(os.environ), 0.2 if "sleep" in script else 30, node)
    assert re.findall(r"\| (.*)", log_file.read_text()) == output


def test_a_file_is_written_only_when_it_differs(tmp_path):
    path = tmp_path / "a/b"
    assert [ensure_file(path, "x", 0o600), ensure_file(path, "x", 0o600), ensure_file(path, "x")] == [True, False, True]
    assert os.listdir(path.parent) == ["b"]


def test_the_scripts_need_only_what_is_uploaded_and_never_delete_a_tree():
    uploaded = bundle(Cluster("demo", "us-west-2", ()))
    for path, source in uploaded.items():
        for part in ast.walk(ast.parse(source, feature_version=(3, 10))) if path.endswith(".py") else ():
            names = [alias.name for alias in part.names] if isinstance(part, ast.Import) else []
            names += [part.module] if isinstance(part, ast.ImportFrom) and not part.level else []
            for name in names if path != "hyperpod/__init__.py" else ():  # which imports nothing until asked
                file = name.replace(".", "/")
                is_uploaded = {f"{file}.py", f"{file}/__init__.py"} & uploaded.keys()
                assert is_uploaded or name.split(".")[0] in sys.stdlib_module_names - {"tomllib"}, path
        assert not re.search(rb'rmtree|"rm"|umount', source), path
