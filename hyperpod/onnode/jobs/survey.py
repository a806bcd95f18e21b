"""What a submission is planned against. The laptop keeps a copy, and learns from its digest when that is stale."""

from __future__ import annotations

import json
import zlib
from contextlib import suppress
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.onnode.folders import SHARED, can_create, secrets_folder, shared_home
from hyperpod.onnode.jobs import secrets
from hyperpod.portable.resources import read_resources
from hyperpod.portable.slurm import Slurm
from hyperpod.portable.slurm_formats import parse_nodes, parse_partitions


def survey() -> dict[str, Any]:
    instances = []
    with suppress(OSError, HyperPodError):
        instances = read_resources().instances
    output = Slurm().listing()
    partitions = parse_partitions(output)
    # Busy or idle makes no difference to a plan, and would make every copy stale.
    nodes = [node._replace(state="idle", reason="", marks="") if node.usable else node for node in parse_nodes(output)]
    results = SHARED / "results" if can_create(SHARED / "results") else shared_home() / "results"
    facts = {
        "nodes": nodes,
        "partitions": {name.rstrip("*"): partitions[name] for name in sorted(partitions)},
        "default_partition": next((name[:-1] for name in partitions if name.endswith("*")), None),
        "instance_types": {instance.hostname: instance.type for instance in instances},
        "home": str(shared_home()),
        "results": str(results),
        "shared": str(SHARED if SHARED.is_dir() else shared_home()),
        "secrets_folder": str(secrets_folder().resolve()),
        "secrets": secrets.names(),
    }
    return {**facts, "digest": zlib.crc32(json.dumps(facts).encode())}
