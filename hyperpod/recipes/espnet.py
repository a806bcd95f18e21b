"""The two files through which ESPnet's and Kaldi's recipes reach Slurm, written for one cluster."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.jobs.survey import Survey
from hyperpod.names import LOGIN_REASON
from hyperpod.recipes.fit import gpus_on

SLURM_CONF, CMD_SH = "conf/slurm.conf", "cmd.sh"
MARK = "# Made by `hp espnet`"
_BEGIN, _END = f"{MARK}: begin", f"{MARK}: end"
_COMMANDS = ("train_cmd", "cuda_cmd", "decode_cmd", "mkgraph_cmd")


class PartitionSize(NamedTuple):
    name: str
    fewest_gpus: int  # on any of its nodes
    most_gpus: int
    has_gres: bool
    has_memory: bool  # whether Slurm knows how much


class Stages(NamedTuple):
    cpu: PartitionSize
    single_gpu: PartitionSize | None
    multi_gpu: PartitionSize | None  # several GPUs or several nodes


def partitions(survey: Survey) -> list[PartitionSize]:
    found = []
    for name, partition in survey.partitions.items():
        nodes = [node for node in survey.nodes if name in node.partitions and node.reason != LOGIN_REASON]
        gpus = [gpus_on(node, survey) for node in nodes]
        if nodes and partition.state == "up":
            has_gres, has_memory = any(node.gpus for node in nodes), all(node.memory_mib > 1 for node in nodes)
            found.append(PartitionSize(name, min(gpus), max(gpus), has_gres, has_memory))
    return found


def choose_stages(
    survey: Survey, cpu: str | None = None, single_gpu: str | None = None, multi_gpu: str | None = None
) -> Stages:
    """By default small work goes to small nodes, and a named partition is preferred to the catch-all."""
    known = sorted(partitions(survey), key=lambda partition: partition.name == survey.default_partition)
    if not known:
        raise HyperPodError("the cluster has no workers", "see `hp nodes`; after a pause, run `hp resume`")
    with_gpus = [partition for partition in known if partition.fewest_gpus]
    with_gpus = with_gpus or [partition for partition in known if partition.has_gres]

    def named(name: str, choices: list[PartitionSize], kind: str) -> PartitionSize:
        if not (found := [partition for partition in choices if partition.name == name]):
            fix = f"choose from {', '.join(partition.name for partition in choices) or 'none: add GPU workers'}"
            raise HyperPodError(f"{name!r} is not a partition with {kind}", fix)
        return found[0]

    smallest = min(with_gpus, key=lambda partition: partition.most_gpus, default=None)
    largest = max(with_gpus, key=lambda partition: partition.fewest_gpus, default=None)
    return Stages(
        named(cpu, known, "nodes") if cpu else min(known, key=lambda partition: partition.most_gpus),
        named(single_gpu, with_gpus, "GPUs") if single_gpu else smallest,
        named(multi_gpu, with_gpus, "GPUs") if multi_gpu else largest,
    )


def slurm_conf(stages: Stages) -> str:
    """slurm.pl joins the flags of its options in a random order, so no two options may set the same flag."""
    knows_memory = all(partition.has_memory for partition in stages if partition)
    lines = [
        f"{MARK}. Run it again when the cluster's partitions change.",
        "command sbatch --export=ALL",
        "option name=* --job-name=$0",
        "option time=* --time=$0",
        "option mem=0",
        "option mem=* --mem=$0" if knows_memory else "option mem=*",
        "option num_threads=* --cpus-per-task=$0",
        "default num_nodes=1",
        "option num_nodes=1 --nodes=1",
        "option num_nodes=* --nodes=$0 --ntasks-per-node=1",
        "default gpu=0",
        f"option gpu=0 --partition={stages.cpu.name}",
        *_gpu_lines(stages),
    ]
    return "\n".join(lines) + "\n"


def _gpu_lines(stages: Stages) -> Iterator[str]:
    """Without GPUs there are none, and slurm.pl then refuses a stage that asks for one."""
    for value, count, partition in (("1", "1", stages.single_gpu), ("*", "$0", stages.multi_gpu)):
        if partition:
            request = f"--gres=gpu:{count}" if partition.has_gres else "--exclusive"
            yield f"option gpu={value} --partition={partition.name} {request}"


def cmd_sh(existing: str) -> str:
    """The recipe's own file with our settings at its end, where they win."""
    own = re.sub(rf"(?ms)^{re.escape(_BEGIN)}$.*?^{re.escape(_END)}$\n?", "", existing).rstrip()
    settings = [_BEGIN, "cmd_backend=slurm", *(f'export {name}="slurm.pl"' for name in _COMMANDS), _END]
    return "\n".join([*([own, ""] if own else []), *settings, ""])


def changed_files(existing: dict[str, str], stages: Stages) -> dict[str, str]:
    """What to write, in order. A slurm.conf that is not ours is kept beside it."""
    wanted = {SLURM_CONF: slurm_conf(stages), CMD_SH: cmd_sh(existing[CMD_SH])}
    changed = {name: text for name, text in wanted.items() if text != existing[name]}
    if SLURM_CONF not in changed or not existing[SLURM_CONF]:
        return changed
    suffix = "old" if existing[SLURM_CONF].startswith(MARK) else "orig"
    return {f"{SLURM_CONF}.{suffix}": existing[SLURM_CONF]} | changed
