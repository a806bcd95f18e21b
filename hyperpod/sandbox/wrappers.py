"""`pulumi` and `aws` as a sandbox runs them: with a stack selected, and with a default region."""

import contextlib
import fcntl
import hashlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.environment import MARK
from hyperpod.sandbox.tools import TOOLS

PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")
STACK_FILES = "stack-files"  # links to the settings that Pulumi writes in users' folders, for `stop` to remove


def project_file(arguments: Sequence[str], cwd: Path) -> Path | None:
    """The project that Pulumi will find, given these arguments."""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument in ("-C", "--cwd"):
            cwd = cwd / following
        elif argument.startswith(("--cwd=", "-C")):
            cwd = cwd / argument.removeprefix("--cwd").removeprefix("-C").removeprefix("=")
    folders = (cwd.resolve(), *cwd.resolve().parents)
    return next((file for folder in folders for name in PROJECT_FILES if (file := folder / name).is_file()), None)


def select_stack(folder: Path, project: Path) -> None:
    """Each project gets a stack whose name no real one has, so a real stack's settings are never read or written."""
    name = "sandbox-" + hashlib.sha256(os.fsencode(f"{folder}\0{project}")).hexdigest()[:8]
    # Asking Pulumi would double the time of most commands. It has this file while a stack is selected.
    selection = f"*-{hashlib.sha1(os.fsencode(project)).hexdigest()}-workspace.json"
    with open(folder / "pulumi" / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if any((folder / "pulumi" / "workspaces").glob(selection)):
            return
        (folder / STACK_FILES).mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (folder / STACK_FILES / name).symlink_to(project.with_stem(f"Pulumi.{name}"))
        # If the project is at fault, the command that follows says why.
        select = [str(TOOLS.bin / "pulumi"), "stack", "select", "--create", name, "--non-interactive"]
        subprocess.run(select, cwd=project.parent, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _default_region() -> str:
    from hyperpod.config.identity import read_identity

    try:
        return read_identity(Path("cluster.yaml"))[1]
    except (HyperPodError, OSError):
        return "us-west-2"


def main(program: str, arguments: list[str]) -> None:
    os.environ.pop("PWD", None)  # Pulumi would take its folder's name from this, symlinks and all
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    if program == "aws":
        os.environ.setdefault("AWS_DEFAULT_REGION", _default_region())
    elif project := project_file(arguments, Path.cwd()):
        select_stack(Path(os.environ[MARK]), project)
    os.execv(TOOLS.bin / program, [program, *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
