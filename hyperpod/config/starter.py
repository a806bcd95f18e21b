"""The cluster file that `hp init` writes."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hyperpod.config.load import SCHEMA_FILE
from hyperpod.errors import UsageError

SCHEMA_COPY = ".cluster.schema.json"
DEFAULT_CONTROLLER = "ml.c5.xlarge"

_HEAD = """\
# yaml-language-server: $schema=./{schema}
# Check this file with `hp validate`, price it with `hp cost`, and create it with `hp up`.
name: {name}
region: {region}
{zone}groups:
  - name: controller-machine
    role: controller          # controller, login or worker
    type: {controller}
    disk_gb: 500
"""
_GROUP = """\
  - name: {name}
    role: {role}
    type: {type}
    {count:<25} # 0 is allowed; `hp scale` changes it
    disk_gb: 500
"""
_TAIL = """\
fsx:
  {size:<27} # 1200 or a multiple of 2400; it can only grow
  links:                      # mirrored to the cluster's data bucket, which outlives it
    - path: /dataset
    - path: /results
# limits:
#   usd_per_hour: 50          # refuse to create or scale above this
#   idle_minutes: 60          # pause the workers when nothing has run for this long
# users:
#   - name: ana
#     public_keys: [keys/ana.pub]
"""


class Nodes(NamedTuple):
    type: str
    number: int


def parse_nodes(text: str) -> Nodes:
    match = re.fullmatch(r"(?:ml\.)?([a-z][a-z0-9-]*\.[a-z0-9-]+)(?::([0-9]{1,6}))?", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not TYPE or TYPE:COUNT", "write it like ml.g6e.12xlarge:2")
    return Nodes(f"ml.{match[1]}", int(match[2] or 1))


def name_from_folder(folder: Path) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+", folder.resolve().name))[:63].rstrip("-") or "cluster"


def starter_file(
    name: str,
    region: str,
    workers: Sequence[Nodes],
    *,
    controller: Nodes,
    login: Nodes | None = None,
    zone: str | None = None,
    fsx_gib: int = 1200,
) -> str:
    if controller.number != 1:
        raise UsageError(f"a cluster has one controller, not {controller.number}", "give only its type")
    groups = [("login-group", "login", login)] if login else []
    groups += [(f"worker-group-{number}", "worker", nodes) for number, nodes in enumerate(workers, start=1)]
    zone_line = f"zone: {_text(zone)}\n" if zone else ""
    head = _HEAD.format(
        schema=SCHEMA_COPY, name=_text(name), region=_text(region), zone=zone_line, controller=controller.type
    )
    body = (
        _GROUP.format(name=n, role=role, type=nodes.type, count=f"count: {nodes.number}") for n, role, nodes in groups
    )
    return head + "".join(body) + _TAIL.format(size=f"size_gib: {fsx_gib}")


def copy_schema(folder: Path) -> None:
    """A copy, so that the comment at the top of the file works on every machine that checks the folder out."""
    (folder / SCHEMA_COPY).write_bytes(SCHEMA_FILE.read_bytes())


def _text(value: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", value) and value.lower() not in ("null", "true", "false")
    return value if plain else json.dumps(value)
