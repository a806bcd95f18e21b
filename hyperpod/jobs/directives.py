"""sbatch's options: those of a script, and those that a JobSpec asks for, by their long names."""

import math
import re
import shlex

from hyperpod.errors import UsageError
from hyperpod.jobs.spec import JobSpec, Script
from hyperpod.portable.slurm import format_duration, parse_duration, parse_gpus

Directives = dict[str, str | None]

GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")
_LONG_NAMES = dict(
    pair.split("=")
    for pair in """a=array A=account b=begin B=extra-node-info c=cpus-per-task C=constraint d=dependency D=chdir e=error
    F=nodefile G=gpus H=hold i=input J=job-name k=no-kill L=licenses m=distribution M=clusters n=ntasks N=nodes o=output
    O=overcommit p=partition q=qos Q=quiet s=oversubscribe S=core-spec t=time v=verbose w=nodelist W=wait
    x=exclude""".split()  # noqa: SIM905
)
_ABOUT_SBATCH_ITSELF = ("parsable", "quiet", "verbose", "wait")
_MEBIBYTES = {"K": 1 / 1024, "M": 1, "": 1, "G": 1024, "T": 1024**2}


def of_script(script: Script) -> Directives:
    """As sbatch reads them: up to the first command."""
    found: Directives = {}
    for number, line in enumerate(script.text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            found |= _parse(line.removeprefix("#SBATCH"), f"{script.name}:{number}")
    return found


def _parse(line: str, where: str) -> Directives:
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"{where}: {str(error).lower()} in {line.strip()!r}") from None
    found: Directives = {}
    while words:
        first = words.pop(0)
        value: str | None
        if match := re.fullmatch(r"--([\w-]+)(?:=([^\x00-\x1f]*))?", first):
            name, value = match.groups()
        elif first[:1] == "-" and first[1:2] in _LONG_NAMES and first.isprintable():
            name, value = _LONG_NAMES[first[1]], first[2:] or None
        elif first in ("hetjob", "packjob"):
            raise UsageError(f"{where}: heterogeneous jobs are not supported", "submit it with `hp ssh -- sbatch FILE`")
        else:
            raise UsageError(f"{where}: {first!r} is not an sbatch option", "write options as --name=value")
        if value is None and words and not words[0].startswith("-") and words[0].isprintable():
            value = words.pop(0)
        if name in ("wrap", "test-only"):
            raise UsageError(f"{where}: --{name} cannot be used here", "remove it; --dry-run queues nothing")
        found[name] = value
    return {name: value for name, value in found.items() if name not in _ABOUT_SBATCH_ITSELF}


def of_spec(spec: JobSpec) -> Directives:
    """The script's options, overridden by `sbatch` and then by the spec's own fields. GPUs depend on the cluster."""
    found = of_script(spec.script) if spec.script else {}
    for option in spec.sbatch:
        found |= _parse(option, "--sbatch")
    replaced = ["mem-per-cpu", "mem-per-gpu"] if spec.memory else []
    if spec.gpus is not None or spec.gpu_type:
        others = [item for item in (found.pop("gres", None) or "").split(",") if item and not parse_gpus(item)[0]]
        found |= {"gres": ",".join(others)} if others else {}
        replaced += GPU_OPTIONS
    if spec.exclusive:
        found["exclusive"] = None
    own = {
        "nodes": spec.nodes,
        "mincpus": spec.cpus,
        "mem": spec.memory and f"{mebibytes(spec.memory)}M",
        "partition": spec.partition,
        "time": spec.time and format_duration(seconds(spec.time)),
    }
    kept = {name: value for name, value in found.items() if name not in replaced}
    return kept | {name: str(value) for name, value in own.items() if value}


def count(directives: Directives, name: str, default: int = 0) -> int:
    """The number that an option starts with, such as the 2 of --nodes=2-4."""
    match = re.match(r"[0-9]{1,9}", directives.get(name) or "")
    return int(match[0]) if match else default


def gpus_per_node(directives: Directives) -> tuple[int, str, str]:
    """The least number that a node must have, their type, and the option that asks for them."""
    for name in ("gres", *GPU_OPTIONS):
        value = directives.get(name) or ""
        number, gpu_type = parse_gpus(value if name == "gres" else f"gpu:{value}") if value else (0, "")
        if number and name == "gpus":  # for the whole job, which Slurm spreads over as many nodes as it takes
            number = math.ceil(number / max(count(directives, "nodes", number), 1))
        elif number and name == "gpus-per-task":
            number *= count(directives, "ntasks-per-node", 1)
        if number:
            return number, gpu_type, f"--{name}={value}"
    return 0, "", ""


def seconds(time: str) -> int:
    """A time limit, rounded up to whole minutes as Slurm will."""
    if time and (match := re.fullmatch(r"(?:(\d{1,6})d)?(?:(\d{1,6})h)?(?:(\d{1,6})m)?(?:(\d{1,9})s)?", time)):
        total = sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    elif re.fullmatch(r"\d+:\d+", time):
        first, second = time.split(":")
        raise UsageError(f"the time {time} could be hours or minutes", f"write {first}h{second}m or {first}m{second}s")
    else:
        total = parse_duration(time) or 0
    if not total:
        raise UsageError(f"{time!r} is not a time limit", "write it as 90m, 12h, 2d or 1-12:00:00")
    return math.ceil(total / 60) * 60


def mebibytes(memory: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(?:([KMGT])I?B?)?", memory.upper())):
        raise UsageError(f"{memory!r} is not an amount of memory", "write it as 500M or 64G")
    return math.ceil(float(match[1]) * _MEBIBYTES[match[2] or ""])


def as_words(directives: Directives) -> list[str]:
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in sorted(directives.items())]
