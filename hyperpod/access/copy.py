"""Copying to and from a node: through S3 if there is much, and else inside the SSH connection."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, repeat
from typing import Any, Literal, NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.access.runtime import Runtime
from hyperpod.aws.data_bucket import delete_versions
from hyperpod.aws.session import Aws, is_denied, is_missing
from hyperpod.errors import Progress, Say
from hyperpod.names import TRANSFER_PREFIX, data_bucket
from hyperpod.onnode import copy as on_node
from hyperpod.onnode.copy import INLINE_PART, PART, Sources, pack, redeem, ticket, unpack
from hyperpod.portable.batches import in_order
from hyperpod.portable.s3 import S3Url
from hyperpod.wording import count_text, size_text

INLINE_LIMIT = 512 * 1024  # SSM carries this much in the time that it takes to set up the way through S3
_URL_SECONDS = 6 * 3600


class Copy(NamedTuple):
    sources: Sources
    destinations: list[str]

    def __str__(self) -> str:
        where = ", ".join(map(os.path.normpath, self.destinations))
        return f"{count_text(self.sources.files)} ({self.sources.size:,} bytes) to {where}"


def upload(connection: Connection, paths: list[str], remote: str, progress: Progress, dry_run: bool = False) -> Copy:
    """Like `cp -r`. A relative `remote` starts in the user's home; one that ends in / is made if it is missing."""
    sources = on_node.measure(paths)
    if dry_run:
        return Copy(sources, connection.call(on_node.find_destinations, paths, remote))
    with _staging(connection, sources, progress) as staging:
        places = (staging.url("get_object", number) for number in count()) if staging else repeat(None)
        parts = zip(_counted(pack(paths, PART if staging else INLINE_PART), progress), places, strict=False)
        put = staging.put if staging else None
        with closing(in_order(lambda pair: ticket(pair[0], pair[1], put), parts)) as tickets:
            return Copy(sources, Runtime(connection, feed=tickets).call(on_node.receive, paths, remote))


def download(
    connection: Connection, patterns: list[str], local: str, progress: Progress, dry_run: bool = False
) -> Copy:
    """Like `cp -r`. The remote paths may hold wildcards."""
    sources = Sources(*connection.call(on_node.find_sources, patterns))
    copy = Copy(sources, on_node.find_destinations(sources.paths, local))
    if not dry_run:
        with _staging(connection, sources, progress) as staging:
            urls = [staging.url("put_object", n) for n in range(sources.tar_size // PART + 1)] if staging else []
            with closing(Runtime(connection).stream(on_node.send, sources.paths, urls)) as tickets:
                parts = in_order(partial(redeem, get=lambda url: staging.get(url) if staging else b""), tickets)
                unpack(copy.destinations, _counted(parts, progress))
    return copy


def _counted(parts: Iterable[bytes], progress: Progress) -> Iterator[bytes]:
    for part in parts:
        yield part
        progress.add_size(len(part))


class _Staging:
    """A folder in the data bucket for one copy's parts. The node uses presigned URLs, so it needs no permission."""

    def __init__(self, aws: Aws, bucket: str) -> None:
        self._s3, self.folder = aws.client("s3"), S3Url(bucket, f"{TRANSFER_PREFIX}/{os.urandom(12).hex()}/")
        # Left to itself, boto3 signs for the global host, which redirects while a bucket is new.
        self._signer = presigning_client(aws.session, self._s3)
        self._keys: dict[str, str] = {}

    def url(self, operation: str, number: int) -> str:
        place = {"Bucket": self.folder.bucket, "Key": f"{self.folder.key}{number}"}
        url = self._signer.generate_presigned_url(operation, place, _URL_SECONDS)
        self._keys[url] = place["Key"]
        return str(url)

    def put(self, url: str, part: bytes) -> None:
        self._s3.put_object(Bucket=self.folder.bucket, Key=self._keys[url], Body=part)

    def get(self, url: str) -> bytes:
        return bytes(self._s3.get_object(Bucket=self.folder.bucket, Key=self._keys[url])["Body"].read())


@contextmanager
def _staging(connection: Connection, sources: Sources, progress: Progress) -> Iterator[_Staging | None]:
    progress.begin("Copying", 0, sources.tar_size)
    if sources.size <= INLINE_LIMIT or not (bucket := _usable_bucket(connection, sources.size, progress.say)):
        yield None
        return
    staging = _Staging(connection.target.aws, bucket)
    try:
        yield staging
    finally:
        try:
            delete_versions(connection.target.aws, staging.folder)
        except Exception as error:  # it must not hide how the copy itself ended
            progress.say(f"{staging.folder} was not removed, but expires by itself: {error}")


def _usable_bucket(connection: Connection, size: int, say: Say) -> str | None:
    roster = connection.roster
    bucket = data_bucket(roster.account, roster.region, roster.name)
    try:
        connection.target.aws.client("s3").head_bucket(Bucket=bucket, ExpectedBucketOwner=roster.account)
    except Exception as error:
        if not is_denied(error) and not is_missing(error):
            raise
        why = f"You may not use s3://{bucket}" if is_denied(error) else "This cluster has no data bucket"
        say(f"{why}, so {size_text(size)} go through SSM, at 0.6 MiB/s.")
        return None
    return bucket


def presigning_client(session: Any, s3: Any) -> Any:
    from botocore.config import Config

    style: Literal["virtual", "path"] = "virtual" if ".amazonaws." in s3.meta.endpoint_url else "path"
    return session.client(
        "s3", s3.meta.region_name, config=s3.meta.config.merge(Config(s3={"addressing_style": style}))
    )
