"""The user's own scripts."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from hyperpod.errors import HyperPodError

from ..log import quoted
from ..node import Node
from ..settings import INSTALLED, Hook


def run_hook(hook: Hook, node: Node) -> None:
    digest = node.settings.files[hook.file]
    if digest in node.report.hooks:  # a user's script need not be safe to run twice
        return node.say("has already run on this node")
    variables = {"HP_CLUSTER": node.settings.cluster, "HP_ROLE": node.role, "HP_GROUP": node.report.group}
    execute(INSTALLED / hook.file, os.environ | variables, hook.timeout_seconds, node)
    node.report.hooks.append(digest)
    return node.report.save()


def interpreter(first_line: bytes) -> list[str]:
    words = os.fsdecode(first_line[2:]).strip().split(None, 1) if first_line.startswith(b"#!") else []
    return words or ["bash", "-e"]


def execute(script: Path, environment: dict[str, str], seconds: float, node: Node) -> None:
    argv = [*interpreter(script.read_bytes().partition(b"\n")[0]), str(script)]
    # A file and not a pipe, which a daemon that the hook starts would hold open.
    with tempfile.NamedTemporaryFile("ab") as sink, open(sink.name, errors="replace") as output:
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                cwd=script.parent,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise HyperPodError(f"cannot run {argv[0]}, which its first line names: {error.strerror}") from None
        status = _follow(process, output, seconds, node)
    if status is None:
        raise HyperPodError(f"it was stopped at its time limit of {seconds:g} s")
    if status:
        raise HyperPodError(f"it exited with status {status}" if status > 0 else f"it was killed by signal {-status}")


def _follow(process: "subprocess.Popen[bytes]", output: IO[str], seconds: float, node: Node) -> int | None:
    """Log the output as it comes, and return the exit status; None if the time ran out."""
    deadline, unfinished, status = time.monotonic() + seconds, "", None
    while status is None and time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(min(seconds, 0.5))
        lines, _, unfinished = (unfinished + output.read()).rpartition("\n")
        node.say(quoted(lines))
    if status is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    node.say(quoted(unfinished))
    return status
