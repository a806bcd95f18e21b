"""A user's secrets: one file each, in a folder that only they can enter."""

from __future__ import annotations

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.onnode.folders import secrets_folder


def names() -> list[str]:
    return sorted(path.name for path in secrets_folder().glob("[!.]*"))


def store(name: str, value: str) -> None:
    folder = secrets_folder()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    write_file(folder / name, value, mode=0o600)


def read(name: str) -> str:
    try:
        return (secrets_folder() / name).read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        raise HyperPodError(f"there is no secret {name}", f"run `hp secret set {name}`") from None


def remove(name: str) -> None:
    if name not in names():
        raise HyperPodError(f"there is no secret {name}", "see `hp secret list`")
    (secrets_folder() / name).unlink()
