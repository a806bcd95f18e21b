"""Addresses in S3."""

import re
from typing import NamedTuple

from hyperpod.errors import UsageError

SCHEME = "s3://"


class S3Url(NamedTuple):
    bucket: str
    key: str

    @classmethod
    def of(cls, text: str) -> "S3Url":
        """For a URL that is known to be one; `parse` checks what a person typed."""
        bucket, _, key = text.removeprefix(SCHEME).partition("/")
        return cls(bucket, key)

    @classmethod
    def parse(cls, text: str) -> "S3Url":
        """As in the AWS CLI, the key is taken as typed: `%`, `?` and `#` mean nothing special."""
        url = cls.of(text)
        if not text.startswith(SCHEME) or not re.fullmatch(r"[A-Za-z0-9._-]{3,255}", url.bucket):
            raise UsageError(f"{text!r} is not an S3 URL", "write it as s3://bucket/prefix")
        return url

    def plus(self, path: str) -> "S3Url":
        return S3Url(self.bucket, self.key + path)

    def as_folder(self) -> "S3Url":
        return self.plus("/") if self.key and not self.key.endswith("/") else self

    def split(self) -> "tuple[S3Url, str]":
        """The enclosing folder and the last name."""
        folder, slash, name = self.key.removesuffix("/").rpartition("/")
        return S3Url(self.bucket, folder + slash), name

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}"
