"""Addresses in S3, and keys as paths: a folder's ends in a slash."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from hyperpod.errors import UsageError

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
