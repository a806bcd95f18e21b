import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperpod.cli import access, entry
from hyperpod.cli import ssh as login

WORDS = ["gpu/2", "--", "--cluster", "--region", "--profile", "-f", "-l", "--user", "-i", "--identity", "-t", "a b"]


def parsed_by(run, module, arguments):
    seen = []

    def log_in(target, words, node=None, tty=None):
        seen.append((vars(target), words, node, tty))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "log_in", log_in)
        patch.setattr(sys, "argv", ["hp", "ssh", *arguments])
        patch.setattr(entry.gc, "disable", lambda: None)
        run()
    return seen


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(["x", "a b", "--"])), max_size=3))
def test_the_short_way_reads_a_command_line_as_typer_does(pairs):
    arguments = [word for pair in pairs for word in pair]
    if entry.plain_ssh(["ssh", *arguments]) is not None:
        through_typer = parsed_by(lambda: access.app(sys.argv[1:], standalone_mode=False), access, arguments)
        assert parsed_by(entry.main, login, arguments) == through_typer != []


def test_an_sso_login_that_is_over_gives_one_sentence_and_the_fix(tmp_path, monkeypatch, capsys):
    profile = "[profile work]\nregion=us-west-2\nsso_session=s\nsso_account_id=111111111111\nsso_role_name=r\n"
    session = "[sso-session s]\nsso_start_url=http://127.0.0.1:9/start\nsso_region=us-west-2\n"
    (tmp_path / "config").write_text(profile + session)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setattr(sys, "argv", ["hp", "ssh", "--cluster", "ml", "--profile", "work"])
    monkeypatch.setattr(entry.gc, "disable", lambda: None)
    with pytest.raises(SystemExit, match="1"):
        entry.main()
    sentence, fix = capsys.readouterr().err.splitlines()
    assert sentence == "error: your AWS login has expired"
    assert "aws sso login" in fix


@pytest.mark.parametrize("arguments", [[], ["exec"], ["ssh", "--help"], ["ssh", "gpu", "ls"], ["ssh", "--user"]])
def test_anything_else_is_left_to_typer(arguments):
    assert entry.plain_ssh(arguments) is None
