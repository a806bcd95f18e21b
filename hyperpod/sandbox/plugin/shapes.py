"""How a Terraform type looks to Pulumi: the provider's schema joined to the pulumi_aws SDK's annotations."""

import hashlib
import importlib
import json
import os
import pickle
import re
import threading
import typing
from collections.abc import Callable, Container, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from pulumi import _types as sdk_types

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.plugin.terraform import Terraform
from hyperpod.sandbox.tools import TOOLS

PROVIDER = "pulumi:providers:aws"
RENAMED = {"aws:s3/bucketObjectv2:BucketObjectv2": "aws_s3_object"}
BLOCK_KINDS = {2: "list", 3: "set"}  # Terraform's nesting modes; the others hold one object


class Field(NamedTuple):
    kind: str  # string, number, bool, map, list, set or object
    pulumi_name: str | None = None  # None where Pulumi hides the field
    children: "dict[str, Field] | None" = None
    block: bool = False
    single: bool = False  # a list of at most one in Terraform, a plain value in Pulumi
    settable: bool = True
    computed: bool = False
    sensitive: bool = False

    @property
    def many(self) -> bool:
        return self.kind in ("list", "set")


Shape = dict[str, Field]


class Kind(NamedTuple):
    name: str  # Terraform's
    shape: Shape


def terraform_name(token: str, known: Container[str]) -> str:
    _, path, member = token.split(":")
    module = path.partition("/")[0]
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", member).lower().removeprefix("get_").removesuffix("_v2")
    prefixes = [f"aws_{module}_", "aws_db_" if module == "rds" else "aws_"]
    for candidate in (RENAMED.get(token, ""), *(prefix + name for prefix in prefixes)):
        if candidate in known:
            return candidate
    raise HyperPodError(f"the sandbox does not know {token}")


def _sdk_class(token: str) -> object:
    if token == PROVIDER:
        return importlib.import_module("pulumi_aws.provider").ProviderArgs
    _, path, member = token.split(":")
    module = importlib.import_module(f"pulumi_aws.{path.partition('/')[0]}".removesuffix(".index"))
    return getattr(module, f"G{member[1:]}Result" if member.startswith("get") else member)


def _annotations(sdk_class: object) -> dict[str, Any]:
    if not isinstance(sdk_class, type):
        return {}
    if sdk_types.is_output_type(sdk_class):
        return sdk_types.output_type_types(sdk_class)
    if sdk_types.is_input_type(sdk_class):
        return sdk_types.input_type_types(sdk_class)
    return sdk_types.resource_types(sdk_class)


def _typed(terraform_type: Any) -> tuple[str, Any]:
    """The kind of a type such as ["list", ["object", {...}]], and the object in it, if any."""
    if isinstance(terraform_type, str):
        return terraform_type, None
    kind, content = terraform_type[:2]
    return kind, content if kind == "object" else None if kind == "map" else _typed(content)[1]


def _fields(block: Any) -> Iterator[tuple[str, Field, Any]]:
    """Each member of a schema block or an object type, with what is nested in it."""
    if isinstance(block, dict):
        for name, terraform_type in block.items():
            kind, nested = _typed(terraform_type)
            yield name, Field(kind), nested
        return
    for a in block.attributes:
        kind, nested = _typed(json.loads(a.type))
        settable = (a.required or a.optional) and not a.deprecated and a.name not in ("id", "tags_all")
        yield a.name, Field(kind, settable=settable, computed=a.computed, sensitive=a.sensitive), nested
    for b in block.block_types:
        kind = BLOCK_KINDS.get(b.nesting, "object")
        yield b.type_name, Field(kind, block=True, settable=not b.block.deprecated), b.block


def _shape(block: Any, sdk_class: object) -> Shape:
    annotations, shape = _annotations(sdk_class), {}
    for name, field, nested in _fields(block):
        camel = re.sub(r"_(.)", lambda match: match[1].upper(), name)
        spellings = [camel, f"{camel}s", f"{camel}es", f"{camel[:-1]}ies"] if field.many else [camel]
        pulumi_name = next((spelling for spelling in spellings if spelling in annotations), None)
        annotation = annotations.get(pulumi_name or "")
        sequence = typing.get_origin(annotation) in (list, Sequence)
        element = sdk_types.unwrap_type(typing.get_args(annotation)[0]) if sequence else annotation
        shape[name] = field._replace(
            pulumi_name=pulumi_name,
            single=field.many and bool(pulumi_name) and not sequence,
            children=None if nested is None else _shape(nested, element),
        )
    return shape


class Catalog:
    """Kinds by Pulumi token. They are kept on disk, since the schema and the SDK take seconds to load."""

    def __init__(self) -> None:
        own_version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
        self._folder = TOOLS.folder / f"shapes-{version('pulumi_aws')}-{own_version}"
        self._folder.mkdir(exist_ok=True)
        self._known: dict[str, Kind] = {}
        self._schema: Any = None
        self._lock = threading.Lock()

    def kind(self, token: str, start_terraform: Callable[[], Terraform]) -> Kind:
        with self._lock:
            if token not in self._known:
                path = self._folder / re.sub(r"\W", "-", token)
                if not path.exists():
                    draft = path.with_suffix(f".{os.getpid()}")  # other sandboxes read this folder
                    draft.write_bytes(pickle.dumps(self._derive(token, start_terraform)))
                    draft.replace(path)
                self._known[token] = pickle.loads(path.read_bytes())
            return self._known[token]

    def _derive(self, token: str, start_terraform: Callable[[], Terraform]) -> Kind:
        if self._schema is None:
            terraform = start_terraform()
            self._schema = terraform.call("GetSchema")
            terraform.close()
        if token == PROVIDER:
            return Kind("aws", _shape(self._schema.provider.block, _sdk_class(token)))
        table = self._schema.data_source_schemas if ":get" in token else self._schema.resource_schemas
        name = terraform_name(token, table)
        return Kind(name, _shape(table[name].block, _sdk_class(token)))
