"""What the controller counted in a save, a listing or a restore, in words."""

from typing import Any, NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.names import MOUNT, RECORDS_PREFIX, SAVED_PREFIX
from hyperpod.wording import amount_text, count_text, indented, printable, size_text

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
        return indented([f"{MOUNT}/{path}" for path in sorted(self.paths)], limit, self.files)


Counts = dict[str, Count]


def read_counts(reply: dict[str, dict[str, Any]]) -> Counts:
    return {label: Count(count["files"], count["size"], tuple(count["paths"])) for label, count in reply.items()}


def progress_text(stage: str, files: int, size: int) -> str:
    return STAGES.get(stage, "Starting").format(files=count_text(files), size=size_text(size))


def _sections(counts: Counts, headings: dict[str, str]) -> list[str]:
    return [f"{text}:{counts[label].listing(5)}" for label, text in headings.items() if label in counts]


def describe_unsaved(counts: Counts) -> list[str]:
    if not (unsaved := counts.get("unsaved")):
        return ["No file exists only on FSx.", *_sections(counts, LEFT_OUT)]
    lines = [f"Only on FSx, {unsaved}:{unsaved.listing(len(unsaved.paths))}"]
    if unsaved.files > len(unsaved.paths):
        places = sorted((label for label in counts if label.startswith("in ")), key=lambda label: -counts[label].size)
        lines.append("The largest folders:")
        lines += [f"  {printable(f'{MOUNT}/{label[3:]}')}: {counts[label]}" for label in places[:PLACES_SHOWN]]
    return lines + _sections(counts, LEFT_OUT)


def require_safe(counts: Counts) -> Counts:
    if unreadable := counts.get("unreadable"):
        raise HyperPodError(
            f"the save could not read {count_text(unreadable.files)}:{unreadable.listing(10)}",
            "repair or delete them, then run the command again",
        )
    if moving := [counts[label] for label in ("sent", "changing", "pending") if label in counts]:
        raise HyperPodError(
            f"files keep changing, so the save is not complete:{''.join(count.listing(10) for count in moving)}",
            "stop whatever writes them on the login node or the controller, then run the command again",
        )
    return counts


def describe_save(counts: Counts, bucket: str, stamp: str) -> str:
    replaced = f"s3://{bucket}/{RECORDS_PREFIX}/replaced/{stamp}/"
    headings = {
        "stuck": "FSx did not export these, so they are among the saved files",
        "replaced": f"An earlier save had other files of these names; those are now in {replaced}",
    }
    saved = f"Saved and verified {counts.get('saved', Count())} in s3://{bucket}/{SAVED_PREFIX}/"
    return "\n".join([saved, *_sections(counts, headings | LEFT_OUT)])


def describe_restore(counts: Counts, bucket: str) -> str:
    headings = {
        "set aside": "An older file had the name, and is now beside it as NAME.before-restore",
        "kept": "Not restored, because a newer file has the name",
        "blocked": "Not restored, because something of another type is in the way",
        "retired": "Not restored, because they were deleted from FSx after they were saved",
    }
    present = f"; already there: {counts['present']}" if "present" in counts else ""
    lines = [f"Restored {counts.get('restored', Count())}{present}", *_sections(counts, headings)]
    if counts.keys() & {"kept", "blocked", "retired"}:
        lines.append(f"Those stay in s3://{bucket}/{SAVED_PREFIX}/, where `hp data pull` can fetch them.")
    return "\n".join(lines)
