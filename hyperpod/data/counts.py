"""Uploaded, visible, loaded and exported are four different things. This tells them apart."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hyperpod.aws.fsx import LiveLink
from hyperpod.data.lustre import Lustre, Space
from hyperpod.data.places import Layer, Origin, browse, cluster_path, layers_in, outside_links
from hyperpod.portable.hsm import InS3, LustreFile, judge_file
from hyperpod.portable.s3 import Object
from hyperpod.s3.client import S3
from hyperpod.storage import find_storage
from hyperpod.target import Target


class Tally(NamedTuple):
    files: int
    bytes: int


class FileCounts(NamedTuple):
    """Of the files at one path. Without a running cluster only the first is known."""

    uploaded: Tally  # in S3
    visible: Tally | None = None  # in S3, and listed on the cluster as they are there
    loaded: Tally | None = None  # visible, and readable without waiting for S3
    unexported: Tally | None = None  # new or changed on the cluster


class LinkStatus(NamedTuple):
    path: str
    link: LiveLink
    counts: FileCounts


def data_status(target: Target, text: str | None = None) -> tuple[list[LinkStatus], Space | None]:
    storage, s3 = find_storage(target), S3(target.aws)
    path = cluster_path(text or "/")
    layers = layers_in(storage.links, path)
    if not layers:
        raise outside_links(path if text else "every path", storage.links, "add a link to the cluster file")
    lustre = Lustre(target) if storage.running else None
    statuses = []
    for layer in layers:
        assert layer.link
        root = layer_root(path, layer)
        objects = objects_at(s3, root, layer)
        files = lustre.list_files(root) if lustre else None
        statuses.append(LinkStatus(root, layer.link, count_states(objects, files)))
    return statuses, lustre.space(statuses[0].link.path)[0] if lustre else None


def layer_root(path: str, layer: Layer) -> str:
    return layer.link.path if layer.link and layer.folder else path


def objects_at(s3: S3, root: str, layer: Layer) -> dict[str, Object]:
    """By their paths on the cluster."""
    found, single = browse(s3, Origin(root, [Layer(layer.url)]))
    return {root if single else f"{root}/{entry.path}": entry.item for entry in found if not entry.is_folder}


def is_unexported(file: LustreFile, item: Object | None) -> bool:
    """Unlike a save, this does not read files to be sure. One that was never loaded has nothing to export."""
    if item is None:
        return True
    return file.loaded and judge_file(file, item.size, item.modified, time.time()) in (InS3.NO, InS3.UNLIKELY)


def unexported(objects: Mapping[str, Object], files: Iterable[LustreFile]) -> list[LustreFile]:
    return [file for file in files if is_unexported(file, objects.get(file.path))]


def count_states(objects: Mapping[str, Object], files: Sequence[LustreFile] | None) -> FileCounts:
    uploaded = Tally(len(objects), sum(item.size for item in objects.values()))
    if files is None:
        return FileCounts(uploaded)
    exported = (file for file in files if not is_unexported(file, objects.get(file.path)))
    visible = [file for file in exported if objects[file.path].size == file.size]
    loaded = [file for file in visible if file.loaded]
    return FileCounts(uploaded, tally(visible), tally(loaded), tally(unexported(objects, files)))


def tally(files: Sequence[LustreFile]) -> Tally:
    return Tally(len(files), sum(file.size for file in files))
