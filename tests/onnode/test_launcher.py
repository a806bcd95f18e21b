import os

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.onnode import launcher


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A node whose Python lacks venv and headers, and whose apt fails as often as it is told to."""
    programs = {
        "python3.10": "exit 1",
        "gcc": "exit 0",
        "sudo": f'echo "$*" >>{tmp_path}/calls; case $* in *install*) ! rm {tmp_path}/fail 2>/dev/null;; esac',
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(launcher, "RETRY_PAUSES", (0.001,))
    return tmp_path


def test_missing_venv_support_and_headers_are_installed_despite_a_passing_failure(node):
    (node / "fail").touch()
    launcher.install_build_tools(str(node / "python3.10"))
    installs = [line for line in (node / "calls").read_text().splitlines() if " install " in line]
    assert [line.partition("--no-upgrade ")[2] for line in installs] == ["python3.10-venv python3.10-dev"] * 2


def test_someone_without_sudo_is_told_what_to_ask_for(node):
    (node / "sudo").write_text("#!/bin/sh\nexit 1\n")
    with pytest.raises(HyperPodError, match=r"apt-get install python3\.10-venv python3\.10-dev"):
        launcher.install_build_tools(str(node / "python3.10"))


def test_an_install_that_fails_leaves_nothing_to_be_mistaken_for_a_whole_one(tmp_path):
    def install():
        with launcher.all_at_once(tmp_path / "env") as new:
            new.mkdir()
            raise HyperPodError("failed")

    with pytest.raises(HyperPodError):
        install()
    assert os.listdir(tmp_path) == []
