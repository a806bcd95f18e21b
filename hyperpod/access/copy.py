"""Copying to and from a node: small things inside the request, large ones through S3, or failing that by scp."""

import base64
import os
import stat
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.aws.session import error_code, is_denied
from hyperpod.errors import HyperPodError, Say, quiet
from hyperpod.names import TRANSFER_PREFIX, data_bucket
from hyperpod.onnode import copy as on_node
from hyperpod.onnode.copy import PART, Entry

INLINE_LIMIT = 512 * 1024  # SSM carries this much in the time that it takes to set up the way through S3
_URL_SECONDS = 6 * 3600


class Copy(NamedTuple):
    files: int
    size: int
    destinations: list[str]

    @classmethod
    def of(cls, entries: Sequence[Entry], destinations: list[str]) -> "Copy":
        return cls(sum(not stat.S_ISDIR(entry.mode) for entry in entries), _size(entries), destinations)

    def __str__(self) -> str:
        files = "1 file" if self.files == 1 else f"{self.files:,} files"
        return f"{files} ({self.size:,} bytes) to {', '.join(map(os.path.normpath, self.destinations))}"


def upload(
    connection: Connection,
    local: str | Path | Sequence[str | Path],
    remote: str,
    *,
    say: Say = quiet,
    dry_run: bool = False,
) -> Copy:
    """Like `cp -r`. A relative `remote` starts in the user's home; one that ends in / is made if it is missing."""
    sources = [str(path) for path in ([local] if isinstance(local, str | Path) else local)]
    with _explained():
        entries = on_node.survey(sources)
        parts, size = on_node.read_parts(sources, entries), _size(entries)

        def receive(**data: object) -> Copy:
            request = {"sources": sources, "destination": remote, "entries": entries if data else [], **data}
            return Copy.of(entries, _ask(connection, "receive", **request))

        if size <= INLINE_LIMIT and not dry_run:
            return receive(inline=base64.b64encode(b"".join(parts)).decode())
        planned = receive()  # a bad destination is refused before anything travels
        if dry_run:
            return planned
        if depot := _Depot.find(connection, size, say):
            with depot.cleaned_up():
                checksums = list(on_node.in_order(depot.put, enumerate(parts)))
                return receive(urls=[(depot.url("get_object", n), check) for n, check in enumerate(checksums)])
        with _staged(connection) as (here, there):
            with open(here, "wb") as file:
                file.writelines(parts)
            _scp(connection, here, f"{connection.host}:{there}")
            return receive(file=there)


def download(
    connection: Connection,
    remote: str | Sequence[str],
    local: str | Path,
    *,
    say: Say = quiet,
    dry_run: bool = False,
) -> Copy:
    """Like `cp -r`. The remote paths may hold wildcards."""
    patterns = [remote] if isinstance(remote, str) else remote
    offer = _ask(connection, "offer", sources=patterns, inline_limit=-1 if dry_run else INLINE_LIMIT)
    inline, entries = offer.pop("inline"), [Entry(*entry) for entry in offer["entries"]]
    with _explained():
        copy = Copy.of(entries, on_node.find_destinations(offer["sources"], str(local)))
        if dry_run:
            return copy
        if inline is not None:
            on_node.write_parts(copy.destinations, entries, [base64.b64decode(inline)])
        elif depot := _Depot.find(connection, copy.size, say):
            with depot.cleaned_up():
                urls = [depot.url("put_object", number) for number in range(-(-copy.size // PART))]
                checksums = _ask(connection, "send", urls=urls, **offer)
                on_node.write_parts(copy.destinations, entries, on_node.in_order(depot.get, enumerate(checksums)))
        else:
            with _staged(connection) as (here, there):
                _ask(connection, "send", file=there, **offer)
                _scp(connection, f"{connection.host}:{there}", here)
                on_node.write_parts(copy.destinations, entries, on_node.file_parts(here))
        return copy


class _Depot:
    """A folder in the data bucket for one copy's parts. The node uses presigned URLs, so it needs no permission."""

    def __init__(self, connection: Connection, bucket: str, size: int, say: Say) -> None:
        self._aws, self._bucket, self._size, self._say = connection.target.aws, bucket, size, say
        self._s3 = self._aws.client("s3")
        # Left to itself, boto3 signs for the global host, which redirects while a bucket is new.
        self._signer = presigning_client(self._aws.session, self._s3)
        self._prefix = f"{TRANSFER_PREFIX}/{os.urandom(12).hex()}/"
        self._moved, self._lock = 0, threading.Lock()

    @classmethod
    def find(cls, connection: Connection, size: int, say: Say) -> "_Depot | None":
        roster = connection.roster
        bucket = data_bucket(roster.account, roster.region, roster.name)
        try:
            connection.target.aws.client("s3").head_bucket(Bucket=bucket, ExpectedBucketOwner=roster.account)
        except Exception as error:
            if not is_denied(error) and error_code(error) not in ("404", "NoSuchBucket"):
                raise
            why = f"You may not use s3://{bucket}" if is_denied(error) else "This cluster has no data bucket"
            say(f"{why}, so {size / 2**20:,.1f} MiB go by scp, at SSM's 0.6 MiB/s.")
            return None
        return cls(connection, bucket, size, say)

    def url(self, operation: str, number: int) -> str:
        return str(self._signer.generate_presigned_url(operation, self._place(number), _URL_SECONDS))

    def put(self, item: tuple[int, bytes]) -> str:
        number, part = item
        self._s3.put_object(**self._place(number), Body=part)
        self._count(part)
        return on_node.checksum(part)

    def get(self, item: tuple[int, str]) -> bytes:
        number, checksum = item
        part = self._s3.get_object(**self._place(number))["Body"].read()
        self._count(part)
        return on_node.checked(part, checksum)

    @contextmanager
    def cleaned_up(self) -> Iterator[None]:
        """The bucket is versioned, so deleting by name alone would keep every part."""
        try:
            yield
        finally:
            try:
                versions = self._s3.get_paginator("list_object_versions")
                for page in list(versions.paginate(Bucket=self._bucket, Prefix=self._prefix)):
                    if parts := [{"Key": v["Key"], "VersionId": v["VersionId"]} for v in page.get("Versions", ())]:
                        self._s3.delete_objects(Bucket=self._bucket, Delete={"Objects": parts})
            except Exception as error:  # it must not hide how the copy itself ended
                self._say(f"s3://{self._bucket}/{self._prefix} was not removed, but expires by itself: {error}")

    def _place(self, number: int) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}{number}"}

    def _count(self, part: bytes) -> None:
        step = max(self._size // 20, 16 * PART)
        with self._lock:
            before, self._moved = self._moved, self._moved + len(part)
            if before // step < self._moved // step:
                self._say(f"{self._moved / self._size:.0%}")


def presigning_client(session: Any, s3: Any) -> Any:
    from botocore.config import Config

    style: Literal["virtual", "path"] = "virtual" if ".amazonaws." in s3.meta.endpoint_url else "path"
    return session.client(
        "s3", s3.meta.region_name, config=s3.meta.config.merge(Config(s3={"addressing_style": style}))
    )


def _size(entries: Sequence[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _ask(connection: Connection, action: str, **request: object) -> Any:
    return connection.call(Path(on_node.__file__), {"do": action, **request}, name="the copy")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except on_node.CopyError as error:
        raise HyperPodError(str(error)) from None


@contextmanager
def _staged(connection: Connection) -> Iterator[tuple[str, str]]:
    """A scratch file on each side. scp itself would follow links, and leave half a file in place of a whole one."""
    there = _ask(connection, "stage")
    try:
        with tempfile.NamedTemporaryFile(prefix="hp-cp-") as here:
            yield here.name, there
    finally:
        with suppress(HyperPodError):
            connection.run(["rm", "-f", there], timeout=30)


def _scp(connection: Connection, source: str, destination: str) -> None:
    argv = ["scp", *connection.ssh_options(), source, destination]
    meter = 2 if os.isatty(2) else subprocess.DEVNULL
    connection.check(subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=meter, stderr=subprocess.PIPE), "scp")
