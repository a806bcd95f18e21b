"""From a path on the cluster to where its files are in S3, and what S3 holds there."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from hyperpod.aws.fsx import LiveLink
from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.names import LINKS_PREFIX, MOUNT, SAVED_PREFIX
from hyperpod.portable.s3 import SCHEME, Object, S3Url
from hyperpod.s3.client import S3, S3Error
from hyperpod.s3.listing import find_object, list_all, list_level
from hyperpod.storage import Storage, find_storage, own_bucket
from hyperpod.target import Target

NO_STORAGE = Storage([], None, None, False)


class Destination(NamedTuple):
    url: S3Url
    top: S3Url  # the link, or else the bucket
    storage: Storage = NO_STORAGE
    link: LiveLink | None = None

    def on_cluster(self, url: S3Url) -> str:
        return f"{self.link.path}/{url.key.removeprefix(self.top.key)}" if self.link else str(url)


class Layer(NamedTuple):
    """A place in S3 that holds some of what is at a path: all of it, or one folder of it."""

    url: S3Url
    folder: str = ""
    link: LiveLink | None = None
    root: str = ""  # where a node sees `url`, if there is a link


class Origin(NamedTuple):
    path: str
    layers: list[Layer]
    storage: Storage = NO_STORAGE


def aws_for(target: Target, place: str) -> Aws:
    """An s3:// URL needs no cluster file."""
    if place.startswith(SCHEME):
        return Aws(target.region_option, target.profile)
    return target.aws


def cluster_path(text: str) -> str:
    if not text.startswith("/"):
        raise UsageError(f"{text!r} is neither a path on the cluster nor an s3:// URL", f"begin it with {MOUNT}/")
    return "/" + posixpath.normpath(text).lstrip("/")


def link_of(links: Sequence[LiveLink], path: str) -> LiveLink | None:
    return next((link for link in links if f"{path}/".startswith(f"{link.path}/")), None)


def url_in(link: LiveLink, path: str) -> S3Url:
    return S3Url.parse(link.url).plus(path[len(link.path) + 1 :])


def layers_in(links: Sequence[LiveLink], path: str) -> list[Layer]:
    if link := link_of(links, path):
        return [Layer(url_in(link, path), "", link, path)]
    above = path.rstrip("/") + "/"
    below = [link for link in links if link.path.startswith(above)]
    return [Layer(S3Url.parse(link.url), link.path.removeprefix(above) + "/", link, link.path) for link in below]


def outside_links(path: str, links: Sequence[LiveLink], otherwise: str) -> HyperPodError:
    listed = "".join(f"\n  {link.path}  {link.url}" for link in links)
    known = f"The links are:{listed}" if links else "No link was found for this cluster."
    return HyperPodError(f"{path} is outside every link to S3. {known}", f"use a path under a link, or {otherwise}")


def find_destination(target: Target, text: str) -> Destination:
    if text.startswith(SCHEME):
        url = S3Url.parse(text)
        return Destination(url, S3Url(url.bucket, ""))
    path, storage = cluster_path(text), find_storage(target)
    link = link_of(storage.links, path)
    if not link:
        raise outside_links(path, storage.links, "an s3:// URL; `hp cp` copies to any path")
    url = url_in(link, path)
    if not link.imports:
        why = link.problem or "its policy does not import new and changed objects"
        raise HyperPodError(f"the link at {link.path} is not importing: {why}", f"mend it, or push to {url} anyway")
    return Destination(url.as_folder() if text.endswith("/") else url, S3Url.parse(link.url), storage, link)


def find_origin(target: Target, text: str) -> Origin:
    """Without a cluster, what teardown saved counts too. With one it would be out of date."""
    if text.startswith(SCHEME):
        return Origin(text, [Layer(S3Url.parse(text))])
    path, storage = cluster_path(text), find_storage(target)
    layers = layers_in(storage.links, path)
    if not storage.running:
        bucket = f"{SCHEME}{own_bucket(target)}"
        # The bucket also holds links that no cluster file names any longer.
        for prefix in (SAVED_PREFIX,) if link_of(storage.links, path) else (SAVED_PREFIX, LINKS_PREFIX):
            layers += layers_in([LiveLink(MOUNT, f"{bucket}/{prefix}/", False)], path)
    if not layers:
        raise outside_links(path, storage.links, "`hp cp`, which copies from any path on a running cluster")
    return Origin(path, layers, storage)


class Found(NamedTuple):
    path: str  # relative to the origin; the origin's own folder is ""
    folder: S3Url  # where `item` was listed
    item: Object

    @property
    def is_folder(self) -> bool:
        return self.path[-1:] in ("", "/")


def browse(s3: S3, origin: Origin, recursive: bool = True) -> tuple[list[Found], bool]:
    """What is there, by path, and whether it is one file. Where several layers have a path, the newest wins."""
    found = _newest(_from_layers(origin, lambda layer: _folder(s3, layer, recursive)))
    if not found and (files := _newest(_from_layers(origin, lambda layer: _file(s3, layer)))):
        return files, True
    return found, False


def browse_existing(s3: S3, origin: Origin, recursive: bool = True) -> tuple[list[Found], bool]:
    found, single = browse(s3, origin, recursive)
    is_link = any(layer.link and origin.path == layer.link.path for layer in origin.layers)
    if found or is_link or not origin.layers[0].url.key:  # a link or a bucket may be empty
        return found, single
    places = " or ".join(dict.fromkeys(str(layer.url) for layer in origin.layers))
    where = places if places == origin.path else f"{origin.path} (looked in {places})"
    raise HyperPodError(f"there is nothing at {where}", "look at the folder above with `hp data ls`")


def _from_layers(origin: Origin, read: Callable[[Layer], list[Found]]) -> Iterable[Found]:
    missing = []
    for layer in origin.layers:
        try:
            yield from read(layer)
        except S3Error as error:
            missing.append(error)
            # A cluster that we did not make has no bucket of ours.
            if error.code != "NoSuchBucket" or len(missing) == len(origin.layers):
                raise


def _newest(found: Iterable[Found]) -> list[Found]:
    by_path: dict[str, Found] = {}
    for entry in found:
        if (other := by_path.get(entry.path)) is None or other.item.modified <= entry.item.modified:
            by_path[entry.path] = entry
    return sorted(by_path.values(), key=attrgetter("path"))


def _folder(s3: S3, layer: Layer, recursive: bool) -> list[Found]:
    folder = layer.url.as_folder()
    if recursive:
        objects = list_all(s3, folder)
    elif layer.folder:
        return [Found(layer.folder.partition("/")[0] + "/", folder, Object("", 0, "", 0))]
    else:
        page = s3.result(list_level(folder))
        objects = page.objects + [Object(path, 0, "", 0) for path in page.folders]
    return [Found(layer.folder + item.path, folder, item) for item in objects]


def _file(s3: S3, layer: Layer) -> list[Found]:
    item = None if layer.folder else s3.result(find_object(layer.url))
    return [Found(item.path, layer.url.split()[0], item)] if item else []
