import os
import socket
import sys
from pathlib import Path

import pytest

from hyperpod.cli.sandbox import parse_switch
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.sandbox import control
from hyperpod.sandbox.control import Sandbox
from hyperpod.sandbox.environment import variables
from hyperpod.sandbox.wrappers import project_file

REAL = """
    AWS_PROFILE AWS_DEFAULT_PROFILE AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_ROLE_ARN
    AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3
    AWS_IGNORE_CONFIGURED_ENDPOINT_URLS AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE BOTO_CONFIG PULUMI_ACCESS_TOKEN
    PULUMI_BACKEND_URL PULUMI_STACK PULUMI_HOME PULUMI_CREDENTIALS_PATH PULUMI_CONFIG_PASSPHRASE_FILE HP_HOME
    HP_SSH_CONFIG SSH_AUTH_SOCK
"""


def test_nothing_that_leads_to_a_real_account_stack_or_host_is_inherited():
    inner = variables(Path("/box"), 1234, dict.fromkeys(REAL.split(), "real") | {"EDITOR": "vi"})
    assert "real" not in inner.values()
    assert (inner["EDITOR"], inner["AWS_ENDPOINT_URL"]) == ("vi", "http://127.0.0.1:1234")


def test_a_sandbox_inside_another_has_nothing_of_the_outer_one():
    inner = variables(Path("/inner"), 2, variables(Path("/outer"), 1, {"PATH": "/usr/bin"}))
    assert [name for name, value in inner.items() if "/outer" in value] == []


def test_the_local_aws_is_not_reached_through_the_users_proxy():
    assert variables(Path("/box"), 1, {"NO_PROXY": ".corp"})["no_proxy"] == "127.0.0.1,localhost,.corp"


@pytest.mark.parametrize("arguments", [["-C", "a/b"], ["up", "--cwd", "a"], ["--cwd=a", "up"], ["-Ca"], ["-C=a/b"]])
def test_the_project_is_the_one_that_pulumi_will_use(tmp_path, arguments):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/Pulumi.yaml").touch()
    assert project_file(arguments, tmp_path) == tmp_path / "a/Pulumi.yaml"
    assert project_file(["up"], tmp_path) is None


@pytest.mark.parametrize("act", [lambda sandbox: sandbox.start(print), Sandbox.stop])
def test_a_folder_with_someones_files_is_never_emptied(tmp_path, act):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(HyperPodError, match="is not a sandbox's folder"):
        act(Sandbox(tmp_path))
    assert os.listdir(tmp_path) == ["thesis.tex"]


def test_using_a_sandbox_that_is_not_running_says_how_to_start_it(tmp_path):
    (tmp_path / "cloud.pid").write_text(str(os.getpid()))  # the id has gone to another process
    with pytest.raises(HyperPodError, match="fix: hp sandbox start"):
        Sandbox(tmp_path).environment()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(control, "EXTRA_MODULES", ("not_installed",))
    with pytest.raises(HyperPodError, match=r"hyperpod-kit\[sandbox\]"):
        Sandbox()


@pytest.mark.parametrize(
    ("text", "value"), [("a=capacity", "capacity"), ("a=3", 3), ("a=null", None), ('a=["x=y"]', ["x=y"])]
)
def test_a_switch_takes_json_or_text(text, value):
    assert parse_switch(text) == ("a", value)


def test_a_switch_needs_a_value():
    with pytest.raises(UsageError, match="SWITCH=VALUE"):
        parse_switch("hold")


def test_tests_cannot_look_up_other_hosts():
    with pytest.raises(pytest.fail.Exception, match="tried to reach"):
        sys.audit("socket.getaddrinfo", "host.invalid", 443, 0, 0, 0)
    assert socket.getaddrinfo("127.0.0.1", 9)
