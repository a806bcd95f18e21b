"""The one gateway to the Pulumi CLI, and its events as a few lines for a person."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hyperpod.errors import HyperPodError, Say
from hyperpod.names import COST_STREAM

INSTALL = "install it (`brew install pulumi`, or see https://www.pulumi.com/docs/install/)"
_LOCK = re.compile(r"created by \S*@(\S+) \(pid (\d+)\)")
_NOISE = re.compile(r"(update|preview) failed|.*non-zero exit code")
_FIXES = {
    "incorrect passphrase": "set PULUMI_CONFIG_PASSPHRASE to this stack's passphrase",
    "update is currently in progress": "wait for it; if it was killed, run `pulumi cancel`",  # Pulumi Cloud
}
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


Event = dict[str, Any]  # one of the engine's, as `--json` prints it
_SLOW = {
    "Vpc": "the network",
    "NatGateway": "the NAT gateway",
    "LustreFileSystem": "the file system",
    "DataRepositoryAssociation": "the link of {fileSystemPath}",
    "Instance": "the database",
}
_VERBS = {"create": "Creat", "update": "Updat", "delete": "Delet"}


class PulumiError(HyperPodError):
    def __init__(self, command: str, said: str) -> None:
        fix = next((fix for words, fix in _FIXES.items() if words in said), "")
        super().__init__(said.strip().removeprefix("error: ") or f"`pulumi {command}` failed", fix)


def failure_in(diagnostics: Iterable[Event]) -> str:
    """The causes of a failed run, each once, without the wrapping that they gather on their way."""
    errors = [d for d in diagnostics if d["severity"] == "error" and not _NOISE.match(d["message"])]
    return "\n".join(dict.fromkeys(_cause(error) for error in errors))


def _cause(error: Event) -> str:
    message, kind = str(error["message"]).strip(), error.get("urn", "::::").split("::")[2].rpartition("$")[2]
    if kind.startswith("aws:"):
        return f"{kind.rpartition(':')[2]}: {message}"
    return re.sub(r"^.*?\bhyperpod\.[\w.]+: ", "", message, flags=re.DOTALL) if "Traceback" not in message else message


def is_installed() -> bool:
    return shutil.which("pulumi") is not None


def has_passphrase() -> bool:
    return "PULUMI_CONFIG_PASSPHRASE" in os.environ or "PULUMI_CONFIG_PASSPHRASE_FILE" in os.environ


class Pulumi(NamedTuple):
    folder: Path
    profile: str | None = None

    def _start(self, arguments: tuple[str, ...], stderr: int) -> subprocess.Popen[str]:
        if not is_installed():
            raise HyperPodError("the Pulumi CLI is not on PATH", INSTALL)
        env = {"PULUMI_PYTHON_CMD": sys.executable, **os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
        if not has_passphrase():
            env["PULUMI_CONFIG_PASSPHRASE"] = ""
        if self.profile:  # keys in the environment would win over a profile that is named there
            env = {key: value for key, value in env.items() if key not in _KEYS} | {"AWS_PROFILE": self.profile}
        return subprocess.Popen(
            ["pulumi", "--non-interactive", "--color=never", *arguments],
            cwd=self.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
            errors="replace",
        )

    def read(self, *arguments: str) -> str:
        process = self._start(arguments, subprocess.PIPE)
        output, errors = process.communicate()
        if process.returncode:
            raise PulumiError(" ".join(arguments[:2]), output + errors)
        return output

    def json(self, *arguments: str) -> Any:
        return json.loads(self.read(*arguments))

    def operate(self, *arguments: str, on_event: Callable[[Event], None] = lambda _: None) -> None:
        """Run `up`, `destroy` or `refresh`, first releasing a lock whose process has died."""
        try:
            self._stream(arguments, on_event)
        except PulumiError as error:
            holders = _LOCK.findall(error.message)
            if not holders:
                raise
            for host, pid in holders:
                if host != socket.gethostname() or _is_running(int(pid)):
                    raise HyperPodError(
                        f"Pulumi is already at work on this cluster (process {pid} on {host})",
                        "wait for it; if that machine is gone, run `pulumi cancel`",
                    ) from None
            self.read("cancel", "--yes")
            self._stream(arguments, on_event)

    def _stream(self, arguments: tuple[str, ...], on_event: Callable[[Event], None]) -> None:
        diagnostics, text = [], []
        with self._start((*arguments, "--yes", "--skip-preview", "--json"), subprocess.STDOUT) as process:
            assert process.stdout
            # Ctrl-C reaches Pulumi by itself. Stay, or it would lose its output and die before saving its state.
            before = signal.signal(signal.SIGINT, lambda *_: on_event({"interrupted": True}))
            try:
                for line in process.stdout:
                    if line.startswith("{") and line.endswith("}\n"):
                        on_event(event := json.loads(line))
                        diagnostics += [event["diagnosticEvent"]] if "diagnosticEvent" in event else []
                    else:
                        text.append(line)
            finally:
                signal.signal(signal.SIGINT, before)
        if process.returncode:
            raise PulumiError(arguments[0], failure_in(diagnostics) or "".join(text))


def _is_running(pid: int) -> bool:
    state = subprocess.run(["ps", "-o", "stat=,comm=", "-p", str(pid)], capture_output=True, text=True).stdout
    return "pulumi" in state and not state.strip().startswith("Z")


class EventReporter:
    def __init__(self, say: Say, with_cost: bool = True) -> None:
        self._say, self._with_cost = say, with_cost
        self._started: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        if "interrupted" in event:
            self._say(
                "Stopping when the steps under way end; Ctrl-C again stops at once. `hp up` or `hp down` goes on."
            )
        elif diagnostic := event.get("diagnosticEvent"):
            if diagnostic.get("streamId") == COST_STREAM and not self._with_cost:
                return
            if diagnostic["severity"] in ("info", "info#err", "warning") and diagnostic["message"].strip():
                self._say(diagnostic["message"].rstrip())
        elif step := (event.get("resourcePreEvent") or event.get("resOutputsEvent") or {}).get("metadata"):
            self._step(step, done="resOutputsEvent" in event)

    def _step(self, step: Event, done: bool) -> None:
        thing, verb = _SLOW.get(step["type"].rpartition(":")[2]), _VERBS.get(step["op"].partition("-")[0])
        if not (thing and verb) or (verb, thing) == ("Delet", "the file system"):  # a guard does that, and says so
            return
        thing = thing.format_map((step.get("new") or step["old"])["inputs"])
        if not done:
            self._started[step["urn"]] = time.monotonic()
            self._say(f"{verb}ing {thing}")
        elif (seconds := time.monotonic() - self._started.get(step["urn"], time.monotonic())) >= 30:
            self._say(f"{verb}ed {thing} in {seconds / 60:.1f} minutes")
