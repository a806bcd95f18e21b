"""Loading files from S3 into Lustre before a job needs them. Left alone, each loads at its first read."""

import time

from hyperpod.data.counts import Tally, objects_at, tally
from hyperpod.data.lustre import Lustre
from hyperpod.data.places import Layer, cluster_path, layers_in, outside_links
from hyperpod.data.tree import name_problem
from hyperpod.errors import HyperPodError, Progress
from hyperpod.portable.hsm import LustreFile
from hyperpod.s3.client import S3
from hyperpod.storage import find_storage
from hyperpod.target import Target
from hyperpod.waiting import ticks
from hyperpod.wording import amount_text, count_text, indented, size_text

_GRACE = 30  # seconds for a node's answer when the deadline is near


def warm(target: Target, text: str, seconds: float, dry_run: bool, progress: Progress) -> tuple[Tally, Tally]:
    """What is loaded now, and what was before."""
    deadline = time.monotonic() + seconds
    path, storage = cluster_path(text), find_storage(target)
    if not storage.running:
        raise HyperPodError(f"the cluster {target.name} is not running", "start it with `hp up`, then warm the data")
    layers = layers_in(storage.links, path)
    if not layers:
        raise outside_links(path, storage.links, "leave it: files outside the links are always loaded")
    lustre = Lustre(target)
    files = [file for layer in layers for file in _visible(target, lustre, layer, deadline, progress)]
    if not files:
        raise HyperPodError(f"there are no files at {path}", "look with `hp data ls`")
    cold = [file for file in files if not file.loaded]
    needed, free = tally(cold).bytes, lustre.space(storage.links[0].path)[0].free_bytes
    if needed > free:
        raise HyperPodError(
            f"loading {path} takes {size_text(needed)} and the file system has {size_text(free)} free",
            "warm a part of it, or raise fsx.size_gib",
        )
    if not dry_run:
        _load(lustre, cold, deadline, progress)
    return tally(cold), tally([file for file in files if file.loaded])


def _visible(target: Target, lustre: Lustre, layer: Layer, deadline: float, progress: Progress) -> list[LustreFile]:
    """Wait for files that are uploaded but not yet listed, or they would be left cold."""
    for waited in ticks(deadline - time.monotonic(), longest=10):
        objects, files = objects_at(S3(target.aws), layer), lustre.list_files(layer.root)
        missing = sorted(key for key in objects.keys() - {file.path for file in files} if not name_problem(key[1:]))
        if missing and not waited:
            progress.say(f"Not on the cluster yet, or removed there: {count_text(len(missing))} of those in S3")
        if not missing or not (layer.link and layer.link.imports and layer.link.export):
            return files  # where removals are not exported, a missing file may never come
    message = f"{count_text(len(missing))} in S3 did not appear on the cluster in time:{indented(missing)}"
    raise HyperPodError(message, "follow the import with `hp data status`, and warm again")


def _load(lustre: Lustre, cold: list[LustreFile], deadline: float, progress: Progress) -> None:
    total = tally(cold)
    progress.begin("Loading", *total)
    lustre.restore(cold, max(deadline - time.monotonic(), _GRACE))
    for _ in ticks(deadline - time.monotonic(), longest=10):
        if not (cold := list(lustre.released(cold, max(deadline - time.monotonic(), _GRACE)))):
            return
        left = tally(cold)
        progress.files, progress.size = total.files - left.files, total.bytes - left.bytes
    raise HyperPodError(
        f"time is up with {amount_text(*left)} of {total.files:,} not loaded:{indented([file.path for file in cold])}",
        "FSx carries on loading; warm again to keep waiting. A file that never loads may have lost its object",
    )
