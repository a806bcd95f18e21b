"""The set-up log. `hp` finds the failed step and its last lines by the form of these lines."""

import contextlib
import os
import sys
import time
from pathlib import Path

LOG_FILE = Path("/var/log/provision/provisioning.log")  # HyperPod copies it to CloudWatch

_secrets: set[str] = set()


def hide(secret: str) -> str:
    """Keep a secret out of the log, even when a failing command repeats it."""
    _secrets.add(secret)
    return secret


def log_lines(step: str, text: str) -> str:
    for secret in filter(None, _secrets):
        text = text.replace(secret, "[secret]")
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return "".join(f"{stamp} hyperpod-kit [{step}] {line}\n" for line in text.splitlines())


def log(step: str, text: str) -> None:
    lines = log_lines(step, text)
    LOG_FILE.parent.mkdir(parents=True, exist_ok=True)
    with LOG_FILE.open("a", encoding="utf-8", errors="replace") as file:
        file.write(lines)
        printed = os.path.sameopenfile(file.fileno(), sys.stdout.fileno())
    if not printed:
        with contextlib.suppress(BrokenPipeError):  # a lost connection must not leave the node half set up
            os.write(sys.stdout.fileno(), lines.encode(errors="replace"))


def quoted(output: str) -> str:
    """A command's output, marked so that it cannot be taken for lines of ours."""
    return "\n".join(f"| {line}" for line in output.splitlines())
