"""A cluster file's name and region, read quickly and whatever else is wrong in it."""

from pathlib import Path

from hyperpod.errors import FindingsError, HyperPodError
from hyperpod.yamlfile.document import Document, read_document
from hyperpod.yamlfile.text import refusal
from hyperpod.yamlfile.tree import Schema

_KEYS = ("name", "region")


def read_cluster_document(path: Path, schema: Schema) -> Document:
    if not path.exists():
        raise HyperPodError(f"there is no cluster file {path}", "write one with `hp init`, or name another with -f")
    document = read_document(path, schema)
    if isinstance(document.data, dict) and "InstanceGroups" in document.data:
        fix = f"convert it with `hp import {path}`, or check it with `hp validate {path}`"
        raise refusal("this is AWS's own format, not a cluster file", fix, path)
    return document


def read_identity(path: Path) -> tuple[str, str]:
    document = read_cluster_document(path, {"properties": {key: {"type": "string"} for key in _KEYS}})
    data = document.data if isinstance(document.data, dict) else {}
    for key in _KEYS:
        if not data.get(key) or not isinstance(data[key], str):
            raise refusal(f"the file gives no {key!r}", "`hp validate --offline` says more", document.where(key))
        if key in document.repeated:  # there is no telling which cluster is meant
            raise FindingsError(document.findings)
    return data["name"], data["region"]
