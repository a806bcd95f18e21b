from types import SimpleNamespace

import pytest

from hyperpod.access import ssm
from hyperpod.errors import HyperPodError

BANNER = r"\nStarting session with SessionId: x\n"
WHOLE = rf"{BANNER}\r\nhp-begin\r\nthe keys\r\n\r\nhp-end 0.\r\nCannot perform start session: EOF\n"


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Install a plugin that prints the next of these outputs each time it runs."""

    def install(*outputs, version="1.2.0.0"):
        cases = "".join(f"{number}) printf '{output}';; " for number, output in enumerate(outputs, 1))
        path = tmp_path / ssm.PLUGIN
        count = f'echo >> "$0.runs"; case $(($(wc -l < "$0.runs"))) in {cases}esac'
        path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo {version} && exit\n{count}\n')
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    return install


@pytest.fixture
def place(make_roster):
    reply = {"SessionId": "x", "TokenValue": "secret-token", "StreamUrl": "ws://127.0.0.1:9"}
    client = SimpleNamespace(start_session=lambda **request: reply, meta=SimpleNamespace(endpoint_url="endpoint"))
    roster = make_roster()
    return SimpleNamespace(client=lambda *_: client, profile=None), roster, roster.one(None)


def test_banners_and_a_late_complaint_are_not_output(plugin, place):
    plugin(WHOLE)
    assert ssm.run_script(*place, "true").strip() == "the keys"


def test_output_that_was_cut_is_asked_for_again(plugin, place):
    plugin(rf"{BANNER}hp-begin\nthe ke", r"eys\n\nhp-end 0.\n", WHOLE)
    assert ssm.run_script(*place, "true").strip() == "the keys"


def test_output_with_no_end_is_unknown_not_failure(plugin, place):
    plugin(*[rf"{BANNER}hp-begin\nthe keys\n\nhp-end 1"] * 3)
    with pytest.raises(ssm.Unreachable, match="the result is unknown"):
        ssm.run_script(*place, "true")


def test_a_failed_script_fails_although_the_plugin_exits_0(plugin, place):
    plugin(r"hp-begin\nthe disk is full\n\nhp-end 1.\n")
    with pytest.raises(HyperPodError, match="on door/1, the disk is full"):
        ssm.run_script(*place, "true")


@pytest.mark.parametrize(("version", "hidden"), [("1.2.398.0", False), ("1.2.536.0", True), ("1.10.1.0", True)])
def test_the_token_stays_out_of_the_arguments_where_the_plugin_allows(plugin, place, version, hidden):
    plugin(version=version)
    session = ssm.start_ssh(*place)
    assert ("secret-token" not in " ".join(session.argv)) == hidden
    assert ("secret-token" in session.env.get(session.argv[1], "")) == hidden


def test_a_missing_plugin_is_noticed_before_a_session_is_opened(monkeypatch, tmp_path, place):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(ssm, "_INSTALLED_IN", ())
    with pytest.raises(HyperPodError, match="session-manager-plugin is not installed"):
        ssm.start_ssh(None, *place[1:])
