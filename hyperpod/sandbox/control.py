"""Starting, using and stopping a sandbox: a local AWS, and all that its users leave, in one folder."""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperpod.errors import HyperPodError, Say, UsageError
from hyperpod.sandbox.cache import cache
from hyperpod.sandbox.environment import lay_out, variables
from hyperpod.sandbox.plugin.launcher import SOCKET
from hyperpod.sandbox.tools import TOOLS
from hyperpod.sandbox.wrappers import STACK_FILES

if TYPE_CHECKING:
    import psutil

EXTRA_MODULES = ("aiohttp", "grpc_reflection", "moto", "msgpack", "psutil", "rattler")
SERVERS = {"cloud": "port", "plugin": f"plugin/{SOCKET}"}  # and the file by which each says that it is ready
LABEL = "hyperpod-sandbox"  # only a folder that holds this file is ever emptied
START_SECONDS = 180
CLOSED_PORT = 9


def prepare(say: Say) -> None:
    """Fetch and build what every sandbox on this machine shares. Instant once done."""
    from concurrent.futures import ThreadPoolExecutor

    from hyperpod.sandbox.nodes.image import ensure_image
    from hyperpod.sandbox.nodes.machine import why_not

    with ThreadPoolExecutor() as pool:
        tools = pool.submit(TOOLS.install, say)
        if reason := why_not():
            say(f"Nodes cannot boot here ({reason}), so the sandbox rehearses the AWS side alone.")
        else:
            ensure_image(say)
        tools.result()


class Sandbox:
    def __init__(self, folder: Path | str | None = None) -> None:
        if missing := [module for module in EXTRA_MODULES if find_spec(module) is None]:
            raise HyperPodError(
                f"the sandbox is an optional part of hyperpod-kit and is not installed (no {', '.join(missing)})",
                "install hyperpod-kit again as 'hyperpod-kit[sandbox]'; in a clone: pip install '.[sandbox]'",
            )
        self.folder = Path(folder or os.environ.get("HP_SANDBOX") or cache() / "sandbox").expanduser().resolve()

    @classmethod
    @contextlib.contextmanager
    def temporary(cls, say: Say) -> Iterator["Sandbox"]:
        """A private sandbox, running for the length of a `with` block."""
        sandbox = cls(Path(tempfile.gettempdir(), f"hp-{uuid.uuid4().hex[:8]}"))
        sandbox.folder.mkdir(mode=0o700)
        with sandbox.stopped_afterwards():
            sandbox.start(say)
            yield sandbox

    @contextlib.contextmanager
    def stopped_afterwards(self) -> Iterator[None]:
        """Stop the sandbox when the block ends, also if this process is killed in it."""
        stop = f"import sys, {__name__} as control; control.Sandbox(sys.argv[1]).stop()"
        watcher = subprocess.Popen(
            ["sh", "-c", 'read -r _ || exec "$@"', "sh", sys.executable, "-P", "-c", stop, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield
        finally:
            self.stop()
            watcher.communicate(b"stopped\n")

    def server(self, name: str) -> "psutil.Process | None":
        from hyperpod.sandbox import processes

        try:
            return processes.find(int((self.folder / f"{name}.pid").read_text()), self.folder)
        except (OSError, ValueError):
            return None

    @property
    def running(self) -> bool:
        return all(self.server(name) and (self.folder / ready).exists() for name, ready in SERVERS.items())

    @property
    def port(self) -> int:
        if not self.running:
            raise HyperPodError(f"no sandbox is running in {self.folder}", "hp sandbox start")
        return int((self.folder / "port").read_text())

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def environment(self) -> dict[str, str]:
        """Pass this as a command's whole environment."""
        return variables(self.folder, self.port, os.environ)

    def start(self, say: Say) -> bool:
        """False if it was running already."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except FileExistsError:
            raise HyperPodError(f"{self.folder} is not a folder", "set HP_SANDBOX to a new folder") from None
        with self._locked():
            if self.running:
                return False
            self._clear()
            prepare(say)
            (self.folder / LABEL).touch()
            try:
                lay_out(self.folder)
                self._start_servers()
            except BaseException:
                self._clear()
                raise
        return True

    def stop(self) -> bool:
        """End every process and delete the folder. False if there was no sandbox."""
        if not self.folder.is_dir():
            return False
        with self._locked():
            existed = (self.folder / LABEL).exists()
            self._clear()
            with contextlib.suppress(OSError):  # a mount point stays, empty
                self.folder.rmdir()
        return existed

    def set_faults(self, switches: dict[str, Any]) -> None:
        self.control("faults", switches)

    def control(self, path: str, body: object = None) -> Any:
        """Call one of the local AWS's own routes: a POST with a body, a GET without."""
        from http.client import HTTPConnection  # which, unlike urllib, takes no proxy from the environment

        with contextlib.closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, f"/_sandbox/{path}", data, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read().decode()
        if reply.status >= 400:
            raise UsageError(text)
        return json.loads(text or "null")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _start_servers(self) -> None:
        started = {}
        for name in SERVERS:
            with open(self.folder / f"{name}.log", "w") as log:
                started[name] = subprocess.Popen(
                    [sys.executable, "-P", "-m", f"hyperpod.sandbox.{name}", self.folder],
                    env=variables(self.folder, CLOSED_PORT, os.environ),
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            (self.folder / f"{name}.pid").write_text(str(started[name].pid))
        deadline = time.monotonic() + START_SECONDS
        for name, ready in SERVERS.items():
            while not (self.folder / ready).exists():
                if started[name].poll() is not None or time.monotonic() > deadline:
                    log_end = (self.folder / f"{name}.log").read_text()[-2000:]
                    raise HyperPodError(f"the sandbox's {name} server did not start:\n{log_end}")
                time.sleep(0.02)

    def _clear(self) -> None:
        from hyperpod.sandbox import processes
        from hyperpod.sandbox.nodes.rack import Rack

        if not (self.folder / LABEL).exists():
            if any(self.folder.iterdir()):
                raise HyperPodError(
                    f"{self.folder} holds files and is not a sandbox's folder", "set HP_SANDBOX to a new folder"
                )
            return
        if cloud := self.server("cloud"):
            processes.end([cloud], patience=30)  # first and alone, so that it can shut its nodes down
        for _ in range(3):  # what is dying may still start something
            processes.end(processes.of_sandbox(self.folder), patience=1)
        Rack(self.folder).clear_away()
        for link in (self.folder / STACK_FILES).glob("*"):
            link.readlink().unlink(missing_ok=True)
        # The label goes last, so that an interrupted stop can be repeated.
        for entry in sorted(self.folder.iterdir(), key=lambda entry: entry.name == LABEL):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
