"""Where a path is kept in the data bucket. Saves must stay readable, so none of this may change."""

from __future__ import annotations

import hashlib
import os
import re

from hyperpod.names import RECORDS_PREFIX, SAVED_PREFIX

SAVED = f"{SAVED_PREFIX}/"
INDEX = f"{RECORDS_PREFIX}/saves/index.json.gz"
REPLACED = f"{RECORDS_PREFIX}/replaced/"
KEY_LIMIT = 1024
NAME_LIMIT = 960  # which leaves room for any of the prefixes
PART_SIZE = 16 * 2**20
MAX_PARTS = 10_000

_NOT_UTF8 = re.compile("[\ud800-\udfff]")


def fits_a_key(text: str, limit: int = KEY_LIMIT) -> bool:
    return not _NOT_UTF8.search(text) and len(text.encode()) <= limit


def saved_name(path: str) -> str:
    """The path itself if S3 can take it, and otherwise a likeness that no other path has."""
    if fits_a_key(path, NAME_LIMIT):
        return path
    parts = path.rstrip("/").split("/")
    name = "/".join(part if fits_a_key(part) else _likeness(_NOT_UTF8.sub("_", part), part) for part in parts)
    if not fits_a_key(name, NAME_LIMIT - 1):
        name = f"{_cut(name, 700).rpartition('/')[0]}/{_likeness(name.rpartition('/')[2], path)}"
    return name + "/" * path.endswith("/")


def _cut(text: str, limit: int) -> str:
    return text.encode()[:limit].decode(errors="ignore")


def _likeness(text: str, original: str) -> str:
    return f"{_cut(text, 200)}~{digest(original)}"


def digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def parts_of(size: int, step: int = 0) -> list[tuple[int, int]]:
    """Offsets and sizes. Ours follow from the size alone, so an ETag can be worked out again from a file."""
    step = step or max(PART_SIZE, -(-size // MAX_PARTS))
    return [(offset, min(step, size - offset)) for offset in range(0, size or 1, step)]


def likely_parts(size: int, count: int) -> list[tuple[int, int]] | None:
    """How an object was cut into that many parts, by us or by one of the usual tools."""
    usual = (mib * 2**20 for mib in (8, 32, 64, 128, 5, 10, 25, 50, 100))
    return next((parts for step in (0, *usual) if len(parts := parts_of(size, step)) == count), None)
