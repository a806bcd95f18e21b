"""The short file that describes one run of a recipe."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hyperpod.errors import Finding, refuse_errors
from hyperpod.jobs.files import build_spec
from hyperpod.jobs.plan import full_name, slug
from hyperpod.jobs.spec import JobSpec
from hyperpod.recipes.launchers import DEVICES, NODES, SHARD_DEGREE, launcher_for
from hyperpod.yamlfile.document import read_checked

_SCHEMA = Path(__file__).with_name("recipe.schema.json")
_JOB_KEYS = ("name", "tag", "partition", "time", "include_nodes", "exclude_nodes", "secrets", "resume", "notify")
_SECRET = re.compile(r"(?i)(hf_access_token|git\.token|env_vars\.\w*(token|secret|password|api_key))$")
_OURS = re.compile(
    r"recipes|recipes\.run\.results_dir|base_results_dir|instance_type|cluster|cluster_type|dry_run"
    r"|cluster\.(slurm_create_submission_file_only|container_mounts.*|srun_args.*|nodes|gres)"
)


@dataclass(frozen=True)
class RecipeRun:
    recipe: str
    train: str
    validation: str | None = None
    model: str | None = None
    nodes: int | None = None
    devices: int | None = None
    shard_degree: int | None = None
    batch_size: int | None = None
    image: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    job: JobSpec = field(default_factory=JobSpec)  # its name, place, time limit, notice and the like

    @property
    def name(self) -> str:
        """For its folders."""
        return slug(full_name(self.job.tag, self.job.name or self.recipe.rpartition("/")[2]))


def load_run(path: Path, flags: Mapping[str, Any] | None = None) -> RecipeRun:
    """`flags` override the file's keys."""
    schema = json.loads(_SCHEMA.read_bytes())
    document = read_checked(path, schema)
    keys = {"name": path.stem[:60], **document.data, **(flags or {})}
    keys["recipe"] = keys["recipe"].removesuffix(".yaml")
    keys["overrides"] = dict(_flattened(keys.get("overrides", {})))
    refuse_errors(map(document.locate, check_overrides(keys["recipe"], keys["overrides"])))
    job = build_spec({name: keys.pop(name) for name in _JOB_KEYS if name in keys})
    return RecipeRun(**keys, job=job)


def _flattened(overrides: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Keys may be nested as in the recipe itself. The checks must see every one."""
    for key, value in overrides.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def check_overrides(recipe: str, overrides: Mapping[str, Any]) -> Iterator[Finding]:
    """What we check or decide must not be changed behind our back, and the launcher writes every value to disk."""
    own_keys = {theirs: ours for ours, theirs in launcher_for(recipe).keys.items() if ours != "output"}
    own_keys |= {NODES: "nodes", DEVICES: "devices", SHARD_DEGREE: "shard_degree", "container": "image"}
    own_keys |= {"recipes.run.name": "name", "cluster.partition": "partition", "cluster.nodelist": "include_nodes"}
    for written, value in overrides.items():
        key, where = written.lstrip("+~"), f"overrides.{written}"
        if _SECRET.search(key) or re.search(r"\bhf_[A-Za-z0-9]{30,}", str(value)):
            fix = "remove it; store it with `hp secret set NAME`, and list any NAME but HF_TOKEN under `secrets`"
            yield Finding.error(f"the launcher would write {key} to files that everyone can read", fix, where)
        elif key in own_keys:
            yield Finding.error(f"{key} has a key of its own", f"write `{own_keys[key]}:` at the top level", where)
        elif _OURS.fullmatch(key) or key == launcher_for(recipe).keys["output"]:
            yield Finding.error(f"{key} is set from the cluster, and cannot be overridden", "remove it", where)
