"""One command on many nodes. It goes through the controller, because SSM grants three sessions a second."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

from hyperpod.access.connection import Connection, shell_line, with_hostnames
from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node
from hyperpod.access.runtime import Runtime
from hyperpod.access.ssm import not_connected
from hyperpod.access.tunnel import learned_host_keys
from hyperpod.aws.session import explain_or_raise
from hyperpod.onnode import relay
from hyperpod.portable.batches import group_by
from hyperpod.target import Target

_DIRECT_AT_ONCE = 3
# With no terminal there is no hang-up signal, so this watches for sshd to leave while the command still runs.
_END_WITH_LOGIN = "(while kill -0 $$; do kill -0 $PPID || kill 0; sleep 1; done) </dev/null >/dev/null 2>&1 & "

OnOutput = Callable[[Node, str, bytes], None]  # the node, "out" or "err", and whole lines where possible


class NodeResult(NamedTuple):
    node: Node
    status: int | None  # None if the node could not be reached or the time ran out; stderr then says which
    stdout: bytes = b""
    stderr: bytes = b""

    @property
    def complaint(self) -> str:
        return self.stderr.decode(errors="replace").strip().rpartition("\n")[2]

    def as_json(self) -> dict[str, object]:
        return {
            "node": self.node.label,
            "instance_id": self.node.instance_id,
            "hostname": self.node.hostname,
            "status": self.status,
            "stdout": self.stdout.decode(errors="replace"),
            "stderr": self.stderr.decode(errors="replace"),
        }


def run_on_nodes(
    target: Target,
    argv: Sequence[str],
    *,
    nodes: Sequence[Node],
    stdin: bytes = b"",
    timeout: float | None = None,
    on_output: OnOutput | None = None,
    interruptible: bool = False,
) -> list[NodeResult]:
    """An outcome per node, in order. With `on_output`, output goes there as it comes and is not kept.

    A node that the controller may not log in to, as where homes are not shared, gets an SSM session of its own.
    A command outlives a lost connection or a time-out, as with ssh, unless it is `interruptible`.
    """
    if not all(node.hostname for node in nodes if node.running):
        listed = {node.instance_id: node for node in with_hostnames(target, look_up(target)).nodes}
        nodes = [listed.get(node.instance_id, node) for node in nodes]
    by_id = {node.instance_id: node for node in nodes}
    line = (_END_WITH_LOGIN if interruptible else "") + shell_line(argv)
    output: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
    endings: dict[str, int | str] = {}

    def record(instance: str, kind: str, value: Any) -> None:
        if kind not in ("out", "err"):
            endings[instance] = value
        elif on_output:
            on_output(by_id[instance], kind, value.encode("latin-1"))
        else:
            output[instance, kind] += value.encode("latin-1")

    direct = [node.instance_id for node in nodes if node.running and not node.hostname]
    for instance, kind, value in _relay(target, [node for node in nodes if node.hostname], line, stdin, timeout):
        if kind == "refused" and by_id[instance].running:
            direct.append(instance)
        else:
            record(instance, kind, value)
    with ThreadPoolExecutor(_DIRECT_AT_ONCE) as pool:
        for event in chain.from_iterable(pool.map(lambda id: _run_directly(target, id, argv, stdin, timeout), direct)):
            record(*event)
    return [_result(n, endings.get(id, ""), output[id, "out"], output[id, "err"]) for id, n in by_id.items()]


def _result(node: Node, ending: int | str, stdout: bytearray, stderr: bytearray) -> NodeResult:
    if isinstance(ending, int):
        return NodeResult(node, ending, bytes(stdout), bytes(stderr))
    cause = ending if node.running else not_connected(node).message
    return NodeResult(node, None, bytes(stdout), bytes(stderr) + cause.encode())


def failure_summary(outcomes: Sequence[NodeResult]) -> str:
    """The nodes that failed, by cause; empty if none did."""
    failed = [outcome for outcome in outcomes if outcome.status != 0]
    causes = group_by(failed, lambda outcome: f"exit status {outcome.status}" if outcome.status else outcome.complaint)
    lines = [f"  {cause}: {', '.join(each.node.label for each in alike)}" for cause, alike in causes.items()]
    return "\n".join([f"failed on {len(failed)} of {len(outcomes)} nodes", *lines]) if failed else ""


def _run_directly(target: Target, id: str, argv: Sequence[str], stdin: bytes, timeout: float | None) -> list[Any]:
    try:
        done = Connection(target, id).run(argv, stdin=stdin, check=False, timeout=timeout)
    except Exception as error:  # AWS throttling one node's session must not cost the others' results
        return [(id, "lost", explain_or_raise(error).message)]
    stdout, stderr = done.stdout.decode("latin-1"), done.stderr.decode("latin-1")
    return [(id, "out", stdout), (id, "err", stderr), (id, "exit", done.returncode)]


def _relay(target: Target, nodes: Sequence[Node], line: str, stdin: bytes, timeout: float | None) -> Iterator[Any]:
    if not nodes:
        return
    controller = Connection(target, "controller")
    keys, here = learned_host_keys(controller.roster), controller.node.instance_id
    hosts = [relay.Host(n.instance_id, n.address, keys.get(n.instance_id, ""), n.instance_id == here) for n in nodes]
    yield from Runtime(controller).stream(relay.relay, hosts, line, stdin.decode("latin-1"), timeout)
