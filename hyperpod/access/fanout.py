"""One command on many nodes. It goes through the controller, because SSM grants three sessions a second."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from hyperpod.access.connection import Connection, shell_line, with_hostnames
from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node
from hyperpod.access.runtime import Runtime
from hyperpod.access.ssm import not_connected
from hyperpod.access.tunnel import learned_host_keys
from hyperpod.aws.session import explain_or_raise
from hyperpod.onnode import relay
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
    nodes: Sequence[Node] | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
    on_output: OnOutput | None = None,
    interruptible: bool = False,
) -> list[NodeResult]:
    """An outcome per node, in order. With `on_output`, output goes there as it comes and is not kept.

    A node that the controller may not log in to, as where homes are not shared, gets an SSM session of its own.
    A command outlives a lost connection or a time-out, as with ssh, unless it is `interruptible`.
    """
    if nodes is None or not all(node.hostname for node in nodes if node.running):
        listed = {node.instance_id: node for node in with_hostnames(target, look_up(target)).nodes}
        nodes = list(listed.values()) if nodes is None else [listed.get(node.instance_id, node) for node in nodes]
    results = _Results(nodes, on_output)
    line = (_END_WITH_LOGIN if interruptible else "") + shell_line(argv)
    direct = [node for node in nodes if node.running and not node.hostname]
    for instance, kind, value in _relay(
        Connection(target, "controller"), [n for n in nodes if n.hostname], line, stdin, timeout
    ):
        if kind == "refused" and results.nodes[instance].running:
            direct.append(results.nodes[instance])
        else:
            results.record(instance, kind, value)
    with ThreadPoolExecutor(_DIRECT_AT_ONCE) as pool:
        work = partial(_run_directly, argv=argv, stdin=stdin, timeout=timeout)
        for node, events in zip(
            direct, pool.map(work, (Connection(target, node.instance_id) for node in direct)), strict=True
        ):
            for kind, value in events:
                results.record(node.instance_id, kind, value)
    return [results.outcome(node) for node in nodes]


def failure_summary(outcomes: Sequence[NodeResult]) -> str:
    """The nodes that failed, by cause; empty if none did."""
    causes = defaultdict(list)
    for node, status, _, stderr in outcomes:
        if status != 0:
            cause = f"exit status {status}" if status else stderr.decode(errors="replace").rpartition("\n")[2]
            causes[cause].append(node.label)
    lines = [f"  {cause}: {', '.join(labels)}" for cause, labels in causes.items()]
    failed = sum(map(len, causes.values()))
    return "\n".join([f"failed on {failed} of {len(outcomes)} nodes", *lines]) if failed else ""


class _Results:
    def __init__(self, nodes: Sequence[Node], on_output: OnOutput | None) -> None:
        self.nodes = {node.instance_id: node for node in nodes}
        self._on_output = on_output
        self._output: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
        self._endings: dict[str, int | str] = {}

    def record(self, instance: str, kind: str, value: Any) -> None:
        if kind not in ("out", "err"):
            self._endings[instance] = value
        elif self._on_output:
            self._on_output(self.nodes[instance], kind, value.encode("latin-1"))
        else:
            self._output[instance, kind] += value.encode("latin-1")

    def outcome(self, node: Node) -> NodeResult:
        stdout, stderr = (bytes(self._output[node.instance_id, kind]) for kind in ("out", "err"))
        ending = self._endings.get(node.instance_id, "")
        if isinstance(ending, int):
            return NodeResult(node, ending, stdout, stderr)
        return NodeResult(
            node, None, stdout, stderr + (ending if node.running else not_connected(node).message).encode()
        )


def _run_directly(
    connection: Connection, argv: Sequence[str], stdin: bytes, timeout: float | None
) -> list[tuple[str, object]]:
    try:
        done = connection.run(argv, stdin=stdin, check=False, timeout=timeout)
    except Exception as error:  # AWS throttling one node's session must not cost the others' results
        return [("lost", explain_or_raise(error).message)]
    return [("out", done.stdout.decode("latin-1")), ("err", done.stderr.decode("latin-1")), ("exit", done.returncode)]


def _relay(
    controller: Connection, nodes: Sequence[Node], line: str, stdin: bytes, timeout: float | None
) -> Iterator[Any]:
    if not nodes:
        return
    keys, here = learned_host_keys(controller.roster), controller.node.instance_id
    hosts = [relay.Host(n.instance_id, n.address, keys.get(n.instance_id, ""), n.instance_id == here) for n in nodes]
    yield from Runtime(controller).stream(relay.relay, hosts, line, stdin.decode("latin-1"), timeout)
