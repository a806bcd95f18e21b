"""Reading S3's replies."""

from __future__ import annotations

import calendar
import html
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_plus

from hyperpod.errors import HyperPodError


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
