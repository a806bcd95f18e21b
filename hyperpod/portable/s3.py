"""S3's addresses, keys and listings. As a path, a folder's key ends in a slash."""

from __future__ import annotations

import calendar
import html
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_plus

from hyperpod.errors import HyperPodError, UsageError

SCHEME = "s3://"


class S3Url(NamedTuple):
    bucket: str
    key: str

    @classmethod
    def of(cls, text: str) -> S3Url:
        """For a URL that is known to be one; `parse` checks what a person typed."""
        bucket, _, key = text[len(SCHEME) :].partition("/")
        return cls(bucket, key)

    @classmethod
    def parse(cls, text: str) -> S3Url:
        """As in the AWS CLI, the key is taken as typed: `%`, `?` and `#` mean nothing special."""
        url = cls.of(text)
        if not text.startswith(SCHEME) or not re.fullmatch(r"[A-Za-z0-9._-]{3,255}", url.bucket):
            raise UsageError(f"{text!r} is not an S3 URL", "write it as s3://bucket/prefix")
        return url

    def plus(self, path: str) -> S3Url:
        return S3Url(self.bucket, self.key + path)

    def as_folder(self) -> S3Url:
        return self.plus("/") if self.key and not self.key.endswith("/") else self

    def split(self) -> tuple[S3Url, str]:
        """The enclosing folder and the last name."""
        folder, slash, name = re.sub(r"/\Z", "", self.key).rpartition("/")
        return S3Url(self.bucket, folder + slash), name

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}"


def parents(path: str) -> Iterator[str]:
    """From the nearest outwards: `a/b/c` has `a/b/` and `a/`."""
    end = len(path) - 1
    while (end := path.rfind("/", 0, end)) > 0:
        yield path[: end + 1]


def is_path(path: str) -> bool:
    """Whether a relative key names a place inside its folder, and in only one way."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint((path[:-1] if path.endswith("/") else path).split("/"))


def parent_of(path: str) -> str:
    """Empty at the top."""
    return path[: path.rfind("/", 0, -1) + 1]


def xml_fields(xml: str) -> dict[str, str]:
    """The text of each innermost element."""
    return {name: html.unescape(text) for name, text in re.findall(r"<(\w+)>([^<]*)</\1>", xml)}


class Object(NamedTuple):
    path: str  # the key without the listed folder
    size: int
    etag: str
    modified: int  # in seconds, by S3's clock


class Page(NamedTuple):
    objects: list[Object]
    folders: list[str]
    token: str  # empty on the last page


def parse_page(xml: str, skip: int) -> Page:
    """With URL-encoded keys the XML holds nothing that needs a parser, which would take five times as long."""
    keys = "\0".join(re.findall("<Key>([^<]*)", xml))
    paths = [key[skip:] for key in unquote_plus(keys).split("\0")] if keys else []
    sizes = list(map(int, re.findall("<Size>([^<]*)", xml)))
    etags = re.findall('<ETag>(?:&quot;|&#34;|")?([^&"<]*)', xml)
    times = list(map(_seconds, re.findall("<LastModified>(.{19})", xml)))
    if not len(paths) == len(sizes) == len(etags) == len(times):
        raise HyperPodError("S3 sent a listing in which some objects lack a size, an ETag or a time")
    folders = [unquote_plus(key)[skip:] for key in re.findall(r"<CommonPrefixes>\s*<Prefix>([^<]*)", xml)]
    token = re.search("<NextContinuationToken>([^<]*)", xml)
    objects = list(map(Object._make, zip(paths, sizes, etags, times)))
    return Page(objects, folders, html.unescape(token[1]) if token else "")


@lru_cache(4096)
def _seconds(iso: str) -> int:
    return calendar.timegm(tuple(map(int, re.split("[-T:]", iso))))


def is_usable(folder: str, known: dict[str, bool], check: Callable[[str], bool]) -> bool:
    """Whether `check` passes for a folder and all above it. `known` remembers, parents first."""
    if folder not in known:
        for path in reversed((folder, *parents(folder))):
            if path not in known:
                known[path] = known[parent_of(path)] and check(path)
    return known[folder]
