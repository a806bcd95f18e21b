"""Fetching, installing and calling AWS's recipes launcher."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.programs import run, succeeds
from hyperpod.waiting import is_a, retry

RETRY_PAUSES = (2, 10)


def step(*argv: str | Path, cwd: Path | None = None, again: bool = False) -> str:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    environment.pop("HF_TOKEN", None)  # or `${oc.env:HF_TOKEN}` could put it in the launcher's files
    command = partial(run, argv, timeout=3600, cwd=cwd, env=environment)
    try:
        return retry(command, RETRY_PAUSES if again else (), is_a(HyperPodError))
    except HyperPodError as error:
        doing = " ".join(Path(word).name for word in argv[:8] if "=" not in str(word))
        lines = (error.output or error.message).splitlines()
        said = [line for line in lines if line and "HYDRA_FULL_ERROR" not in line]
        raise HyperPodError("\n".join([f"the recipes launcher failed: {doing}", *said[-12:]])) from None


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
        f"{name}-venv": succeeds([python, "-c", "import ensurepip, venv"]),
        f"{name}-dev": succeeds([python, "-c", has_headers]),
        "gcc": shutil.which("gcc"),
    }
    if missing := [package for package, there in present.items() if not there]:
        if not succeeds(["sudo", "-n", "true"]):
            fix = f"ask for: apt-get install {' '.join(missing)}"
            raise HyperPodError("the recipes launcher needs packages that only root can install", fix)
        apt = ["sudo", "-n", "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
        succeeds([*apt, "update"])  # one broken repository must not stop what the others can supply
        step(*apt, "install", "--yes", "--no-upgrade", *missing, again=True)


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
        if not found:
            needed = "the recipes launcher needs Python {}.{} or newer".format(*self.python)
            raise HyperPodError(needed, "update the cluster's software")
        return found

    def fetch(self, into: Path) -> None:
        step("git", "init", "--quiet", into)
        step("git", "fetch", "--quiet", "--depth=1", self.repository, self.commit, cwd=into, again=True)
        step("git", "checkout", "--quiet", "FETCH_HEAD", cwd=into)

    def recipes(self, pattern: str, only: str | None) -> dict[str, str]:
        """Looking installs nothing."""
        with tempfile.TemporaryDirectory() as temporary:
            source = self.source if self.source.exists() else Path(temporary)
            if source != self.source:
                self.fetch(source)
            top = source / "recipes_collection/recipes"
            paths = {str(path.relative_to(top).with_suffix("")): path for path in sorted(top.rglob(pattern))}
            return {name: path.read_text("utf-8") if only in (None, path.stem) else "" for name, path in paths.items()}

    def look(self, paths: list[str]) -> dict[str, Any]:
        missing = [p for p in paths if not os.access(p, os.R_OK) or (os.path.isdir(p) and not os.listdir(p))]
        installed = self.source.exists() and (self.environment / "bin/python").exists()
        return {"installed": installed, "missing": missing}

    def install(self) -> None:
        if not self.source.exists():
            with all_at_once(self.source) as new:
                self.fetch(new)
                step("git", "submodule", "update", "--quiet", "--init", "--recursive", cwd=new, again=True)
        if not (self.environment / "bin/python").exists():
            install_build_tools(self.interpreter())
            shutil.rmtree(self.environment, ignore_errors=True)  # its Python is gone
            with all_at_once(self.environment) as new:
                step(self.interpreter(), "-m", "venv", new)
                pip = ["-m", "pip", "install", "--disable-pip-version-check", "--requirement", "requirements.txt"]
                step(new / "bin/python", *pip, cwd=self.source, again=True)

    def write_script(self, arguments: list[str]) -> dict[str, str]:
        said = step(self.environment / "bin/python", "main.py", *arguments, cwd=self.source)
        if not (found := re.search(r"submission file created at '?(/.*?)'?$", said, re.MULTILINE)):
            raise HyperPodError(f"the recipes launcher wrote no script: {said}")
        return {"name": Path(found[1]).name, "text": Path(found[1]).read_text()}


def ask(launcher: InstalledLauncher, method: str, arguments: dict[str, object]) -> object:
    return getattr(InstalledLauncher(*launcher), method)(**arguments)
