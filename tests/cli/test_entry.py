import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.cli import access, entry, login

WORDS = ["gpu/2", "--", "--cluster", "--region", "--profile", "-f", "-l", "--user", "-i", "--identity", "-t", "a b"]


def parsed_by(run, module, arguments):
    seen = []

    def log_in(target, words, node=None, user="ubuntu", identity=None, tty=None):
        seen.append((vars(target), words, node, user, identity, tty))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "log_in", log_in)
        patch.setattr(sys, "argv", ["hp", "ssh", *arguments])
        patch.setattr(entry.gc, "disable", lambda: None)
        run()
    return seen


@given(st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(["x", "a b", "--"])), max_size=3))
def test_the_short_way_reads_a_command_line_as_typer_does(pairs):
    arguments = [word for pair in pairs for word in pair]
    if entry.plain_ssh(["ssh", *arguments]) is not None:
        through_typer = parsed_by(lambda: access.app(sys.argv[1:], standalone_mode=False), access, arguments)
        assert parsed_by(entry.main, login, arguments) == through_typer != []


@pytest.mark.parametrize("arguments", [[], ["exec"], ["ssh", "--help"], ["ssh", "gpu", "ls"], ["ssh", "--user"]])
def test_anything_else_is_left_to_typer(arguments):
    assert entry.plain_ssh(arguments) is None
