"""What `hp` asks for, and what it is told."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Dict, NamedTuple

EXAMPLES = 20
Counts = Dict[str, Dict[str, Any]]  # label: files, size and the first few paths


class Link(NamedTuple):
    folder: str  # "dataset/"
    bucket: str
    prefix: str
    export: bool


@dataclass(frozen=True)
class Task:
    action: str
    root: str
    state: str  # a folder on the node's own disk
    region: str
    bucket: str = ""
    stamp: str = ""  # names this save
    links: tuple[Link, ...] = ()
    folders: tuple[str, ...] = ("",)  # where to take an inventory
    patience: float = 0  # seconds for which exports may stall
    exported_until: float | None = None  # the export queue is stuck at this time: later changes are not in S3

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Task:
        task = cls(**fields)
        return replace(task, links=tuple(Link(*link) for link in task.links))

    def link_of(self, path: str) -> Link | None:
        return next((link for link in self.links if path.startswith(link.folder)), None)


class Outcome(NamedTuple):
    path: str
    labels: tuple[str, ...]
    size: int = 0
    fingerprint: str = ""  # with the ETag, what the journal should remember
    etag: str = ""
    error: str = ""


@dataclass
class Tally:
    counts: Counts = field(default_factory=dict)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            for label in outcome.labels:
                count = self.counts.get(label) or self.counts.setdefault(label, {"files": 0, "size": 0, "paths": []})
                count["files"] += 1
                count["size"] += outcome.size
                if count["files"] <= EXAMPLES:
                    count["paths"].append(f"{outcome.path} ({outcome.error})" if outcome.error else outcome.path)
