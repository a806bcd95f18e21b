"""What the controller counted in a save, an inventory or a restore, in words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.names import MOUNT, RECORDS_PREFIX, SAVED_PREFIX
from hyperpod.wording import amount_text, count_text, printable, size_text

LEFT_OUT = {
    "secret": "Left out as secrets or keys",
    "cache": "Left out as caches that can be rebuilt",
    "special": "Left out as sockets, pipes or devices",
    "stub": "Left out because FSx never loaded their content from S3",
}
STAGES = {
    "earlier": "Waiting for an earlier save or restore to end",
    "saving": "Saving: {files} checked, {size} sent",
    "exporting": "Waiting for FSx to export {files}",
    "verifying": "Verifying: {files} checked, {size} sent",
    "restoring": "Restoring: {files} checked, {size} fetched",
}
PLACES_SHOWN = 30


class Count(NamedTuple):
    files: int = 0
    size: int = 0
    paths: tuple[str, ...] = ()  # the first few

    def __str__(self) -> str:
        return amount_text(self.files, self.size)

    def listing(self, limit: int) -> str:
        shown = [f"{MOUNT}/{path}" for path in sorted(self.paths)[:limit]]
        rest = [f"and {self.files - len(shown):,} more"] if self.files > len(shown) else []
        return "".join(f"\n  {printable(line)}" for line in shown + rest)


Counts = dict[str, Count]


def read_counts(reply: dict[str, dict[str, Any]]) -> Counts:
    return {label: Count(count["files"], count["size"], tuple(count["paths"])) for label, count in reply.items()}


def progress_text(stage: str, files: int, size: int) -> str:
    return STAGES.get(stage, "Starting").format(files=count_text(files), size=size_text(size))


@dataclass(frozen=True)
class Report:
    counts: Counts

    def count(self, label: str) -> Count:
        return self.counts.get(label, Count())

    def _sections(self, headings: dict[str, str], limit: int = 5) -> list[str]:
        return [
            f"{text}:{self.counts[label].listing(limit)}" for label, text in headings.items() if label in self.counts
        ]

    def lines(self) -> list[str]:
        return self._sections(LEFT_OUT)

    def __str__(self) -> str:
        return "\n".join(self.lines())


@dataclass(frozen=True)
class Unsaved(Report):
    def __bool__(self) -> bool:
        return bool(self.files)

    @property
    def files(self) -> int:
        return self.count("unsaved").files

    @property
    def size(self) -> int:
        return self.count("unsaved").size

    def lines(self) -> list[str]:
        if not self.files:
            return ["No file exists only on FSx.", *super().lines()]
        places = [(label.removeprefix("in "), count) for label, count in self.counts.items() if label.startswith("in ")]
        places.sort(key=lambda place: -place[1].size)
        largest = [f"  {printable(f'{MOUNT}/{folder}')}: {count}" for folder, count in places[:PLACES_SHOWN]]
        unsaved = self.count("unsaved")
        by_folder = ["The largest folders:", *largest] if unsaved.files > len(unsaved.paths) else []
        return [f"Only on FSx, {unsaved}:{unsaved.listing(len(unsaved.paths))}", *by_folder, *super().lines()]


@dataclass(frozen=True)
class SaveSummary(Report):
    bucket: str
    stamp: str

    @property
    def files(self) -> int:
        return self.count("saved").files

    @property
    def size(self) -> int:
        return self.count("saved").size

    def require_safe(self) -> "SaveSummary":
        if unreadable := self.counts.get("unreadable"):
            raise HyperPodError(
                f"the save could not read {count_text(unreadable.files)}:{unreadable.listing(10)}",
                "repair or delete them, then run the command again",
            )
        if moving := [self.counts[label] for label in ("sent", "changing", "pending") if label in self.counts]:
            raise HyperPodError(
                f"files keep changing, so the save is not complete:{''.join(count.listing(10) for count in moving)}",
                "stop whatever writes them on the login node or the controller, then run the command again",
            )
        return self

    def lines(self) -> list[str]:
        headings = {
            "stuck": "FSx did not export these, so they are among the saved files",
            "replaced": "An earlier save had other files of these names; those are now in "
            f"s3://{self.bucket}/{RECORDS_PREFIX}/replaced/{self.stamp}/",
        }
        saved = f"Saved and verified {self.count('saved')} in s3://{self.bucket}/{SAVED_PREFIX}/"
        return [saved, *self._sections(headings), *super().lines()]


@dataclass(frozen=True)
class RestoreSummary(Report):
    bucket: str

    @property
    def files(self) -> int:
        return self.count("restored").files

    def lines(self) -> list[str]:
        present = f"; already there: {self.count('present')}" if "present" in self.counts else ""
        headings = {
            "set aside": "An older file had the name, and is now beside it as NAME.before-restore",
            "kept": "Not restored, because a newer file has the name",
            "blocked": "Not restored, because something of another type is in the way",
            "retired": "Not restored, because they were deleted from FSx after they were saved",
        }
        skipped = self.counts.keys() & {"kept", "blocked", "retired"}
        hint = [f"Those stay in s3://{self.bucket}/{SAVED_PREFIX}/, where `hp data pull` can fetch them."]
        return [f"Restored {self.count('restored')}{present}", *self._sections(headings), *(hint if skipped else [])]
