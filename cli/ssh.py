"""`hp ssh` once its arguments are read."""

import os
import signal
from typing import NoReturn

from hyperpod.access.connection import Connection
from hyperpod.access.lookup import by_name
from hyperpod.target import Target


def remote_command(words: list[str]) -> list[str]:
    """A lone argument is a line for the shell, as with ssh. Several arrive exactly as they are."""
    return ["eval", words[0]] if len(words) == 1 else words


def log_in(target: Target, words: list[str], node: str | None = None, tty: bool | None = None) -> NoReturn:
    if tty is None:
        # A terminal merges stderr into stdout and changes line ends, so a command whose output is kept gets none.
        tty = all(map(os.isatty, (0, 1, 2) if words else (0,)))
    connection = Connection(by_name(target), node)
    exec_ssh(connection.ssh_command(remote_command(words), tty=tty))


def exec_ssh(argv: list[str]) -> NoReturn:
    """Signals and the exit status are then ssh's own."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(argv[0], argv)
