"""Where `hp` starts. Typer takes longer to load than a repeated login takes, so a plain `hp ssh` goes round it."""

import gc
import sys
from typing import Any

from hyperpod.aws.session import reported

_SSH_OPTIONS = {"-f": "file", "-l": "user", "-i": "identity"} | {
    f"--{name}": name for name in ("file", "cluster", "region", "profile", "user", "identity")
}


def plain_ssh(arguments: list[str]) -> dict[str, Any] | None:
    """What an `hp ssh` asks for; None for any other command, for help and for mistakes, which are Typer's."""
    if arguments[:1] != ["ssh"]:
        return None
    own = arguments.index("--") if "--" in arguments else len(arguments)
    asked: dict[str, Any] = {"words": arguments[own + 1 :]}
    rest = iter(arguments[1:own])
    for word in rest:
        name = _SSH_OPTIONS.get(word, "node")
        value = word if name == "node" else next(rest, "")
        if name in asked or not value or value.startswith("-"):
            return None
        asked[name] = value
    return None if "file" in asked and "cluster" in asked else asked


def main() -> None:
    asked = plain_ssh(sys.argv[1:])
    if asked is None:
        from .main import main as run_typer

        run_typer()
        return
    gc.disable()  # this process is about to become ssh
    from hyperpod.target import Target

    from .ssh import log_in

    words, node = asked.pop("words"), asked.pop("node", None)
    with reported():
        log_in(Target(**asked), words, node)
