"""Answers from AWS that are slow to get and seldom change, kept on this machine. Losing them costs only time."""

import json
from contextlib import suppress
from typing import Any

from hyperpod.files import write_file
from hyperpod.home import folder

_VERSION = 1


class Cache:
    def __init__(self, name: str) -> None:
        self._name = f"{name}.json"

    def read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((folder("cache") / self._name).read_bytes())
            if record["version"] == _VERSION:
                return dict(record["entries"])
        return {}

    def add(self, entries: dict[str, Any]) -> None:
        record = {"version": _VERSION, "entries": self.read() | entries}
        with suppress(OSError):
            write_file(folder("cache") / self._name, json.dumps(record))
