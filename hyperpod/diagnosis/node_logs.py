"""The set-up logs of the nodes that someone names, including nodes that are gone."""

from collections.abc import Iterator

from hyperpod.access.lookup import look_up
from hyperpod.access.roster import Node, NoSuchNode
from hyperpod.aws import logs
from hyperpod.aws.cluster import NoSuchCluster
from hyperpod.aws.logs import Stream
from hyperpod.diagnosis.failure import NO_LOGS
from hyperpod.errors import HyperPodError
from hyperpod.target import Target


class NodeLogs:
    """Lines come with the label of their node, which is empty when a single node was named."""

    def __init__(self, target: Target, selector: str | None) -> None:
        self._aws, self._selector = target.aws, selector
        self._roles: dict[str, str] = {}
        self._labels: dict[str, str] = {}
        self._node: Node | None = None
        self.cluster_is_gone = False
        try:
            roster = look_up(target)
        except NoSuchCluster:
            if not (log_group := logs.newest_log_group(target.aws, target.name)):
                raise
            self._log_group, self.cluster_is_gone = log_group, True
            return
        self._log_group, self._roles = logs.log_group_of(roster.name, roster.arn), roster.roles
        self._labels = {node.instance_id: node.label for node in roster.nodes}
        if selector and selector not in (*self._roles, *self._roles.values()):
            try:
                self._node = roster.one(selector)
            except NoSuchNode:
                if not selector.startswith("i-"):  # a node that failed is no longer listed, but its log remains
                    raise

    def read(self) -> Iterator[tuple[str, str]]:
        every = logs.list_streams(self._aws, self._log_group, self._roles)
        if not every:
            raise HyperPodError(NO_LOGS, "if the cluster has only just started, wait with `hp logs --follow`")
        streams = list(filter(self._is_wanted, every))
        if not streams:
            groups = ", ".join(dict.fromkeys(stream.group for stream in every))
            raise HyperPodError(f"there is no set-up log of {self._selector}", f"these groups have some: {groups}")
        for stream, lines in logs.read_streams(self._aws, streams):
            yield from ((self._label(stream), line) for line in lines)

    def follow(self) -> Iterator[tuple[str, str]]:
        prefix = f"{self._node.group}/{self._node.instance_id}" if self._node else ""
        for stream, line in logs.follow(self._aws, self._log_group, prefix):
            if self._is_wanted(stream):
                yield self._label(stream), line

    def _is_wanted(self, stream: Stream) -> bool:
        if self._node:
            return stream.instance_id == self._node.instance_id
        if self._selector in self._roles:
            return stream.group == self._selector
        return self._selector in (None, stream.instance_id, stream.group, self._roles.get(stream.group))

    def _label(self, stream: Stream) -> str:
        if self._node or self._selector == stream.instance_id:
            return ""
        return self._labels.get(stream.instance_id, f"{stream.group}/{stream.instance_id}")
