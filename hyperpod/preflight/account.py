"""What the account holds that bears on one cluster file. Checks run side by side, and each question is asked once."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import Any, TypeVar

from hyperpod.aws.cluster import Description, find_cluster
from hyperpod.aws.session import Aws, error_code
from hyperpod.config.model import Cluster
from hyperpod.cost.estimate import node_count

T = TypeVar("T")
Record = dict[str, Any]


def _once(ask: Callable[["Account"], T]) -> Callable[["Account"], T]:
    @wraps(ask)
    def answer(account: "Account") -> T:
        with account.lock:
            first = ask not in account.answers
            future: Future[T] = account.answers.setdefault(ask, Future())
        if first:
            try:
                future.set_result(ask(account))
            except Exception as error:
                future.set_exception(error)
        return future.result()

    return answer


class Account:
    def __init__(self, aws: Aws, cluster: Cluster, zone: str | None = None) -> None:
        self.aws, self.cluster, self.given_zone = aws, cluster, zone
        self.answers: dict[object, Future[Any]] = {}
        self.lock = threading.Lock()

    def find(self, service: str, operation: str, **request: Any) -> Record | None:
        """The reply, or None if what it names does not exist."""
        try:
            return dict(getattr(self.aws.client(service), operation)(**request))
        except Exception as error:
            if any(word in error_code(error) for word in ("NotFound", "NoSuch", "Malformed", "404")):
                return None
            raise

    def find_subnet(self, subnet_id: str) -> Record | None:
        reply = self.find("ec2", "describe_subnets", SubnetIds=[subnet_id])
        return reply["Subnets"][0] if reply else None

    @_once
    def subnet(self) -> Record | None:
        return self.find_subnet(self.cluster.network.subnet) if self.cluster.network.subnet else None

    @_once
    def file_system(self) -> Record | None:
        reply = self.cluster.fsx.id and self.find("fsx", "describe_file_systems", FileSystemIds=[self.cluster.fsx.id])
        return reply["FileSystems"][0] if reply else None

    @_once
    def plans(self) -> dict[str, Record | None]:
        names = {arn: arn.rpartition("/")[2] for group in self.cluster.groups if (arn := group.training_plan)}
        return {arn: self.find("sagemaker", "describe_training_plan", TrainingPlanName=n) for arn, n in names.items()}

    @_once
    def running(self) -> Description | None:
        """The cluster that `up` would update. One that has failed, or is going, would be made anew."""
        found = find_cluster(self.aws, self.cluster.name)
        return found if found and found["ClusterStatus"] not in ("Failed", "Deleting") else None

    def added_nodes(self) -> dict[str, int]:
        """By group, for those that grow. What already runs is never held against a cluster."""
        running = self.running() or {}
        have = {g["InstanceGroupName"]: node_count(running, g) for g in running.get("InstanceGroups", ())}
        return {g.name: added for g in self.cluster.groups if (added := g.count - have.get(g.name, 0)) > 0}
