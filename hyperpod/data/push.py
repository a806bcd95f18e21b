"""Staging data: check, compare, send what changed, and see it arrive."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from hyperpod.data.folder import Folder
from hyperpod.data.lustre import Imports, Lustre, Space
from hyperpod.data.matches import Matches
from hyperpod.data.places import Destination, aws_for, find_destination
from hyperpod.data.plan import Comparison, PushPlan
from hyperpod.data.prefix import Prefix
from hyperpod.data.tree import STATE, Excluded, Source, count_files, exclusion, is_excluded, name_problem, unimportable
from hyperpod.errors import HyperPodError, Progress, UsageError, warn
from hyperpod.portable.posix import FOLDER_MODE, UBUNTU, Owner, posix_headers
from hyperpod.portable.s3 import SCHEME, S3Url
from hyperpod.s3.client import S3, Task
from hyperpod.s3.endpoint import PART_SIZE
from hyperpod.s3.objects import Failures, abort_uploads, copy, delete, head, put_bytes
from hyperpod.target import Target
from hyperpod.wording import count_text, indented, printable, size_text

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|zstd))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)


class PushOptions(NamedTuple):
    exclude: Sequence[str] = ()
    delete: bool = False
    unpack: bool = True
    follow_symlinks: bool = False
    user: str = "ubuntu"  # a name on the cluster, or UID[:GID]
    wait: float = 600  # for the next file to become visible; 0 leaves the cluster out of it
    allow_overflow: bool = False
    dry_run: bool = False


class Pushed(NamedTuple):
    destination: str
    sent: list[str]  # folders among them end in a slash
    size: int
    unchanged: int  # files
    deleted: list[str]
    visible: bool  # seen on the cluster


def push(target: Target, source: str, destination: str, options: PushOptions, progress: Progress) -> Pushed:
    """Make `destination`, a path under a link or an s3:// URL, hold what `source` holds."""
    place, s3 = find_destination(target, destination), S3(aws_for(target, destination))
    excluded = exclusion(options.exclude)
    with closing(open_source(s3, source, excluded, options, progress)) as opened:
        if opened.single and names_the_file(place, opened.single):
            folder, name = place.url.split()
            opened.rename_single(name)
        else:
            folder = place.url.as_folder()
        place = place._replace(url=folder)
        check_source(opened, place, options, progress)
        return _Push(target, s3, opened, place, options, progress).run(excluded)


def open_source(s3: S3, source: str, excluded: Excluded | None, options: PushOptions, progress: Progress) -> Source:
    if source.startswith(SCHEME):
        return Prefix(s3, S3Url.parse(source), excluded, time.time())
    if options.unpack and _TAR.search(source) and os.path.isfile(source):
        from hyperpod.data.archive import Archive

        return Archive(source, excluded, progress)
    return Folder(source, excluded, options.follow_symlinks)


def names_the_file(place: Destination, name: str) -> bool:
    """`a.json` pushed to `x/b.json` is renamed; pushed to `x/b` or `x/b.json/` it goes into that folder."""
    if place.url.key.endswith("/") or place.url.key == place.top.key:
        return False
    last, suffix = place.url.split()[1], os.path.splitext(name)[1]
    return last == name or (bool(suffix) and last.endswith(suffix))


def check_source(source: Source, place: Destination, options: PushOptions, progress: Progress) -> None:
    if place.url.key and (problem := name_problem(place.url.key)):
        raise UsageError(f"FSx could not import {printable(str(place.url))}: {problem}")
    if source.name.startswith(SCHEME) and not source.single:
        origin, there = str(S3Url.parse(source.name).as_folder()), str(place.url)
        if origin != there and (origin.startswith(there) or there.startswith(origin)):
            raise UsageError(f"{origin} and {there} lie one inside the other", "choose a destination beside the source")
    if problems := sorted([*source.problems, *unimportable(source.tree, place.url.key)]):
        raise HyperPodError(
            f"nothing was sent, because of {count_text(len(problems), 'name')} in {source.name}:{indented(problems)}",
            "mend or rename these, or leave them out with --exclude",
        )
    if options.delete and (source.single or not source.tree):
        what = "a single file" if source.single else "empty"
        raise UsageError(f"{source.name} is {what}, so --delete would empty the destination", "leave out --delete")
    capacity = place.storage.capacity
    if capacity and (size := sum(STATE.unpack(state)[1] for state in source.tree.values())) > capacity:
        _overflow(f"the data takes {size_text(size)} and the file system holds {size_text(capacity)}", options)
    if source.warnings:
        warn(progress.say, f"in {source.name}:{indented(sorted(source.warnings), 5)}")


def _overflow(message: str, options: PushOptions) -> None:
    if not options.allow_overflow:
        fix = "raise fsx.size_gib or send less; if it compresses, or only part will be read, pass --allow-overflow"
        raise HyperPodError(f"nothing was sent: {message}, and reads fail once it is full", fix)


def check_room(space: Space, size: int, files: int, options: PushOptions) -> None:
    if size > space.free_bytes:
        free = size_text(space.free_bytes)
        _overflow(f"the data needs {size_text(size)} and the file system has {free} free", options)
    if files > space.free_inodes:
        _overflow(f"the data has {count_text(files)} and the file system has room for {space.free_inodes:,}", options)


def find_owner(target: Target, user: str, on_node: Owner | None) -> Owner:
    if numbers := re.fullmatch(r"([0-9]{1,10})(?::([0-9]{1,10}))?", user):
        return Owner(int(numbers[1]), int(numbers[2] or numbers[1]))
    if on_node or user == "ubuntu":
        return on_node or UBUNTU
    for known in target.config.users if target.file and target.file.exists() and target.config else ():
        if known.name == user:
            return Owner(known.uid, known.uid)
    raise UsageError(f"no user {user!r} is known", "name one from the cluster file, or give --user UID:GID")


@dataclass
class _Push:
    target: Target
    s3: S3
    source: Source
    place: Destination
    options: PushOptions
    progress: Progress
    failures: Failures = field(default_factory=Failures)
    unfinished: set[S3Url] = field(default_factory=set)  # multipart uploads
    owner: Owner = field(init=False)
    matches: Matches = field(init=False)

    def run(self, excluded: Excluded | None) -> Pushed:
        source, url, link, options = self.source, self.place.url, self.place.link, self.options
        lustre, space, on_node = self._reach_cluster()
        self.owner = find_owner(self.target, options.user, on_node)
        self.matches = Matches("push", source.name, url, self.owner)
        comparison = Comparison(self.s3, source, url, self.owner, self.matches, self.failures, self.progress)
        plan = comparison.make_plan(self.place.top, excluded, options.delete)
        self._check_way(plan, excluded)
        imports = lustre and Imports(lustre, source, self.place.on_cluster(url), self.owner.uid)
        if imports and space and link:
            check_room(space, self._size(plan.send) - plan.replaced, len(plan.send), options)
            plan.send += imports.altered({*plan.send, *plan.restamp}, link.export)
        if not options.dry_run:
            self._carry_out(plan, self._size(plan.send))
            if imports:
                resend, gone = partial(self._resend_vanished, plan), plan.surplus if link and link.deletes else []
                imports.wait({*plan.send, *plan.restamp}, gone, options.wait, resend, self.progress)
        sent = [*plan.send, *plan.restamp]
        return Pushed(
            destination=self.place.on_cluster(url) + (source.single or ""),
            sent=sent,
            size=self._size(plan.send),
            unchanged=count_files(source.tree) - count_files(sent),
            deleted=plan.in_the_way + plan.surplus,
            visible=bool(imports) and not options.dry_run,
        )

    def _size(self, paths: Sequence[str]) -> int:
        return sum(STATE.unpack(self.source.tree[path])[1] for path in paths)

    def _reach_cluster(self) -> tuple[Lustre, Space, Owner | None] | tuple[None, None, None]:
        if not (self.place.link and self.place.storage.running and self.options.wait):
            return None, None, None
        lustre = Lustre(self.target)
        try:
            return lustre, *lustre.space(self.place.link.path, self.options.user)
        except HyperPodError as error:
            warn(self.progress.say, f"nothing will be checked on the cluster: {error}")
            return None, None, None

    def _check_way(self, plan: PushPlan, excluded: Excluded | None) -> None:
        if plan.blocked_by:
            where = self.place.on_cluster(plan.blocked_by[0])
            raise HyperPodError(f"nothing was sent: {where} is a file, not a folder", "choose another destination")
        if plan.surplus and self.place.link and not self.place.link.deletes:
            warn(self.progress.say, f"{self.place.link.path} does not import deletions; they happen only in S3")
        if staying := [path for path in plan.in_the_way if not self.options.delete or is_excluded(excluded, path)]:
            raise HyperPodError(
                "nothing was sent: the destination has a file where the source has a folder, or the reverse:"
                + indented(sorted(staying)),
                "choose another destination, or pass --delete and do not exclude these",
            )

    def _resend_vanished(self, plan: PushPlan, paths: list[str]) -> None:
        """A removal on the cluster can be exported after the comparison found the object."""

        def look_for(path: str) -> Task:
            if not (yield from head(self.place.url.plus(path))):
                vanished.append(path)

        vanished: list[str] = []
        self.s3.run(map(look_for, paths[:1000]))
        self.s3.run(self._send(path, PushPlan()) for path in self.source.in_order(vanished))
        plan.send += set(vanished).difference(plan.send)

    def _carry_out(self, plan: PushPlan, size: int) -> None:
        large = [path for path in plan.send if self.source.entry(path).size > PART_SIZE] + [*plan.restamp]
        self.progress.begin("Sending", len(plan.send) + len(plan.restamp), size)
        try:
            self.s3.run(abort_uploads(self.place.url.plus(path)) for path in large)
            self._delete(plan.in_the_way)
            self.s3.run(self._sendings(plan))
        except KeyboardInterrupt:  # it can come between S3 starting an upload and awscrt hearing of it
            with suppress(HyperPodError):
                self.s3.run(map(abort_uploads, self.unfinished))
            raise
        finally:
            self.matches.save()
        self.failures.raise_if_any("sent")
        self._delete(plan.surplus)

    def _sendings(self, plan: PushPlan) -> Iterator[Task]:
        yield from map(self._make_folder, plan.folders)
        for path in self.source.in_order([*plan.send, *plan.restamp]):
            yield self.failures.noting(path, self._send(path, plan))

    def _make_folder(self, url: S3Url) -> Task:
        yield from put_bytes(url, b"", posix_headers(FOLDER_MODE, self.owner, time.time_ns()), self.progress.add_size)

    def _send(self, path: str, plan: PushPlan) -> Task:
        url, state = self.place.url.plus(path), self.source.tree[path]
        _, size, _, ctime_ns, _ = STATE.unpack(state)
        if size > PART_SIZE:
            self.unfinished.add(url)
        if path in plan.restamp:
            item, content = plan.restamp[path]
            headers = posix_headers(content.mode, self.owner, content.mtime_ns)
            stored = yield from copy(self.s3, url, item, url, headers, lambda size: None)
        else:
            stored = yield from self.source.send(self.s3, path, url, self.owner, self.progress.add_size)
        self.progress.files += 1
        self.unfinished.discard(url)
        if ctime_ns:
            self.matches.record(path, state, *stored)

    def _delete(self, paths: list[str]) -> None:
        """Files first and folders from the deepest, as FSx removes only an empty folder."""
        self.s3.run(delete(self.place.url.plus(path)) for path in paths if path[-1] != "/")
        folders = [path for path in paths if path[-1] == "/"]
        for depth in sorted({path.count("/") for path in folders}, reverse=True):
            self.s3.run(delete(self.place.url.plus(path)) for path in folders if path.count("/") == depth)
