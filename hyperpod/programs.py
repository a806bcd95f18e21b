"""Running another program and reading what it prints. Secrets go in `stdin`, since every user can see the arguments."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError


class NoAnswer(HyperPodError):
    """So what the program was asked to do may have been done."""


def attempt(
    argv: Sequence[str | Path], stdin: str = "", timeout: float = 600, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """Raises only if the program is missing or does not end. `options` are such as Popen's `cwd` and `env`."""
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, **options)
    except FileNotFoundError as error:
        raise HyperPodError(f"there is no {error.filename} on {os.uname().nodename}") from None
    try:
        output, errors = child.communicate(stdin.encode(), timeout)
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{argv[0]} gave no answer in {timeout:.0f} seconds") from None
    finally:
        child.kill()  # and no waiting for it: a process that has touched a hung Lustre cannot end
    return subprocess.CompletedProcess(argv, child.returncode, output, errors)


def run(argv: Sequence[str | Path], stdin: str = "", timeout: float = 600, **options: Any) -> str:
    """The standard output of a program that must succeed."""
    done = attempt(argv, stdin, timeout, **options)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace")
        raise HyperPodError(f"`{shlex.join(map(str, argv))}` exited with status {done.returncode}", output=output)
    return done.stdout.decode(errors="replace")


def succeeds(argv: Sequence[str | Path]) -> bool:
    with suppress(HyperPodError):
        return attempt(argv).returncode == 0
    return False


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """What a program that failed had to say."""
    return done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
