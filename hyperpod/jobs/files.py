"""Job, sweep and pipeline files. A job file's keys are also the flags of `hp job submit`."""

import itertools
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError, UsageError
from hyperpod.jobs.checks import MOST_CONFIGURATIONS
from hyperpod.jobs.render import launchers
from hyperpod.jobs.spec import Container, JobSpec, Pipeline, Script, Sweep
from hyperpod.portable.batches import as_list
from hyperpod.yamlfile.text import read_text

Keys = Mapping[str, Any]
ReadRemote = Callable[[str], str] | None
_LISTS = ("include_nodes", "exclude_nodes", "sbatch", "secrets", "mounts")
_KINDS = {"gpus": str, "script": Path, "workdir": Path}  # a Python program may pass 4, or a path as text
_WHOLE_PIPELINE = ("name", "tag", "workdir", "notify")


def job_schema() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("job.schema.json").read_bytes()))


def sweep_schema() -> dict[str, Any]:
    schema = job_schema()
    values = {"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1, "uniqueItems": True}
    one = {"type": "object", "additionalProperties": {"type": "string"}, "minProperties": 1}
    schema["properties"] |= {
        "grid": {"type": "object", "additionalProperties": values, "minProperties": 1},
        "list": {"type": "array", "items": one, "minItems": 1},
        "parallel": {"type": "integer", "minimum": 1},
    }
    return schema


def pipeline_schema() -> dict[str, Any]:
    schema = job_schema()
    keys = schema["properties"]
    own = {key: value for key, value in keys.items() if key not in _WHOLE_PIPELINE}
    name = {"type": "string", "pattern": r"^[A-Za-z0-9_][A-Za-z0-9_-]*$", "x-fix": "use one word, such as train"}
    stage = {"type": "object", "additionalProperties": False, "required": ["name"], "properties": own | {"name": name}}
    shared = {key: value for key, value in keys.items() if key not in ("command", "script", "args")}
    stages = {"type": "array", "items": stage, "minItems": 1, "maxItems": 200}
    return schema | {"required": ["stages"], "properties": shared | {"stages": stages}}


def _read(path: Path, schema: Keys) -> dict[str, Any]:
    """The file's keys, with its paths taken from its own folder."""
    from hyperpod.yamlfile.document import read_checked

    data = {"name": path.stem} | read_checked(path, schema).data
    for keys in (data, *data.get("stages", ())):
        keys |= {key: path.parent / Path(keys[key]).expanduser() for key in ("script", "workdir") if key in keys}
    return dict(data)


def merged(base: Keys, over: Keys | None) -> dict[str, Any]:
    """Variables and secrets add up; any other key is replaced."""
    over = over or {}
    added = {"env": {**base.get("env", {}), **over.get("env", {})}}
    secrets = dict.fromkeys([*as_list(base.get("secrets", ())), *as_list(over.get("secrets", ()))])
    return {**base, **over, **added, "secrets": list(secrets)}


def build_spec(keys: Keys, read_remote: ReadRemote = None) -> JobSpec:
    given: dict[str, Any] = {key: tuple(as_list(value)) if key in _LISTS else value for key, value in keys.items()}
    given |= {key: kind(given[key]) for key, kind in _KINDS.items() if given.get(key) is not None}
    if "command" in given and ("script" in given or "args" in given):
        raise UsageError("a job has a command, or a script with args, but not both")
    if "script" in given:
        given["script"] = _script(given["script"], given.get("workdir"), read_remote)
        given["command"] = given.get("args", ())
    elif "workdir" in given and _hides_a_launcher(given.get("command", ()), given["workdir"]):
        given.setdefault("launch", "once")
    if "gpus" in given:
        if not (match := re.fullmatch(r"(?:([A-Za-z][\w -]*):)?([0-9]{1,4})", given["gpus"])):
            raise UsageError(f"{given['gpus']!r} is not a number of GPUs", "write 4 or L40S:4, counting for each node")
        given |= {"gpus": int(match[2]), "gpu_type": match[1] if int(match[2]) else None}
    if "image" in given:
        given["container"] = Container(
            given["image"], given.get("mounts", ()), given.get("container_name"), given.get("root", False)
        )
    elif stray := [key for key in ("mounts", "container_name", "root") if given.get(key)]:
        raise UsageError(f"{stray[0]} is for a container, and there is no image", "pass --image as well")
    return JobSpec(**{field.name: given[field.name] for field in fields(JobSpec) if field.name in given})


def _hides_a_launcher(command: str | list[str], workdir: Path) -> bool:
    """As in `bash train.sh`, where train.sh calls srun: started on each node, it would train once for each."""
    words = command.split() if isinstance(command, str) else command
    paths = (workdir / word for word in words if re.fullmatch(r"[\w./-]{1,200}\.(sh|bash|sbatch|slurm)", word))
    return any(launchers(JobSpec(path.read_text(errors="replace") or " ")) for path in paths if path.is_file())


def _script(path: Path, workdir: Path | None, read_remote: ReadRemote) -> Script:
    if path.is_absolute() and read_remote and not path.exists():
        return Script(path.name, read_remote(str(path)))
    if not path.is_file():
        raise HyperPodError(f"there is no script {path}", "to run a command, put `--` before it")
    inside = workdir and path.resolve().is_relative_to(workdir.resolve())
    name = path.resolve().relative_to(workdir.resolve()).as_posix() if workdir and inside else path.name
    return Script(name, read_text(path), bool(inside))


def load_job(path: str | Path, overrides: Keys | None = None, read_remote: ReadRemote = None) -> JobSpec:
    return build_spec(merged(_read(Path(path), job_schema()), overrides), read_remote)


def grid(**axes: Any) -> list[dict[str, str]]:
    """Every combination: grid(lr=["1e-3", "1e-4"], seed=range(3))"""
    choices = [as_list(values) for values in axes.values()]
    if (size := math.prod(map(len, choices))) > MOST_CONFIGURATIONS:
        raise UsageError(f"the grid has {size:,} configurations, and a sweep takes {MOST_CONFIGURATIONS:,}")
    return [dict(zip(axes, map(str, values), strict=True)) for values in itertools.product(*choices)]


def load_sweep(path: str | Path, overrides: Keys | None = None, read_remote: ReadRemote = None) -> Sweep:
    """With both `list` and `grid`, each entry of the list runs with the whole grid."""
    keys = merged(_read(Path(path), sweep_schema()), overrides)
    if not (keys.get("grid") or keys.get("list")):
        raise UsageError(f"{path} has no configurations", "add a `grid:` or a `list:`")
    entries, points = keys.get("list", [{}]), grid(**keys.get("grid", {}))
    if twice := {key for entry in entries for key in entry} & set(points[0]):
        raise UsageError(f"{path} has {min(twice)} in both its list and its grid", "keep it in one")
    combined = (entry | point for entry in entries for point in points)
    sweep = Sweep(build_spec(keys, read_remote), list(itertools.islice(combined, MOST_CONFIGURATIONS + 1)))
    return replace(sweep, parallel=keys.get("parallel", sweep.parallel))


def load_pipeline(path: str | Path, overrides: Keys | None = None, read_remote: ReadRemote = None) -> Pipeline:
    """A job's keys at the top of the file are defaults for every stage."""
    keys = merged(_read(Path(path), pipeline_schema()), overrides)
    defaults = {key: value for key, value in keys.items() if key not in ("tag", "notify")}
    stages = []
    for stage in keys["stages"]:
        if "command" not in stage and "script" not in stage:
            raise UsageError(f"{path}: stage {stage['name']} has nothing to run", "add a `command:` or a `script:`")
        stages.append(replace(build_spec(merged(defaults, stage), read_remote), workdir=None))
    return Pipeline(keys["name"], stages, keys.get("tag"), keys.get("workdir"), keys.get("notify"))
