"""Moving one object: the steps that push and pull are made of."""

import base64
import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from awscrt.checksums import crc64nvme

from hyperpod.errors import HyperPodError
from hyperpod.files import replacing, write_all
from hyperpod.portable.posix import read_posix, usable_mode
from hyperpod.portable.s3 import Object, S3Url, xml_fields
from hyperpod.s3.client import S3, Parts, Request, S3Error, Steps, Task
from hyperpod.s3.endpoint import PART_SIZE
from hyperpod.wording import count_text, indented

CHECKSUM = "x-amz-checksum-crc64nvme"
SMALL = PART_SIZE // 2  # up to here an object passes through memory in one request
MEMORY = 32 * 2**20  # for all of those together
LARGEST_SINGLE_COPY = 2**30

Headers = Sequence[tuple[str, str]]
Count = Callable[[int], None]


class Stored(NamedTuple):
    etag: str
    when: int  # by S3's clock, no earlier than the object's time of writing


class Failures(list[str]):
    """One bad file does not stop the others. Trouble with S3 as a whole, or a full disk, does."""

    def noting(self, path: str, task: Task) -> Task:
        try:
            yield from task
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.append(f"{path}: {error.strerror or error}")
        except S3Error as error:
            if error.code not in ("NoSuchKey", "PreconditionFailed", "412", "InvalidObjectState"):
                raise
            self.append(f"{path}: {'it is archived in Glacier' if error.status == 403 else 'it changed meanwhile'}")

    def raise_if_any(self, outcome: str) -> None:
        if self:
            message = f"{count_text(len(self))} could not be {outcome}; the rest were:{indented(sorted(self))}"
            raise HyperPodError(message, "see to these and run the command again, or leave them out with --exclude")


def checksum(chunks: Iterable[bytes]) -> str:
    crc = 0
    for chunk in chunks:
        crc = crc64nvme(chunk, crc)
    return base64.b64encode(crc.to_bytes(8)).decode()


def local_checksum(file: str, mode: int) -> str:
    """Of the body that a file's, symlink's or folder's object has."""
    if not stat.S_ISREG(mode):
        return checksum([special_body(file, mode)])
    with open(file, "rb", buffering=0) as content:
        return checksum(iter(lambda: content.read(2**20), b""))


def special_body(file: str, mode: int) -> bytes:
    return os.fsencode(os.readlink(file)) if stat.S_ISLNK(mode) else b""


def head(url: S3Url, load: float = 0) -> Steps[dict[str, str] | None]:
    try:
        return (yield Request("HeadObject", "HEAD", url, "", [("x-amz-checksum-mode", "ENABLED")], load=load)).headers
    except S3Error as error:
        if error.status == 404:
            return None
        raise


def delete(url: S3Url) -> Steps[None]:
    yield Request("DeleteObject", "DELETE", url)


def put_bytes(url: S3Url, body: bytes, headers: Headers, count: Count) -> Steps[Stored]:
    headers = [*headers, ("Content-Length", str(len(body))), (CHECKSUM, checksum([body]))]
    reply = yield Request("PutObject", "PUT", url, "", headers, body, None, len(body) / MEMORY)
    count(len(body))
    return stored(reply.headers)


def put_parts(url: S3Url, size: int, parts: Parts, headers: Headers, load: float | None = None) -> Steps[Stored]:
    headers = [*headers, ("Content-Length", str(size))]
    reply = yield Request("PutObject", "PUT", url, "", headers, b"", parts, load or _load(size))
    return stored(reply.headers)


def _load(size: int) -> float:
    """Few large files at once, so that an interruption throws little away."""
    return min(size / 2**29, 1 / 8)


def copy(s3: S3, source: S3Url, item: Object, url: S3Url, headers: Headers, count: Count) -> Steps[Stored]:
    """Copy inside S3 with new metadata, provided that the source is still the object that was listed."""
    if item.size > LARGEST_SINGLE_COPY:
        _copy_in_parts(s3, source, item, url, headers, count)
        return stored((yield Request("HeadObject", "HEAD", url)).headers)
    headers = [
        *headers,
        ("x-amz-copy-source", quote(f"/{source.bucket}/{source.key}")),
        ("x-amz-copy-source-if-match", f'"{item.etag}"'),
        ("x-amz-metadata-directive", "REPLACE"),
        ("x-amz-checksum-algorithm", "CRC64NVME"),
        ("Content-Length", "0"),
    ]
    reply = yield Request("CopyObject", "PUT", url, headers=headers)
    count(item.size)
    etag = xml_fields(reply.body.decode()).get("ETag")
    if not etag:
        raise HyperPodError(f"S3 broke off the copy to {url}", "run the command again")
    return Stored(etag.strip('"'), stored(reply.headers).when)


def _copy_in_parts(s3: S3, source: S3Url, item: Object, url: S3Url, headers: Headers, count: Count) -> None:
    """awscrt's Python side cannot copy in parts. boto3 can, and keeps S3 busy enough with one object at a time.

    No checksum is asked for: S3 adds a CRC64NVME by itself, and MinIO refuses to copy parts that must have one.
    """
    from boto3.s3.transfer import TransferConfig

    options = {
        "Metadata": {name.removeprefix("x-amz-meta-"): value for name, value in headers},
        "MetadataDirective": "REPLACE",
        "CopySourceIfMatch": f'"{item.etag}"',
    }
    config = TransferConfig(multipart_chunksize=64 * 2**20, max_concurrency=32, preferred_transfer_client="classic")
    there, here = (s3.aws.client("s3", s3.endpoint(each.bucket).region) for each in (url, source))
    there.copy({"Bucket": source.bucket, "Key": source.key}, url.bucket, url.key, options, count, here, config)


def stored(headers: Mapping[str, str]) -> Stored:
    return Stored(headers.get("etag", "").strip('"'), _seconds(headers.get("date", "")))


@lru_cache(8)
def _seconds(date: str) -> int:
    parsed = parsedate_tz(date)
    return mktime_tz(parsed) if parsed else 0


def abort_uploads(url: S3Url) -> Task:
    """Parts that a killed upload left behind are billed, and no listing of objects shows them."""
    try:
        query = f"?uploads&prefix={quote(url.key, safe='')}"
        reply = yield Request("ListMultipartUploads", "GET", S3Url(url.bucket, ""), query)
        for upload in map(xml_fields, re.findall("<Upload>(.*?)</Upload>", reply.body.decode(), re.DOTALL)):
            if upload["Key"] == url.key:
                yield Request("AbortMultipartUpload", "DELETE", url, f"?uploadId={quote(upload['UploadId'], safe='')}")
    except S3Error as error:
        if error.status not in (403, 404):  # the right to write objects need not come with these
            raise


def get(url: S3Url, item: Object, file: str, count: Count, umask: int = 0o022) -> Steps[Stored]:
    """Make `file` what the object describes. It gets its name only when it is whole."""
    headers = [("If-Match", f'"{item.etag}"')]
    with replacing(file) as draft:
        if item.size > SMALL:
            parts = Parts(count, draft, checksum=((yield from head(url, _load(item.size))) or {}).get(CHECKSUM))
            reply = yield Request("GetObject", "GET", url, "", headers, b"", parts, _load(item.size))
            posix = read_posix(reply.headers)
        else:
            headers.append(("x-amz-checksum-mode", "ENABLED"))
            reply = yield Request("GetObject", "GET", url, "", headers, load=item.size / MEMORY)
            if (promised := reply.headers.get(CHECKSUM)) and promised != checksum([reply.body]):
                raise OSError("what arrived does not match the object's checksum")
            posix = read_posix(reply.headers)
            _write(draft, reply.body, stat.S_ISLNK(posix.mode or 0))
            count(item.size)
        if not stat.S_ISLNK(posix.mode or 0):
            os.chmod(draft, stat.S_IMODE(usable_mode(posix.mode)) if posix.mode else 0o666 & ~umask)
        mtime = item.modified * 10**9 if posix.mtime_ns is None else posix.mtime_ns
        os.utime(draft, ns=(mtime, mtime), follow_symlinks=False)
    return stored(reply.headers)


def _write(draft: str, body: bytes, symlink: bool) -> None:
    if not symlink:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)  # `open` makes three more system calls
        try:
            write_all(descriptor, body)
        finally:
            os.close(descriptor)
    elif b"\0" in body:
        raise OSError("it is marked as a symlink but holds no path")
    else:
        os.symlink(body, draft)
