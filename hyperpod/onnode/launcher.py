"""Runs on the cluster, with the standard library alone: fetches, installs and calls AWS's recipes launcher."""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

RETRY_PAUSES = (2, 10)


def run(*argv: str | Path, cwd: Path | None = None, retry: bool = False) -> str:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    environment.pop("HF_TOKEN", None)  # or `${oc.env:HF_TOKEN}` could put it in the launcher's files
    for pause in (*(RETRY_PAUSES if retry else ()), 0):
        done = subprocess.run(argv, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if not done.returncode:
            return done.stdout
        time.sleep(pause)
    doing = " ".join(Path(word).name for word in argv[:8] if "=" not in str(word))
    said = [line for line in (done.stderr or done.stdout).splitlines() if line and "HYDRA_FULL_ERROR" not in line]
    sys.exit("\n".join([f"{doing} exited with {done.returncode}", *said[-12:]]))


def succeeds(*argv: str) -> bool:
    return not subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode


@contextmanager
def all_at_once(folder: Path) -> Iterator[Path]:
    """Fill a folder that then appears whole. Of two that do so at the same time, the first to finish wins."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as staging:
        yield Path(staging, "new")
        try:
            Path(staging, "new").rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


def install_build_tools(python: str) -> None:
    """One of the launcher's pinned libraries has no wheel after Python 3.9."""
    has_headers = "import os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')"
    name = Path(python).name
    present = {
        f"{name}-venv": succeeds(python, "-c", "import ensurepip, venv"),
        f"{name}-dev": succeeds(python, "-c", has_headers),
        "gcc": shutil.which("gcc"),
    }
    if missing := [package for package, there in present.items() if not there]:
        if not succeeds("sudo", "-n", "true"):
            sys.exit(f"it needs packages that only root can install; ask for: apt-get install {' '.join(missing)}")
        apt = ["sudo", "-n", "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
        succeeds(*apt, "update")  # one broken repository must not stop what the others can supply
        run(*apt, "install", "--yes", "--no-upgrade", *missing, retry=True)


class InstalledLauncher(NamedTuple):
    folder: str
    repository: str
    commit: str
    python: list[int]  # the oldest that it runs on

    @property
    def source(self) -> Path:
        return Path(self.folder, "source")

    @property
    def environment(self) -> Path:
        return Path(self.folder, "env-" + Path(self.interpreter()).name)

    def interpreter(self) -> str:
        if list(sys.version_info[:2]) >= self.python:
            return os.path.realpath(sys.executable)
        minors = (minor for minor in (11, 12, 10, 13, 9) if [3, minor] >= self.python)
        found = next(filter(None, (shutil.which(f"python3.{minor}") for minor in minors)), None)
        return found or sys.exit("it needs Python {}.{} or newer: update the cluster's software".format(*self.python))

    def fetch(self, into: Path) -> None:
        run("git", "init", "--quiet", into)
        run("git", "fetch", "--quiet", "--depth=1", self.repository, self.commit, cwd=into, retry=True)
        run("git", "checkout", "--quiet", "FETCH_HEAD", cwd=into)

    def recipes(self, pattern: str, only: str | None) -> str:
        """Compressed, since the connection is slow. Looking installs nothing."""
        with tempfile.TemporaryDirectory() as temporary:
            source = self.source if self.source.exists() else Path(temporary)
            if source != self.source:
                self.fetch(source)
            top = source / "recipes_collection/recipes"
            texts = {
                str(path.relative_to(top))[: -len(".yaml")]: path.read_text("utf-8")
                if only in (None, path.stem)
                else ""
                for path in sorted(top.rglob(pattern))
            }
        return base64.b64encode(zlib.compress(json.dumps(texts).encode())).decode()

    def look(self, paths: list[str]) -> dict[str, Any]:
        def is_missing(path: str) -> bool:
            return not os.access(path, os.R_OK) or (os.path.isdir(path) and not any(Path(path).iterdir()))

        installed = self.source.exists() and (self.environment / "bin/python").exists()
        return {"installed": installed, "missing": list(filter(is_missing, paths))}

    def install(self) -> None:
        if not self.source.exists():
            with all_at_once(self.source) as new:
                self.fetch(new)
                run("git", "submodule", "update", "--quiet", "--init", "--recursive", cwd=new, retry=True)
        if not (self.environment / "bin/python").exists():
            install_build_tools(self.interpreter())
            shutil.rmtree(self.environment, ignore_errors=True)  # its Python is gone
            with all_at_once(self.environment) as new:
                run(self.interpreter(), "-m", "venv", new)
                pip = ["-m", "pip", "install", "--disable-pip-version-check", "--requirement", "requirements.txt"]
                run(new / "bin/python", *pip, cwd=self.source, retry=True)

    def write_script(self, arguments: list[str]) -> dict[str, str]:
        said = run(self.environment / "bin/python", "main.py", *arguments, cwd=self.source)
        if not (found := re.search(r"submission file created at '?(/.*?)'?$", said, re.MULTILINE)):
            sys.exit(f"it wrote no script: {said}")
        return {"name": Path(found[1]).name, "text": Path(found[1]).read_text()}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    try:
        json.dump(
            getattr(InstalledLauncher(**request["launcher"]), request["verb"])(**request["arguments"]), sys.stdout
        )
    except OSError as error:
        sys.exit(str(error))
