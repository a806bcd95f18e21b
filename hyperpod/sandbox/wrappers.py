"""`pulumi` and `aws` as a sandbox runs them: with a stack selected, and with a default region."""

import contextlib
import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.environment import MARK
from hyperpod.sandbox.tools import TOOLS

STACK_FILES = "stack-files"  # links to the settings that Pulumi writes in users' folders, for `stop` to remove


def project_folder(arguments: Sequence[str], cwd: Path) -> Path | None:
    """Where Pulumi will find its project, given these arguments."""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument in ("-C", "--cwd"):
            cwd = cwd / following
        elif argument.startswith(("--cwd=", "-C")):
            cwd = cwd / argument.removeprefix("--cwd").removeprefix("-C").removeprefix("=")
    cwd = cwd.resolve()
    return next((f for f in (cwd, *cwd.parents) if (f / "Pulumi.yaml").exists() or (f / "Pulumi.yml").exists()), None)


def ensure_stack(folder: Path, project: Path) -> None:
    """Each project gets a stack whose name no real one has, so a real stack's settings are never read or written."""
    name = "sandbox-" + hashlib.sha256(os.fsencode(f"{folder}\0{project}")).hexdigest()[:8]
    (folder / STACK_FILES).mkdir(exist_ok=True)
    with open(folder / "pulumi" / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if any((folder / "state" / ".pulumi" / "stacks").glob(f"*/{name}.json*")):
            return
        with contextlib.suppress(FileExistsError):
            (folder / STACK_FILES / name).symlink_to(project / f"Pulumi.{name}.yaml")
        # If the project is at fault, the command that follows says why.
        init = [str(TOOLS.bin / "pulumi"), "stack", "init", name, "--non-interactive"]
        subprocess.run(init, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _default_region() -> str:
    from hyperpod.config.identity import read_identity

    try:
        return read_identity(Path("cluster.yaml"))[1]
    except (HyperPodError, OSError):
        return "us-west-2"


def main(program: str, arguments: list[str]) -> None:
    if program == "aws":
        os.environ.setdefault("AWS_DEFAULT_REGION", _default_region())
    elif project := project_folder(arguments, Path.cwd()):
        ensure_stack(Path(os.environ[MARK]), project)
    os.execv(TOOLS.bin / program, [program, *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
