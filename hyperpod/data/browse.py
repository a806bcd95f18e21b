"""What S3 holds of a path: in its links and, after teardown, among the saved files."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple

from hyperpod.data.places import Layer, Origin
from hyperpod.errors import HyperPodError
from hyperpod.portable.s3url import S3Url
from hyperpod.portable.s3xml import Object
from hyperpod.s3.client import S3, S3Error
from hyperpod.s3.listing import find_object, list_all, list_level


class Found(NamedTuple):
    path: str  # relative to the origin; the origin's own folder is ""
    folder: S3Url  # where `item` was listed
    item: Object

    @property
    def is_folder(self) -> bool:
        return self.path[-1:] in ("", "/")


class Contents(NamedTuple):
    found: list[Found]  # sorted by path
    single: bool  # the origin is one file


def browse(s3: S3, origin: Origin, recursive: bool = True) -> Contents:
    """Where several layers have a path, the one written last wins."""
    found = _newest(_from_layers(origin, lambda layer: _folder(s3, layer, recursive)))
    if not found and (files := _newest(_from_layers(origin, lambda layer: _file(s3, layer)))):
        return Contents(files, True)
    return Contents(found, False)


def browse_existing(s3: S3, origin: Origin, recursive: bool = True) -> Contents:
    contents = browse(s3, origin, recursive)
    if contents.found or any(layer.link and origin.path == layer.link.path for layer in origin.layers):
        return contents
    if not origin.layers[0].url.key:  # an empty bucket
        return contents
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
