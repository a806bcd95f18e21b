"""`hp data`: stage datasets and fetch results."""

import time
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from hyperpod.data.counts import LinkStatus, data_status
from hyperpod.data.places import aws_for, browse_existing, find_origin
from hyperpod.data.pull import PullOptions, pull
from hyperpod.data.push import PushOptions, push
from hyperpod.data.tree import count_files
from hyperpod.data.warm import warm
from hyperpod.names import MOUNT
from hyperpod.s3.client import S3
from hyperpod.target import Target
from hyperpod.wording import amount_text, count_text, printable, size_text

from .options import DryRun, Json, command, group
from .output import metered, print_json, print_table, say

verbs = group("data", "Stage datasets and fetch results, through S3.")

Exclude = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Leave out what matches, as in .gitignore. Repeatable.")
]
_REMOTE = "A path under a link, or an s3:// URL."


@command(verbs, "push")
def push_data(
    target: Target,
    source: Annotated[str, Argument(metavar="SRC", help="A folder, a file, a tar or an s3:// prefix.")],
    destination: Annotated[str, Argument(metavar="DEST", help=_REMOTE)],
    exclude: Exclude = None,
    delete: Annotated[bool, Option("--delete", help="Delete what is in DEST but not in SRC.")] = False,
    no_unpack: Annotated[bool, Option("--no-unpack", help="Send a tar as one file.")] = False,
    follow_symlinks: Annotated[bool, Option("--follow-symlinks", "-L", help="Send what symlinks point at.")] = False,
    user: Annotated[str, Option(metavar="NAME|UID[:GID]", help="Who will own the files.")] = "ubuntu",
    wait: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long FSx may show nothing new. 0: do not ask the cluster.")
    ] = 600,
    allow_overflow: Annotated[bool, Option("--allow-overflow", help="Send more than the file system holds.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Send what changed. A folder's or tar's contents land in DEST.

    Example: hp data push tokenized_dataset.tar /fsx/dataset
    """
    options = PushOptions(exclude or (), delete, not no_unpack, follow_symlinks, user, wait, allow_overflow, dry_run)
    with metered() as meter:
        pushed = push(target, source, destination, options, meter)
    if dry_run:
        _print_actions("send", pushed.sent)
        _print_actions("delete", pushed.deleted)
    sent, deleted = count_files(pushed.sent), count_files(pushed.deleted)
    words = [
        f"{'Would send' if dry_run else 'Sent'} {amount_text(sent, pushed.size)} to {pushed.destination}",
        f"{pushed.unchanged:,} unchanged" if pushed.unchanged else "",
        f"{deleted:,} {'to delete' if dry_run else 'deleted'}" if delete else "",
        "all visible on the cluster" if pushed.visible else "",
    ]
    print(printable("; ".join(filter(None, words))))
    if pushed.visible and pushed.size:
        say(f"Files load at their first read. To load them now: hp data warm {printable(pushed.destination)}")


@command(verbs, "pull")
def pull_data(
    target: Target,
    source: Annotated[str, Argument(metavar="SRC", help=_REMOTE)],
    destination: Annotated[str | None, Argument(metavar="DEST", help="A local folder; by default SRC's name.")] = None,
    exclude: Exclude = None,
    wait: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long to wait for exports. 0: do not ask the cluster.")
    ] = 60,
    dry_run: DryRun = False,
) -> None:
    """Fetch what changed, also after the cluster is gone. A folder's contents land in DEST.

    Example: hp data pull /fsx/results/run-1 ./run-1
    """
    with metered() as meter:
        pulled = pull(target, source, destination, PullOptions(exclude or (), wait, dry_run), meter)
    if dry_run:
        _print_actions("fetch", pulled.fetched)
    amount = amount_text(len(pulled.fetched), pulled.size)
    unchanged = f"; {pulled.unchanged:,} unchanged" if pulled.unchanged else ""
    print(printable(f"{'Would fetch' if dry_run else 'Fetched'} {amount} into {pulled.destination}{unchanged}"))


def _print_actions(verb: str, paths: Sequence[str]) -> None:
    print("".join(f"{verb} {printable(path)}\n" for path in sorted(paths)), end="")


@command(verbs)
def ls(
    target: Target,
    path: Annotated[str, Argument(metavar="PATH", help=_REMOTE)] = MOUNT,
    recursive: Annotated[bool, Option("--recursive", "-r", help="List all that is below too.")] = False,
    as_json: Json = False,
) -> None:
    """List what S3 holds of a path, also after the cluster is gone.

    Example: hp data ls /fsx/results
    """
    found, _ = browse_existing(S3(aws_for(target, path)), find_origin(target, path), recursive)
    rows = [(e.path, None, None) if e.is_folder else (e.path, e.item.size, e.item.modified) for e in found if e.path]
    if as_json:
        print_json([{"path": name, "bytes": size, "written": when and _utc(when)} for name, size, when in rows])
    else:
        cells = ((when and size_text(size or 0), when and _utc(when), printable(name)) for name, size, when in rows)
        print_table(("size", "written to s3", "path"), cells)


def _utc(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


@command(verbs)
def status(
    target: Target,
    path: Annotated[str | None, Argument(metavar="PATH", help="A path under a link; by default every link.")] = None,
    as_json: Json = False,
) -> None:
    """Count what is uploaded, visible, loaded and waiting for export.

    Example: hp data status /fsx/dataset
    """
    links, space = data_status(target, path)
    if as_json:
        print_json({"links": list(map(_link_json, links)), "file_system": space and space._asdict()})
        return
    for entry in links:
        link = entry.link
        ways = " and ".join(["imports"] * link.imports + ["exports"] * link.export) or link.problem or "does nothing"
        print(f"{printable(entry.path)}: {ways}\n  {link.url}")
        labels = ("uploaded", "visible", "loaded", "waiting for export" if link.export else "only on the cluster")
        for label, tally in zip(labels, entry.counts, strict=True):
            if tally:
                print(f"  {label:<20}{count_text(tally.files):>16}{size_text(tally.bytes):>12}")
    if space:
        inodes = f"{space.inodes - space.free_inodes:,} of {space.inodes:,} inodes"
        print(f"File system: {size_text(space.used_bytes)} of {size_text(space.bytes)} and {inodes} used")
    else:
        say("The cluster is not running, so only S3 was asked.")


def _link_json(entry: LinkStatus) -> dict[str, object]:
    tallies = {name: tally and tally._asdict() for name, tally in entry.counts._asdict().items()}
    return {"path": entry.path, "link": entry.link._asdict()} | tallies


@command(verbs, "warm")
def warm_data(
    target: Target,
    path: Annotated[str, Argument(metavar="PATH", help="A path under a link.")],
    timeout: Annotated[float, Option(min=0, metavar="SECONDS", help="Stop waiting after this long.")] = 3600,
    dry_run: DryRun = False,
) -> None:
    """Load files from S3 now, in parallel, so that the first epoch does not wait for them.

    Example: hp data warm /fsx/dataset
    """
    with metered() as meter:
        loaded, already = warm(target, path, timeout, dry_run, meter)
    print(f"{'Would load' if dry_run else 'Loaded'} {amount_text(*loaded)}; {amount_text(*already)} loaded before")
