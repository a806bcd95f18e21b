"""A save walks the file system until a whole walk finds every file in S3 and unchanged. That last walk is the proof."""

from __future__ import annotations

import math
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import groupby
from typing import NamedTuple

from hyperpod.onnode.save import exports
from hyperpod.onnode.save.journal import Journal, Known
from hyperpod.onnode.save.store import REPLACED, SAVED, Index, Objects, saved_name
from hyperpod.onnode.save.tree import (
    SECRET_LIMIT,
    Changed,
    Content,
    current_status,
    fingerprint,
    holds_data,
    is_secret,
    is_skeleton,
    let_settle,
    size_of,
    walk,
)
from hyperpod.onnode.save.workers import BATCH, Counts, Link, Outcome, SharedProgress, Tally, Task, Worker, Workers
from hyperpod.portable.batches import batched
from hyperpod.portable.posix import Owner, posix_headers
from hyperpod.portable.s3 import Object
from hyperpod.waiting import pauses

PASSES = 5
SLOWEST_EXPORT = 50 * 2**20  # bytes a second: a large file shows no progress until it has arrived
UNSETTLED = {"sent", "changing", "pending"}


class Batch(NamedTuple):
    link: Link | None
    paths: list[str]
    known: Known
    await_exports: bool


def _status(root: str, path: str) -> os.stat_result | Outcome:
    try:
        status = current_status(root, path)
    except Changed:
        return Outcome(path, ("changing",))
    return status if holds_data(status) else Outcome(path, ("special",))


def _only_on_fsx(worker: Worker, batch: Batch) -> tuple[dict[str, os.stat_result], list[Outcome]]:
    """The paths that need saving, and what there is to say of the others."""
    found = dict(worker.each(lambda path: (path, _status(worker.task.root, path)), batch.paths))
    statuses = {path: status for path in batch.paths if not isinstance(status := found[path], Outcome)}
    outcomes = [outcome for outcome in found.values() if isinstance(outcome, Outcome)]
    if link := batch.link:
        safe = exports.in_s3(worker, link, statuses)
        for path, status in [*statuses.items()]:
            if path in safe or (batch.await_exports and link.can_export(path)):
                outcomes.append(Outcome(path, () if path in safe else ("pending",), size_of(status)))
                del statuses[path]
    return statuses, outcomes


def _left_out_for_content(file: str, status: os.stat_result, content: Content) -> str | None:
    if not stat.S_ISREG(status.st_mode) or content.size > SECRET_LIMIT:
        return None
    return "secret" if is_secret(content.read(0, content.size)) else "skeleton" if is_skeleton(file) else None


def _send(worker: Worker, path: str, status: os.stat_result, listed: Object | None, own_etag: str) -> Outcome:
    task, store, file = worker.task, worker.store, f"{worker.task.root}/{path}"
    let_settle(status)
    headers = dict(posix_headers(status.st_mode, Owner(status.st_uid, status.st_gid), status.st_mtime_ns))
    with closing(Content(file, status)) as content:
        if reason := _left_out_for_content(file, status, content):
            return Outcome(path, (reason,), content.size)
        same = listed is not None and store.matches(content, listed)
        if listed and same and headers.items() <= store.headers(task.bucket, listed.path).items():
            return Outcome(path, ("saved",), content.size, fingerprint(status), listed.etag)
        labels = ["saved", "sent"]
        if listed and not same and listed.etag != own_etag:
            # An earlier cluster saved another file of this name, and that is its only copy.
            store.copy(task.bucket, listed, f"{REPLACED}{task.stamp}/{saved_name(path)}")
            labels.append("replaced")
        etag = store.upload(task.bucket, SAVED + saved_name(path), content, headers)
    return Outcome(path, tuple(labels), content.size, fingerprint(status), etag)


def _save_path(worker: Worker, path: str, status: os.stat_result, listed: Object | None, known: Known) -> Outcome:
    own_fingerprint, own_etag = known.get(path, ("", ""))
    try:
        if listed and (own_fingerprint, own_etag) == (fingerprint(status), listed.etag):
            outcome = Outcome(path, ("saved",), size_of(status), own_fingerprint, own_etag)
        else:
            outcome = _send(worker, path, status, listed, own_etag)
            was_sent = "sent" in outcome.labels  # and so is checked by the next pass
            if not was_sent and fingerprint(current_status(worker.task.root, path)) != fingerprint(status):
                raise Changed
    except Changed:
        outcome = Outcome(path, ("changing",))
    except OSError as error:
        return Outcome(path, ("unreadable",), size_of(status), error=error.strerror or str(error))
    if path.endswith("/"):  # a folder's time moves with every temporary file, and that is no reason to go round again
        return outcome._replace(labels=())
    link = worker.task.link_of(path)
    stuck = ("stuck",) if link and link.export and "saved" in outcome.labels else ()
    return outcome._replace(labels=outcome.labels + stuck)


def save_batch(worker: Worker, batch: Batch) -> list[Outcome]:
    statuses, outcomes = _only_on_fsx(worker, batch)
    listing = worker.store.look_up(worker.task.bucket, SAVED, map(saved_name, statuses))

    def save_path(path: str) -> Outcome:
        listed = listing.get(name := saved_name(path))
        exact = listed if listed and listed.path == SAVED + name else None
        return _save_path(worker, path, statuses[path], exact, batch.known)

    outcomes += worker.each(save_path, statuses)
    # A dropped link leaves files whose content FSx never loaded. They cannot be read, and there is nothing to lose.
    stubs = exports.released(exports.hsm_states(worker.task.root, [o.path for o in outcomes if o.error]))
    return [Outcome(o.path, ("stub",), o.size) if o.path in stubs else o for o in outcomes]


def list_batch(worker: Worker, batch: Batch) -> list[Outcome]:
    statuses, outcomes = _only_on_fsx(worker, batch)

    def describe(path: str) -> Outcome:
        file, status, reason = f"{worker.task.root}/{path}", statuses[path], None
        if "/." in file or path.endswith((".pem", ".key")):  # opening every file would double the time
            with suppress(Changed, OSError), closing(Content(file, status)) as content:
                reason = _left_out_for_content(file, status, content)
        place = "".join(f"{folder}/" for folder in path.split("/")[:-1][:2])
        return Outcome(path, (reason,) if reason else ("unsaved", f"in {place}"), status.st_size)

    return outcomes + worker.each(describe, [path for path in statuses if not path.endswith("/")])


def recheck_batch(worker: Worker, batch: Batch) -> list[Outcome]:
    return _only_on_fsx(worker, batch)[1]


def _included(task: Task, folder: str, tally: Tally) -> Iterator[str]:
    for path, reason in walk(task.root, folder):
        if reason:
            tally.add([Outcome(path, (reason,))])
        else:
            yield path


def _batches(task: Task, paths: Iterable[str], await_exports: bool, journal: Journal | None = None) -> Iterator[Batch]:
    for link, run in groupby(paths, task.link_of):
        for batch in batched(run, BATCH):
            yield Batch(link, batch, journal.known(batch) if journal else {}, await_exports)


def list_unsaved(task: Task, progress: SharedProgress) -> Counts:
    tally = Tally()
    progress.begin("listing")
    with Workers(task, progress) as workers:
        for outcomes in workers.outcomes(list_batch, _batches(task, _included(task, task.folder, tally), False)):
            tally.add(outcomes)
    return tally


def _await_exports(task: Task, workers: Workers, progress: SharedProgress, pending: list[Outcome]) -> bool:
    """True once all have arrived; False once none has for too long."""
    last_arrival = time.monotonic()
    for pause in pauses(math.inf, longest=10):
        if not pending:
            return True
        progress.begin("exporting", len(pending))
        if time.monotonic() - last_arrival >= task.patience + max(o.size for o in pending) / SLOWEST_EXPORT:
            break
        time.sleep(pause)
        rechecked = workers.outcomes(recheck_batch, _batches(task, sorted(o.path for o in pending), True))
        still = [outcome for outcomes in rechecked for outcome in outcomes if "pending" in outcome.labels]
        if len(still) < len(pending):
            last_arrival = time.monotonic()
        pending = still
    return False


def updated_index(index: Index, entries: Iterable[tuple[str, str, bool]]) -> Index:
    real_paths, retired = dict(index.real_paths), dict(index.retired)
    for path, etag, exists in entries:
        if (name := saved_name(path)) != path:
            real_paths[name] = path
        if exists:
            retired.pop(name, None)
        else:
            retired[name] = etag
    return Index(real_paths, retired)


def save(task: Task, progress: SharedProgress) -> Counts:
    """The counts of the last pass. If one of UNSETTLED or "unreadable" is among them, not all is safe."""
    store, replaced, await_exports = Objects(task.region), Tally(), task.patience > 0
    index = store.read_index(task.bucket)
    with Workers(task, progress) as workers, closing(Journal(task.state)) as journal:
        for number in range(PASSES):
            progress.begin("verifying" if number else "saving")
            journal.begin_pass()
            tally, pending = Tally(), []
            batches = _batches(task, _included(task, "", tally), await_exports, journal)
            for outcomes in workers.outcomes(save_batch, batches):
                journal.remember(outcomes)
                tally.add(outcomes)
                replaced.add(o._replace(labels=("replaced",)) for o in outcomes if "replaced" in o.labels)
                pending += [outcome for outcome in outcomes if "pending" in outcome.labels]
            if not UNSETTLED & tally.keys():
                if "unreadable" not in tally:
                    store.write_index(task.bucket, updated_index(index, journal.entries()))
                break
            # The last two passes are kept for saving what has not been exported, and for verifying that.
            await_exports &= number < PASSES - 3 and _await_exports(task, workers, progress, pending)
    return {**tally, **replaced}
