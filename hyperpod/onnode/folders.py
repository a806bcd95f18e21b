"""Slurm's programs, and the folders that we keep on the cluster."""

from __future__ import annotations

import os
import pwd
import subprocess
from pathlib import Path

from hyperpod.portable.slurm import SLURM_BIN

SHARED = Path("/fsx")
ARCHIVE = Path(__file__).parents[2]


class Refusal(Exception):
    """Reaches the user as a HyperPodError."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.fix = fix


class SlurmError(Refusal):
    """One of Slurm's programs failed."""


class NoAnswer(SlurmError):
    """So what it was asked to do may have been done."""


def slurm(*argv: str, cwd: str | None = None, timeout: float = 120) -> str:
    # A profile's SQUEUE_STATES or SACCT_FORMAT would change the answers, and Slurm cuts lists of tasks at 64 bytes.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_", "SACCT_"))}
    env.update(PATH=f"{env.get('PATH', os.defpath)}:{SLURM_BIN}", SLURM_BITSTR_LEN="0")
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{argv[0]} gave no answer in {timeout:.0f} seconds", "run `hp doctor`") from None
    except FileNotFoundError as error:
        raise SlurmError(f"there is no {error.filename} on {os.uname().nodename}") from None
    if done.returncode:
        raise SlurmError(done.stderr.decode(errors="replace").strip() or f"{argv[0]} exited {done.returncode}")
    return done.stdout.decode(errors="replace")


def setting(name: str) -> str:
    """One value of Slurm's live configuration."""
    lines = (line.partition("=") for line in slurm("scontrol", "show", "config").splitlines())
    return next((value.strip() for key, _, value in lines if key.strip() == name), "")


def user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def shared_home() -> Path:
    """A folder of this user's that every node sees. On a cluster that we did not set up, the home may be local."""
    home = Path.home().resolve()
    return home if SHARED in home.parents or home.stat().st_dev != os.stat("/").st_dev else SHARED / user()


def private_folder() -> Path:
    return shared_home() / ".hyperpod"


def secrets_folder() -> Path:
    return private_folder() / "secrets"


def can_create(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    return os.access(nearest, os.W_OK | os.X_OK)


def write_whole(path: Path, text: str, mode: int = 0o644) -> None:
    """Readers see the old text or the new, and never a wider mode."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(text.encode(errors="surrogateescape"))
    temporary.replace(path)
