"""A save in the data bucket, with every byte checked by MD5. Saves must stay readable, so no key may change."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts.aws import AwsError, Reply, RoleClient
from hyperpod.names import RECORDS_PREFIX, SAVED_PREFIX
from hyperpod.onnode.save.tree import Content
from hyperpod.portable.s3 import Object, parse_page, xml_fields

SAVED = f"{SAVED_PREFIX}/"
INDEX = f"{RECORDS_PREFIX}/saves/index.json.gz"
REPLACED = f"{RECORDS_PREFIX}/replaced/"
KEY_LIMIT = 1024
NAME_LIMIT = 960  # which leaves room for any of the prefixes
PART_SIZE = 16 * 2**20
MAX_PARTS = 10_000

_NOT_UTF8 = re.compile("[\ud800-\udfff]")
INDEX_VERSION = 1
SMALL = 2**20  # anything larger goes through the few part threads, which bounds the memory in use
PART_THREADS = 12
T = TypeVar("T")


def fits_a_key(text: str, limit: int = KEY_LIMIT) -> bool:
    return not _NOT_UTF8.search(text) and len(text.encode()) <= limit


def saved_name(path: str) -> str:
    """The path itself if S3 can take it, and otherwise a likeness that no other path has."""
    if fits_a_key(path, NAME_LIMIT):
        return path
    parts = path.rstrip("/").split("/")
    name = "/".join(part if fits_a_key(part) else _likeness(_NOT_UTF8.sub("_", part), part) for part in parts)
    if not fits_a_key(name, NAME_LIMIT - 1):
        name = f"{_cut(name, 700).rpartition('/')[0]}/{_likeness(name.rpartition('/')[2], path)}"
    return name + "/" * path.endswith("/")


def _cut(text: str, limit: int) -> str:
    return text.encode()[:limit].decode(errors="ignore")


def _likeness(text: str, original: str) -> str:
    return f"{_cut(text, 200)}~{digest(original)}"


def digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def parts_of(size: int, step: int = 0) -> list[tuple[int, int]]:
    """Offsets and sizes. Ours follow from the size alone, so an ETag can be worked out again from a file."""
    step = step or max(PART_SIZE, -(-size // MAX_PARTS))
    return [(offset, min(step, size - offset)) for offset in range(0, size or 1, step)]


def likely_parts(size: int, count: int) -> list[tuple[int, int]] | None:
    """How an object was cut into that many parts, by us or by one of the usual tools."""
    usual = (mib * 2**20 for mib in (8, 32, 64, 128, 5, 10, 25, 50, 100))
    return next((parts for step in (0, *usual) if len(parts := parts_of(size, step)) == count), None)


class Index(NamedTuple):
    """What the objects under saved/ cannot say themselves, by their names there."""

    real_paths: dict[str, str]  # of those whose path could not be a key
    retired: dict[str, str]  # the ETags of those that a user has deleted from FSx since; a restore skips them


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data).digest()


def _etag(digests: list[bytes]) -> str:
    return digests[0].hex() if len(digests) == 1 else f"{_md5(b''.join(digests)).hex()}-{len(digests)}"


def _part_count(listed: Object) -> int:
    return int(listed.etag.partition("-")[2] or 1)


def _etag_in(reply: Reply) -> str:
    return (xml_fields(reply.body.decode(errors="replace")).get("ETag") or reply.headers["etag"]).strip('"')


def _verify(key: str, headers: Mapping[str, str], etag: str, digests: list[bytes]) -> None:
    # Under KMS an ETag is no MD5. S3 has checked each Content-MD5 all the same.
    if "kms" not in headers.get("x-amz-server-side-encryption", "") and etag != _etag(digests):
        raise AwsError(f"{key} does not match its checksum")


def _just_before(key: str) -> str:
    last = ord(key[-1])
    return key[:-1] + (chr(last - 1) + "\U0010ffff" if last not in (1, 0xE000) else "")


class Objects:
    def __init__(self, region: str, count_bytes: Callable[[int], None] = lambda _: None) -> None:
        self._s3, self._count_bytes = RoleClient(region).s3, count_bytes
        self._part_threads = ThreadPoolExecutor(PART_THREADS)

    def pages(self, bucket: str, prefix: str, after: str = "", size: int = 1000) -> Iterator[list[Object]]:
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, "max-keys": str(min(size, 1000))}
        position = {"start-after": after} if after else {}
        while True:
            page = parse_page(self._s3("GET", bucket, query={**query, **position}).body.decode(), 0)
            yield page.objects
            if not page.token:
                return
            position = {"continuation-token": page.token}

    def look_up(self, bucket: str, prefix: str, names: Iterable[str]) -> dict[str, Object]:
        """Each name's object or, for a folder without one, the first in it. Neighbours share a request."""
        wanted, found = sorted((prefix + name for name in names), reverse=True), {}
        while wanted:
            for page in self.pages(bucket, prefix, _just_before(wanted[-1]), len(wanted) + 50):
                if page and page[-1].path >= wanted[-1]:
                    break
            else:
                break
            keys = [listed.path for listed in page]
            while wanted and wanted[-1] <= keys[-1]:
                key = wanted.pop()
                listed = page[bisect_left(keys, key)]
                if listed.path == key or (key.endswith("/") and listed.path.startswith(key)):
                    found[key[len(prefix) :]] = listed
        return found

    def headers(self, bucket: str, key: str) -> dict[str, str]:
        return self._s3("HEAD", bucket, key).headers

    def _each_part(self, parts: list[tuple[int, int]], work: Callable[[int, int, int], T]) -> list[T]:
        """Call `work(number, offset, size)` for all parts. None is still at work when this returns or raises."""
        if parts[0][1] <= SMALL:
            return [work(1, *parts[0])]
        futures = [self._part_threads.submit(work, number, *part) for number, part in enumerate(parts, 1)]
        try:
            return [future.result() for future in futures]
        finally:
            wait([future for future in futures if not future.cancel()])

    def matches(self, content: Content, listed: Object) -> bool:
        """False also where the ETag cannot tell."""
        parts = likely_parts(content.size, _part_count(listed)) if content.size == listed.size else None
        if parts is None:
            return False
        return listed.etag == _etag(self._each_part(parts, lambda _, offset, size: _md5(content.read(offset, size))))

    def _put(self, bucket: str, key: str, data: bytes, headers: Mapping[str, str], **query: str) -> tuple[str, bytes]:
        digest = _md5(data)
        checks = {"content-md5": base64.b64encode(digest).decode(), "x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
        reply = self._s3("PUT", bucket, key, query=query, headers={**headers, **checks}, body=data)
        _verify(key, reply.headers, etag := _etag_in(reply), [digest])
        self._count_bytes(len(data))
        return etag, digest

    def _in_parts(
        self, bucket: str, key: str, size: int, headers: Mapping[str, str], send: Callable[..., str]
    ) -> Reply:
        """`send(query, offset, size)` returns the ETag of that part."""
        started = self._s3("POST", bucket, key, query={"uploads": ""}, headers=headers)
        upload = {"uploadId": xml_fields(started.body.decode(errors="replace"))["UploadId"]}
        try:
            etags = self._each_part(parts_of(size), lambda n, *part: send({**upload, "partNumber": str(n)}, *part))
            parts = (f'<Part><PartNumber>{n}</PartNumber><ETag>"{e}"</ETag></Part>' for n, e in enumerate(etags, 1))
            body = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>".encode()
            return self._s3("POST", bucket, key, query=upload, headers={"content-type": "application/xml"}, body=body)
        except Exception:
            with suppress(AwsError):
                self._s3("DELETE", bucket, key, query=upload)
            raise

    def upload(self, bucket: str, key: str, content: Content, headers: Mapping[str, str]) -> str:
        if len(parts := parts_of(content.size)) == 1:
            return self._each_part(parts, lambda _, *part: self._put(bucket, key, content.read(*part), headers)[0])[0]
        digests: dict[int, bytes] = {}

        def send(query: dict[str, str], offset: int, size: int) -> str:
            etag, digests[offset] = self._put(bucket, key, content.read(offset, size), {}, **query)
            return etag

        reply = self._in_parts(bucket, key, content.size, headers, send)
        _verify(key, reply.headers, etag := _etag_in(reply), [digests[offset] for offset in sorted(digests)])
        return etag

    def copy(self, bucket: str, source: Object, key: str) -> None:
        origin = {"x-amz-copy-source": quote(f"/{bucket}/{source.path}")}
        if len(parts_of(source.size)) == 1:
            self._s3("PUT", bucket, key, headers=origin)
            return

        def send(query: dict[str, str], offset: int, size: int) -> str:
            span = {"x-amz-copy-source-range": f"bytes={offset}-{offset + size - 1}"}
            return _etag_in(self._s3("PUT", bucket, key, query=query, headers={**origin, **span}))

        metadata = {k: v for k, v in self.headers(bucket, source.path).items() if k.startswith("x-amz-meta-")}
        self._in_parts(bucket, key, source.size, metadata, send)

    def download(self, bucket: str, listed: Object, write: Callable[[bytes, int], object]) -> dict[str, str]:
        """Hand each part and its offset to `write`, and return the object's headers."""
        headers: dict[str, str] = {}

        def fetch(_: int, offset: int, size: int) -> bytes:
            span = {"range": f"bytes={offset}-{offset + size - 1}"} if size < listed.size else {}
            reply = self._s3("GET", bucket, listed.path, headers={"if-match": f'"{listed.etag}"', **span})
            headers.update(reply.headers)
            write(reply.body, offset)
            self._count_bytes(size)
            return _md5(reply.body)

        digests = self._each_part(parts_of(listed.size), fetch)
        if _part_count(listed) == len(digests):  # or someone else has put it there
            _verify(listed.path, headers, listed.etag, digests)
        return headers

    def read_index(self, bucket: str) -> Index:
        try:
            stored: dict[str, Any] = json.loads(gzip.decompress(self._s3("GET", bucket, INDEX).body))
        except AwsError as error:
            if error.code != "NoSuchKey":
                raise
            return Index({}, {})
        if stored["version"] > INDEX_VERSION:
            raise HyperPodError("a newer hyperpod-kit made the last save", "upgrade hyperpod-kit")
        return Index(stored["real_paths"], stored["retired"])

    def write_index(self, bucket: str, index: Index) -> None:
        self._put(bucket, INDEX, gzip.compress(json.dumps({"version": INDEX_VERSION, **index._asdict()}).encode()), {})
