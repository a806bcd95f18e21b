"""What a push must do to make a destination equal to its source."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hyperpod.data.matches import Matches
from hyperpod.data.tree import STATE, Content, Excluded, Source, is_excluded
from hyperpod.errors import Progress
from hyperpod.portable.posix import Owner, read_posix
from hyperpod.portable.s3 import Object, S3Url, parents
from hyperpod.s3.client import S3, S3Error, Task
from hyperpod.s3.listing import AT_ONCE, list_page, list_ranges
from hyperpod.s3.objects import CHECKSUM, SMALL, Failures, head, stored


@dataclass
class PushPlan:
    send: list[str] = field(default_factory=list)
    restamp: dict[str, tuple[Object, Content]] = field(default_factory=dict)  # only their mode or owner differs
    folders: list[S3Url] = field(default_factory=list)  # the destination and its parents, where they are missing
    surplus: list[str] = field(default_factory=list)  # only at the destination
    in_the_way: list[str] = field(default_factory=list)  # surplus: a file where we have a folder, or the reverse
    blocked_by: list[S3Url] = field(default_factory=list)  # files where the destination needs a folder
    replaced: int = 0  # bytes of objects that will be overwritten


@dataclass
class Comparison:
    s3: S3
    source: Source
    destination: S3Url
    owner: Owner
    matches: Matches
    failures: Failures
    progress: Progress
    plan: PushPlan = field(default_factory=PushPlan)
    _spared: set[str] = field(default_factory=set)  # folders that hold excluded files

    def make_plan(self, top: S3Url, excluded: Excluded | None, find_surplus: bool) -> PushPlan:
        """Folders are made below `top`, which is the link or the bucket."""
        source, plan = self.source, self.plan
        unseen, doubted = source.tree.copy(), list[str]()

        def sort_out(objects: list[Object]) -> None:
            for item in objects:
                state = unseen.pop(item.path, None)
                if state is None:
                    self._note_surplus(item.path, excluded, find_surplus)
                elif self.matches.vouches_for(state, item):
                    pass
                elif STATE.unpack(state)[1] == item.size:
                    doubted.append(item.path)
                else:
                    plan.send.append(item.path)
                    plan.replaced += item.size

        ranges = list_ranges(self.destination, sort_out, source.single or "", sorted(unseen))
        self.s3.run([*self._check_folders(top), *ranges], AT_ONCE)
        plan.send += unseen
        unseen.clear()
        self.progress.begin("Comparing", len(doubted), sum(source.entry(path).size for path in doubted))
        self.s3.run(self.failures.noting(path, self._compare(path)) for path in source.in_order(doubted))
        plan.folders.sort()
        plan.surplus = sorted(set(plan.surplus) - self._spared)
        return plan

    def _note_surplus(self, path: str, excluded: Excluded | None, wanted: bool) -> None:
        tree = self.source.tree
        if path + "/" in tree or any(folder[:-1] in tree for folder in parents(path + "_")):
            self.plan.in_the_way.append(path)
        elif wanted and is_excluded(excluded, path):
            self._spared.update(parents(path))
        elif wanted and path:
            self.plan.surplus.append(path)

    def _compare(self, path: str) -> Task:
        content, entry = (yield from self.source.describe(path)), self.source.entry(path)
        headers = (yield from head(self.destination.plus(path))) or {}
        self.progress.files += 1
        self.progress.add_size(entry.size)
        posix, found = read_posix(headers), stored(headers)
        same_bytes = bool(headers) and (
            not entry.size or found.etag == content.etag or headers.get(CHECKSUM, "none") == content.checksum
        )
        if same_bytes and (posix.mode, posix.owner) == (content.mode, self.owner):
            if entry.ctime_ns:
                self.matches.record(path, self.source.tree[path], *found)
        elif same_bytes and entry.size > SMALL:
            self.plan.restamp[path] = Object(path, entry.size, found.etag, 0), content
        else:
            self.plan.send.append(path)
            self.plan.replaced += entry.size

    def _check_folders(self, top: S3Url) -> Iterator[Task]:
        """As `mkdir -p` does, leave alone what exists: other people may be using it."""
        key = self.destination.key
        for folder in (key, *parents(key)):
            if len(folder) > len(top.key):  # never the link's own folder, which every user may write in
                yield self._check_folder(S3Url(top.bucket, folder))

    def _check_folder(self, folder: S3Url) -> Task:
        try:
            if folder == self.destination:
                if read_posix((yield from head(folder)) or {}).owner:
                    return
            elif (yield from list_page(folder, max_keys="1")).objects:
                return
            if (yield from head(file := S3Url(folder.bucket, folder.key[:-1]))):
                self.plan.blocked_by.append(file)
        except S3Error as error:
            if error.status != 403:  # the right to use a prefix need not reach to its parents
                raise
            if folder != self.destination:
                return
        self.plan.folders.append(folder)
