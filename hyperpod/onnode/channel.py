"""A node's side of a call from `hp`: lines of JSON on stdin and stdout. access/runtime.py is the other side."""

from __future__ import annotations

import importlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError, from_os
from hyperpod.files import replacing, write_file
from hyperpod.portable.slurm import SlurmError

ARCHIVE = Path(__file__).parents[2]
MARK = b"hp-started\n"


def marked(line: str) -> str:
    """A line for a login's shell that first marks both streams. What a noisy .bashrc prints comes before the mark."""
    return f"echo hp-started; echo hp-started >&2; {line}"


class AfterMark:
    """Takes a stream's chunks, and gives back what follows the mark."""

    def __init__(self) -> None:
        self.started, self._tail = False, b""

    def __call__(self, chunk: bytes) -> bytes:
        if self.started:
            return chunk
        before, mark, after = (self._tail + chunk).partition(MARK)
        self.started, self._tail = bool(mark), before[-len(MARK) :]
        return after


def without_noise(output: bytes) -> bytes:
    """With no mark the command never started, and all that was printed may say why."""
    return output.split(MARK, 1)[-1]


def keep_archive(path: str) -> None:
    """With bytecode for this Python, or every call would compile its modules again. Another Python ignores it."""
    import marshal
    import zipfile
    from importlib.util import MAGIC_NUMBER

    header = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552: not checked against its source
    with suppress(OSError), replacing(path, overwrite=False) as draft:  # another call may be reading one
        write_file(Path(draft), ARCHIVE.read_bytes())
        with zipfile.ZipFile(draft, "a", zipfile.ZIP_DEFLATED) as packed:
            for name in packed.namelist():
                packed.writestr(f"{name}c", header + marshal.dumps(compile(packed.read(name), name, "exec")))
        with open(draft, "rb") as file:  # or a reboot could leave it empty, and found
            os.fsync(file.fileno())


def _send(**message: object) -> None:
    print("\x1e" + json.dumps(message, separators=(",", ":")), flush=True)  # RFC 7464: nothing else prints that


def emit(item: object) -> None:
    """Hand the caller one item, ahead of the result."""
    _send(item=item)


def fed() -> Iterator[Any]:
    """The items that the caller sends after its request."""
    for line in sys.stdin.buffer:
        if line == b"null\n":
            return
        yield json.loads(line)
    raise HyperPodError("the caller broke off")


def serve(request: dict[str, Any]) -> None:
    # A dropped connection must not stop a submission between sbatch and the record of it.
    signal.signal(signal.SIGHUP, lambda *_: None)
    function = getattr(importlib.import_module(request["module"]), request["function"])
    try:
        _send(result=function(*request["arguments"], **request["keywords"]))
    except (HyperPodError, OSError) as error:
        known = from_os(error, f"on {os.uname().nodename}, ") if isinstance(error, OSError) else error
        _send(error=[known.message, known.fix], from_slurm=isinstance(error, SlurmError))
