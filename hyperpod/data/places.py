"""From a path on the cluster to where its files are in S3."""

import os
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.names import LINKS_PREFIX, MOUNT, SAVED_PREFIX
from hyperpod.portable.s3url import SCHEME, S3Url
from hyperpod.storage import LiveLink, Storage, find_storage, own_bucket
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


class Origin(NamedTuple):
    path: str
    layers: list[Layer]
    storage: Storage = NO_STORAGE


def aws_for(target: Target, place: str) -> Aws:
    """An s3:// URL needs no cluster file."""
    if place.startswith(SCHEME):
        return Aws(target.region_option or os.environ.get("AWS_REGION"), target.profile)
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
        return [Layer(url_in(link, path), "", link)]
    above = path.rstrip("/") + "/"
    below = [link for link in links if link.path.startswith(above)]
    return [Layer(S3Url.parse(link.url), link.path.removeprefix(above) + "/", link) for link in below]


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
