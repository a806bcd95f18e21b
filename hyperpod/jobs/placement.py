"""Where a job can run. Slurm queues much that could never start, so that is refused here, with the cause."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hyperpod.errors import HyperPodError, UsageError
from hyperpod.jobs.directives import Directives, count, gpus_per_node, mebibytes
from hyperpod.jobs.spec import JobSpec
from hyperpod.jobs.survey import Survey
from hyperpod.names import LOGIN_REASON
from hyperpod.portable import hostlist
from hyperpod.portable.batches import group_by
from hyperpod.portable.slurm import SlurmNode, format_duration, parse_duration
from hyperpod.wording import count_text


class NeverStarts(HyperPodError):
    """The cluster, as it is, cannot run this."""


class Placement(NamedTuple):
    directives: Directives
    nodes: int
    gpus: int  # on each node
    efa: bool  # on every node that it may get
    time_limit: int | None
    waits_for_repair: bool
    notes: list[str]


class _Request(NamedTuple):
    nodes: int
    gpus: int
    gpu_type: str
    gpu_option: str  # the script's own words, if the request for GPUs is the script's
    cpus: int
    memory: int
    time: int | None
    include: set[str]
    exclude: set[str]
    required: set[str]  # the script's --nodelist


def place(spec: JobSpec, asked: Directives, survey: Survey) -> Placement:
    try:
        request = _read_request(spec, asked, survey)
        partitions, nodes = _choose(asked.get("partition"), request, survey)
    except NeverStarts as error:
        if not (groups := ", ".join(f"{name} ({kind})" for name, kind in survey.empty_groups.items())):
            raise
        fix = f"run `hp resume` or `hp scale GROUP N`; or {error.fix}"
        raise NeverStarts(f"{error.message}; paused or scaled to zero: {groups}", fix) from None
    directives, notes = dict(asked), []
    if partitions != [survey.default_partition]:
        directives["partition"] = ",".join(partitions)
    directives |= _restrict(request, partitions, nodes, survey)
    if request.gpus and not request.gpu_option:
        directives |= _ask_for_gpus(request, asked, nodes)
        if not nodes[0].gpus:
            notes.append("Slurm does not track this cluster's GPUs, so the job takes whole GPU nodes")
    if short := sum(node.usable for node in nodes) < request.nodes:
        idle = next(node for node in nodes if not node.usable)
        notes.append(
            f"the job will wait for nodes that are out of service, such as {idle.name} ({idle.reason or idle.state})"
        )
    efa = all((facts := survey.facts(node)) and facts.efa_devices for node in nodes)
    limit = request.time or survey.partitions[partitions[0]].longest
    return Placement(directives, request.nodes, request.gpus, efa, limit, short, notes)


def _read_request(spec: JobSpec, asked: Directives, survey: Survey) -> _Request:
    if not _workers(survey):
        raise NeverStarts("the cluster has no workers", "see `hp nodes`")
    gpus, gpu_type, option = gpus_per_node(asked)
    if spec.gpus or spec.gpu_type:
        gpus, gpu_type = spec.gpus or 1, spec.gpu_type or ""
    if option and not any(node.gpus for node in survey.nodes):
        raise NeverStarts(
            f"the script asks for {option}, but Slurm has no GPUs configured (no GRES) on this cluster",
            f"pass --gpus {gpus}, which replaces that line and takes whole GPU nodes",
        )
    include = _known(spec.include_nodes, survey)
    exclude = _known([*spec.exclude_nodes, asked.get("exclude") or ""], survey)
    listed = asked.get("nodelist") or ""
    required = set() if include or "/" in listed else _known([listed], survey)  # with a slash it is a file
    if both := (include | required) & exclude:
        raise UsageError(f"{hostlist.compress(both)} is both included and excluded", "take it out of one list")
    cpus = count(asked, "cpus-per-task", 1) * count(asked, "ntasks-per-node", 1)
    return _Request(
        nodes=count(asked, "nodes", len(required)) or 1,
        gpus=gpus,
        gpu_type=gpu_type,
        gpu_option=option,
        cpus=max(cpus, count(asked, "mincpus")),
        memory=mebibytes(asked.get("mem") or "0"),
        time=parse_duration(asked.get("time") or ""),
        include=include,
        exclude=exclude,
        required=required,
    )


def _known(lists: Iterable[str], survey: Survey) -> set[str]:
    try:
        names = {name for text in lists for name in hostlist.expand(text)}
    except ValueError as error:
        raise UsageError(str(error)) from None
    if unknown := names - {node.name for node in survey.nodes}:
        raise NeverStarts(f"there is no node {_few(unknown)}", f"the nodes are {_few(n.name for n in survey.nodes)}")
    return names


def _workers(survey: Survey) -> list[SlurmNode]:
    """Slurm may list login nodes, kept drained, and for a while those of a group that was taken to zero."""

    emptied = {"", *survey.empty_groups.values()} if survey.empty_groups else set()

    def gone(node: SlurmNode) -> bool:
        return node.reason == LOGIN_REASON or survey.instance_type(node) in emptied

    return [node for node in survey.nodes if node.usable or not gone(node)]


def _choose(asked: str | None, request: _Request, survey: Survey) -> tuple[list[str], list[SlurmNode]]:
    names = asked.split(",") if asked else sorted(survey.partitions, key=lambda name: name != survey.default_partition)
    for name in names:
        if name not in survey.partitions:
            fix = f"pass --partition with one of {', '.join(survey.partitions)}"
            raise NeverStarts(f"there is no partition {name!r}", fix)
    workers, fitting, refusals = _workers(survey), {}, []
    for name in names:
        try:
            fitting[name] = _candidates(name, [n for n in workers if name in n.partitions], request, survey)
        except NeverStarts as refusal:
            refusals.append(refusal)
        else:
            if not asked and name == survey.default_partition and not _left_out(request, [name], fitting[name], survey):
                return [name], fitting[name]
    if not fitting:
        raise refusals[0]
    if asked:
        return list(fitting), list({node.name: node for nodes in fitting.values() for node in nodes}.values())
    # Slurm fails a job when a node on its --exclude leaves the cluster, so the shorter that list the better.
    best = min(fitting, key=lambda name: (-len(fitting[name]), len(_left_out(request, [name], fitting[name], survey))))
    return [best], fitting[best]


def _candidates(name: str, nodes: list[SlurmNode], request: _Request, survey: Survey) -> list[SlurmNode]:
    partition, where = survey.partitions[name], f"partition {name}"
    if partition.state != "up":
        raise NeverStarts(f"{where} is not up but {partition.state}", "choose another with --partition")
    if request.time and partition.longest and request.time > partition.longest:
        fix = "pass a shorter --time, with --resume N to go on from there"
        raise NeverStarts(f"{where} allows at most {format_duration(partition.longest)}", fix)
    if not nodes:
        raise NeverStarts(f"{where} has no nodes", "choose another with --partition")
    if outside := request.required - {node.name for node in nodes}:
        raise NeverStarts(f"{_few(outside)} is not in {where}", "choose other nodes with --include-nodes")
    if allowed := request.include or (request.required if len(request.required) >= request.nodes else None):
        nodes, where = [node for node in nodes if node.name in allowed], f"{where} among the included nodes"
    if request.exclude:
        nodes, where = [node for node in nodes if node.name not in request.exclude], f"{where} after the exclusions"
    if nodes and request.gpus:
        nodes = _with_gpus(nodes, where, request, survey)
    nodes = _with_enough(nodes, where, lambda node: node.cpus, request.cpus, "CPUs", "ask for fewer with --cpus")
    nodes = _with_enough(nodes, where, lambda n: n.memory_mib, request.memory, "MiB", "ask for less --memory")
    if len(nodes) < request.nodes:
        message = f"the job needs {count_text(request.nodes, 'node')}, but {where} has {len(nodes)} that fit"
        raise NeverStarts(message, "ask for fewer nodes, allow more, or add some with `hp scale`")
    return _of_one_type(nodes, request, survey)


def _with_gpus(nodes: list[SlurmNode], where: str, request: _Request, survey: Survey) -> list[SlurmNode]:
    tracked = any(node.gpus for node in nodes)

    def gpus(node: SlurmNode) -> int:
        facts = survey.facts(node)
        return node.gpus if tracked or request.gpu_option or not facts else facts.gpus

    def model(node: SlurmNode) -> str:
        facts = survey.facts(node)
        return (facts and facts.gpu_model) or node.gpu_type

    def words(text: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]+", text.lower()))

    if not tracked and not any(map(survey.facts, nodes)):
        message = f"Slurm has no GPUs configured in {where}, and its instance types are unknown"
        raise NeverStarts(message, "leave out --gpus, and pass --exclusive with a --partition that has GPUs")
    if request.gpu_type and (having := [node for node in nodes if gpus(node)]):
        if request.gpu_option:  # Slurm will match the script's type with the GRES's, letter for letter
            nodes = [node for node in having if node.gpu_type == request.gpu_type]
        else:
            nodes = [node for node in having if words(request.gpu_type) <= words(f"{model(node)} {node.gpu_type}")]
        if not nodes:
            models = sorted({model(node) for node in having} - {""})
            types = ", ".join(sorted({node.gpu_type for node in having} - {""})) or "no type"
            message = (
                f"{where} has no {request.gpu_type} GPUs: it has {', '.join(models) or 'GPUs of an unknown model'}"
            )
            if request.gpu_option:
                message = f"the script asks for {request.gpu_option}, but in {where} Slurm knows GPUs by {types}"
            choice = f"{models[0].replace(' ', '-')}:" if models else ""
            raise NeverStarts(message, f"pass --gpus {choice}{request.gpus}")
    return _with_enough(nodes, where, gpus, request.gpus, "GPUs", "GPUs count per node: spread them with --nodes")


def _with_enough(
    nodes: list[SlurmNode], where: str, has: Callable[[SlurmNode], int], wanted: int, unit: str, fix: str
) -> list[SlurmNode]:
    if nodes and (most := max(map(has, nodes))) < wanted:
        message = f"the job needs {wanted} {unit} on a node, but the most in {where} is {most}"
        raise NeverStarts(message, fix if most else "choose another --partition")
    return [node for node in nodes if has(node) >= wanted]


def _of_one_type(nodes: list[SlurmNode], request: _Request, survey: Survey) -> list[SlurmNode]:
    """NCCL across different GPUs or networks hangs or crawls."""
    if request.nodes == 1 or not request.gpus or request.gpu_option or request.required:
        return nodes
    by_type = group_by(nodes, survey.instance_type)
    largest = max(by_type.values(), key=len)
    return largest if len(largest) >= request.nodes and "" not in by_type else nodes


def _left_out(request: _Request, partitions: list[str], nodes: Sequence[SlurmNode], survey: Survey) -> set[str]:
    """The partitions' nodes that Slurm might choose although we would not."""
    if request.required:
        return request.exclude
    gpus = request.gpus if nodes[0].gpus else 0
    inside = (node for node in _workers(survey) if not set(partitions).isdisjoint(node.partitions))
    large = (n for n in inside if n.gpus >= gpus and n.cpus >= request.cpus and n.memory_mib >= request.memory)
    return {node.name for node in large} - {node.name for node in nodes}


def _restrict(request: _Request, partitions: list[str], nodes: list[SlurmNode], survey: Survey) -> Directives:
    """--nodelist means all of these nodes, so a longer allow-list has to be said as an --exclude of the others."""
    if request.include and len(nodes) == request.nodes:
        return {"nodelist": hostlist.compress(node.name for node in nodes), "nodes": str(request.nodes)}
    left_out = _left_out(request, partitions, nodes, survey)
    return {"exclude": hostlist.compress(left_out)} if left_out else {}


def _ask_for_gpus(request: _Request, asked: Directives, nodes: list[SlurmNode]) -> Directives:
    if not nodes[0].gpus:
        return {"exclusive": None}
    wanted: Directives = {"gres": ",".join(filter(None, (asked.get("gres"), f"gpu:{request.gpus}")))}
    if all(node.gpus == request.gpus for node in nodes):
        wanted["exclusive"] = asked.get("exclusive")
    elif not {"mincpus", "cpus-per-task", "cpus-per-gpu"} & set(asked):  # else Slurm gives one CPU to feed them all
        wanted["mincpus"] = str(max(min(node.cpus * request.gpus // node.gpus for node in nodes), 1))
    return wanted


def _few(names: Iterable[str]) -> str:
    text = hostlist.compress(names)
    return text if len(text) < 200 else f"{text[:200]}... (see `hp nodes`)"
