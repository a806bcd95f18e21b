"""The local code that goes with a job."""

import gzip
import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from hyperpod.errors import HyperPodError, Say, note

MOST_BYTES = 500 * 2**20
MOST_FILES = 100_000
_Rules = list[tuple[str, GitIgnoreSpec]]  # each .gitignore with its folder, outermost first


def _rules_in(folder: Path) -> _Rules:
    files = [path for path in (folder / ".git/info/exclude", folder / ".gitignore") if path.is_file()]
    texts = (path.read_text(encoding="utf-8-sig", errors="surrogateescape") for path in files)
    return [(os.path.join(folder, ""), GitIgnoreSpec.from_lines(text.splitlines())) for text in texts]


def _ignored(path: str, rules: _Rules) -> bool:
    verdicts = (spec.check_file(path.removeprefix(folder)).include for folder, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _walk(folder: Path, rules: _Rules) -> Iterator[Path]:
    rules = rules + _rules_in(folder)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name in (".git", "__pycache__") or _ignored(entry.path + "/" * is_folder, rules):
            continue
        if is_folder and not os.path.exists(f"{entry.path}/pyvenv.cfg"):  # a virtual environment works only here
            yield Path(entry.path)
            yield from _walk(Path(entry.path), rules)
        elif entry.is_symlink() or entry.is_file():
            yield Path(entry.path)


def list_files(folder: Path) -> Iterator[Path]:
    """What git would not ignore, by the .gitignore files inside the folder and above it in its repository."""
    top = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), folder)
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(top)]
    rules = [rule for parent in above for rule in _rules_in(parent)]
    # Someone who names an ignored folder means it.
    return _walk(folder, [] if _ignored(os.path.join(folder, ""), rules) else rules)


def pack(folder: Path, say: Say, secret: str | None = None) -> bytes:
    """A tar.gz of the folder. A file that holds `secret` stays behind, since the copy is exported to S3."""
    if not folder.is_dir():
        raise HyperPodError(
            f"the workdir {folder} is not a folder on this machine", "for one on the cluster, use --chdir"
        )
    folder, buffer = folder.resolve(), io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=3, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for path in _within_limits(folder):
            if secret and path.is_file() and not path.is_symlink() and secret.encode() in path.read_bytes():
                note(say, f"{path.name} holds the webhook's URL, so it is not uploaded")
            else:
                archive.add(path, str(path.relative_to(folder)), recursive=False)
    return buffer.getvalue()


def _within_limits(folder: Path) -> list[Path]:
    sizes: dict[Path, int] = {}
    total = 0
    for path in list_files(folder):
        sizes[path] = path.lstat().st_size
        total += sizes[path]
        if total > MOST_BYTES or len(sizes) > MOST_FILES:
            raise HyperPodError(
                f"{folder} holds more than {MOST_BYTES >> 20} MiB or {MOST_FILES:,} files; "
                f"the largest so far is {max(sizes, key=sizes.__getitem__).relative_to(folder)}",
                "list data and outputs in .gitignore, and stage data with `hp data push`",
            )
    return list(sizes)
