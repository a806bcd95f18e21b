"""Calling a function of hyperpod.onnode on a node: the one way in which our Python gets there.

Arguments and results travel as JSON. The package itself follows only if the node lacks this version of it.
"""

import base64
import hashlib
import io
import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, Protocol

from hyperpod import lifecycle_scripts, onnode, portable
from hyperpod.errors import HyperPodError
from hyperpod.portable.slurm import SlurmError
from hyperpod.programs import NoAnswer

Arguments = ParamSpec("Arguments")
_SEPARATOR = b"\x1e"  # before each of the node's messages
_BOOT = (Path(onnode.__file__).with_name("boot.py")).read_bytes()
PYTHON = ["/usr/bin/python3", "-I", "-X", "utf8", "-c", f"import sys; exec(sys.stdin.buffer.read({len(_BOOT)}))"]


class Refused(HyperPodError):
    """The node heard the request, and said no."""


class SlurmRefused(Refused, SlurmError):
    pass


class Shell(Protocol):
    def popen(self, argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]: ...

    def check(self, result: subprocess.CompletedProcess[bytes], name: str) -> None: ...


@cache
def _sources() -> dict[str, bytes]:
    scripts = Path(lifecycle_scripts.__file__).parent
    own = {f"hyperpod/lifecycle_scripts/{name}": (scripts / name).read_bytes() for name in ("__init__.py", "aws.py")}
    return {
        "__main__.py": b"from hyperpod.onnode.commands import main\nmain()\n",
        **own,
        **portable.sources("onnode/**/*.py"),
    }


def archive() -> bytes:
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, source in _sources().items():
            packed.writestr(name, source)
    return buffer.getvalue()


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def _request(function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]) -> bytes:
    digest = hashlib.sha256(b"".join(_sources().values())).hexdigest()[:16]
    called = {"module": function.__module__, "function": function.__name__}
    return _BOOT + _line({"digest": digest, **called, "arguments": arguments, "keywords": keywords})


def whole_input(function: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
    """All that PYTHON reads for one call, for where there is no asking the node first. `result_in` reads its output."""
    return _request(function, args, kwargs) + base64.b64encode(archive()) + b"\n"


def result_in(output: bytes) -> Any:
    return _message(output)["result"]


def _message(output: bytes) -> Any:
    """The last one in it."""
    message = json.loads(output.rpartition(_SEPARATOR)[2].partition(b"\n")[0])
    if "error" in message:
        raise (SlurmRefused if message["from_slurm"] else Refused)(*message["error"])
    return message


class Runtime(NamedTuple):
    shell: Shell
    sudo: bool = False
    timeout: float | None = None
    feed: Iterable[object] | None = None  # what the function reads from `channel.fed`

    def call(self, function: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        (message,) = self._converse(function.__name__, _request(function, args, kwargs))
        return message["result"]

    def stream(
        self, function: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Generator[Any, None, None]:
        """What the function hands to `channel.emit`, as it comes."""
        messages = self._converse(function.__name__, _request(function, args, kwargs))
        with closing(messages):
            yield from (message["item"] for message in messages if "item" in message)

    def _converse(self, name: str, request: bytes) -> Generator[Any, None, None]:
        argv, pipe = ["sudo", "-n", *PYTHON] if self.sudo else PYTHON, subprocess.PIPE
        with tempfile.TemporaryFile() as errors:
            process = self.shell.popen(argv, stdin=pipe, stdout=pipe, stderr=errors)
            with closing(_Input(process)) as stdin, _deadline(process, name, self.timeout):
                stdin.write(request)
                for line in process.stdout or ():
                    if _SEPARATOR not in line or not line.endswith(b"\n"):  # noise, or cut off
                        continue
                    if "installed" in (message := _message(line)):
                        stdin.go_on(message["installed"], self.feed)
                        continue
                    yield message
                    if "result" in message:
                        return
                status = process.wait()
            errors.seek(0)
            self.shell.check(subprocess.CompletedProcess(argv, status or 1, b"", errors.read()), name)


class _Input:
    """Writes to a process that may end at any time, and ends it afterwards."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        self._process, self._stdin = process, process.stdin
        self._feeder: threading.Thread | None = None
        self._failure: Exception | None = None

    def write(self, data: bytes) -> bool:
        with suppress(BrokenPipeError):  # its exit status will say why
            self._stdin.write(data)
            self._stdin.flush()
            return True
        return False

    def go_on(self, installed: bool, feed: Iterable[object] | None) -> None:
        if not installed:
            self.write(base64.b64encode(archive()) + b"\n")
        if feed is not None:
            self._feeder = threading.Thread(target=self._pour, args=(feed,), daemon=True)
            self._feeder.start()

    def _pour(self, feed: Iterable[object]) -> None:
        try:
            all(self.write(_line(item)) for item in chain(feed, [None]))
        except Exception as error:
            self._failure = error
            self._end_input()  # at which the node takes back what is unfinished, and answers

    def _end_input(self) -> None:
        with suppress(BrokenPipeError):
            self._stdin.close()

    def close(self) -> None:
        self._process.terminate()
        if self._feeder:
            self._feeder.join()
        self._end_input()
        self._process.__exit__(None, None, None)
        if self._failure:
            raise self._failure


@contextmanager
def _deadline(process: subprocess.Popen[bytes], name: str, seconds: float | None) -> Iterator[None]:
    start, timer = time.monotonic(), threading.Timer(seconds or 0, process.kill)
    if seconds:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
    if seconds and process.returncode and time.monotonic() - start >= seconds:
        raise NoAnswer(f"the node did not finish {name} within {seconds:g} seconds")
