"""Reading what a node's lifecycle script printed: ours in detail, anyone else's by its last lines."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

_OURS = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z hyperpod-kit \[(.+?)\] (.*)")
_CLOSING = re.compile(r"\[SageMaker\] The lifecycle scripts (succeeded|failed)")
LAST_LINES = 15
SIGNS_OF_FAILURE = ("FAILED after", "The lifecycle scripts failed")


class Verdict(NamedTuple):
    state: Literal["succeeded", "failed", "unfinished"]
    step: str = ""  # empty if the script is not ours
    cause: str = ""
    last_lines: tuple[str, ...] = ()


def judge(lines: Iterable[str]) -> Verdict:
    """The outcome of the last run in a log. A node that was re-imaged has several."""
    state: Literal["succeeded", "failed", "unfinished"] = "unfinished"
    step = cause = ""
    output: list[str] = []
    seen: set[str] = set()
    for line in lines:
        ours, closing = _OURS.search(line), _CLOSING.search(line)
        if closing:
            state = "succeeded" if closing[1] == "succeeded" else "failed"
        elif not ours:
            output.append(line)
        elif ours[0] not in seen:  # AWS may copy the script's output into the file that it also writes itself
            seen.add(ours[0])
            text = ours[2]
            if text == "started":
                state, step, cause, output = "unfinished", ours[1], "", []
            elif text.startswith("FAILED"):
                state, step, cause = "failed", ours[1], text.partition(": ")[2]
            elif text.startswith("done") and ours[1] == "setup":
                state = "succeeded"
            elif not text.startswith("done"):
                output.append(text.removeprefix("| "))
    return Verdict(state, step, cause, tuple(line for line in output if line.strip())[-LAST_LINES:])
