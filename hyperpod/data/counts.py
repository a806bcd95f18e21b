"""Uploaded, visible, loaded and exported are four different things. This tells them apart."""

import time
from collections.abc import Mapping, Sequence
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
        objects = objects_at(s3, layer)
        files = lustre.list_files(layer.root) if lustre else None
        statuses.append(LinkStatus(layer.root, layer.link, count_states(objects, files)))
    return statuses, lustre.space(statuses[0].link.path)[0] if lustre else None


def objects_at(s3: S3, layer: Layer) -> dict[str, Object]:
    """By their paths on the cluster."""
    found, single = browse(s3, Origin(layer.root, [Layer(layer.url)]))
    return {layer.root if single else f"{layer.root}/{one.path}": one.item for one in found if not one.is_folder}


def is_unexported(file: LustreFile, objects: Mapping[str, Object]) -> bool:
    """Unlike a save, this does not read files to be sure. One that was never loaded has nothing to export."""
    if (item := objects.get(file.path)) is None:
        return True
    return file.loaded and judge_file(file, item.size, item.modified, time.time()) in (InS3.NO, InS3.UNLIKELY)


def count_states(objects: Mapping[str, Object], files: Sequence[LustreFile] | None) -> FileCounts:
    uploaded = Tally(len(objects), sum(item.size for item in objects.values()))
    if files is None:
        return FileCounts(uploaded)
    unexported = [file for file in files if is_unexported(file, objects)]
    visible = [file for file in files if not is_unexported(file, objects) and objects[file.path].size == file.size]
    loaded = [file for file in visible if file.loaded]
    return FileCounts(uploaded, tally(visible), tally(loaded), tally(unexported))


def tally(files: Sequence[LustreFile]) -> Tally:
    return Tally(len(files), sum(file.size for file in files))
