"""Listing a prefix in many ranges at once. One range after another would cost a round trip for each 1,000 keys."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from urllib.parse import quote

from hyperpod.portable.s3 import Object, Page, S3Url, parse_page
from hyperpod.s3.client import S3, Request, Steps, Task

PAGE = 1000
AT_ONCE = 48
_END = "\U0010ffff"


def list_page(folder: S3Url, name: str = "", **parameters: str) -> Steps[Page]:
    """One page of the keys in `folder` that begin with `name`."""
    fields = {"list_type": "2", "encoding_type": "url", "prefix": folder.key + name} | parameters
    query = "&".join(f"{key.replace('_', '-')}={quote(value, safe='')}" for key, value in fields.items() if value)
    reply = yield Request("ListObjectsV2", "GET", S3Url(folder.bucket, ""), f"?{query}")
    return parse_page(reply.body.decode(), len(folder.key))


def list_ranges(
    folder: S3Url, found: Callable[[list[Object]], None], name: str = "", expected: Sequence[str] = ()
) -> Iterator[Task]:
    """Tasks that hand each object to `found` once, in no order. `expected` paths, sorted, say where to split."""

    def between(after: str, until: str) -> Task:
        token = ""
        while True:
            start = "" if token or not after else folder.key + after
            page = yield from list_page(folder, name, start_after=start, continuation_token=token)
            past = bool(page.objects) and page.objects[-1].path >= until
            found([item for item in page.objects if item.path <= until] if past else page.objects)
            if past or not (token := page.token):
                return ()
            fitted = expected and until != _END  # then only a few keys are left over
            if not fitted and (cuts := guess_cuts([item.path for item in page.objects], until)):
                return ranges([page.objects[-1].path, *cuts, until])

    def ranges(cuts: Sequence[str]) -> Iterator[Task]:
        return (between(after, until) for after, until in pairwise(cuts))

    step = PAGE - 20  # room for a few keys that were not expected
    return ranges(["", *expected[step::step], _END])


def guess_cuts(paths: Sequence[str], until: str = _END) -> list[str]:
    """Where later pages may begin, if the names go on as in this one: `img_00999` suggests `img_01`, `img_02`..."""
    if len(paths) < 2:
        return []
    first, last = paths[0], paths[-1]
    shared = next((place for place, letter in enumerate(first) if letter != last[place]), len(first))
    alphabet = "0123456789abcdef" if last[shared - 1 : shared].isalpha() else "0123456789"
    places = [place for place in (shared - 1, shared - 2) if place >= 0 and last[place] in alphabet]
    return sorted(cut for place in places for c in alphabet if last < (cut := last[:place] + c) < until)


def list_all(s3: S3, folder: S3Url) -> list[Object]:
    objects: list[Object] = []
    s3.run(list_ranges(folder, objects.extend), AT_ONCE)
    objects.sort()
    return objects


def list_level(folder: S3Url) -> Steps[Page]:
    """What is directly in a folder."""
    objects, folders, token = [], [], ""
    while True:
        page = yield from list_page(folder, delimiter="/", continuation_token=token)
        objects += page.objects
        folders += page.folders
        if not (token := page.token):
            return Page(objects, folders, "")


def find_object(url: S3Url) -> Steps[Object | None]:
    """The object with exactly this key, which would sort before all that it is a prefix of."""
    folder, name = url.split()
    if not name or url.key.endswith("/"):
        return None
    page = yield from list_page(folder, name, max_keys="1")
    return next((item for item in page.objects if item.path == name), None)
