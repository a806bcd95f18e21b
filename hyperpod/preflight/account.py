"""What the account holds that bears on one cluster file."""

from functools import cached_property

from hyperpod.aws import shapes
from hyperpod.aws.cluster import LiveCluster, find_cluster
from hyperpod.aws.network import find_subnet
from hyperpod.aws.session import Aws, if_exists
from hyperpod.config.model import Cluster
from hyperpod.config.subnets import addresses_per_node
from hyperpod.errors import Finding


class Account:
    def __init__(self, aws: Aws, cluster: Cluster, zone: str | None = None) -> None:
        self.aws, self.cluster, self.given_zone = aws, cluster, zone

    @cached_property
    def subnet(self) -> shapes.ec2.SubnetTypeDef | None:
        return find_subnet(self.aws, self.cluster.network.subnet)

    def plan(self, arn: str) -> shapes.sagemaker.DescribeTrainingPlanResponseTypeDef | None:
        return if_exists(self.aws.client("sagemaker").describe_training_plan, TrainingPlanName=arn.rpartition("/")[2])

    @property
    def running(self) -> LiveCluster | None:
        """The cluster that `up` would update."""
        found = find_cluster(self.aws, self.cluster.name)
        return found if found and found.is_alive else None

    @property
    def added_nodes(self) -> dict[str, int]:
        """By group, for those that grow. What already runs is never held against a cluster."""
        have = {group.name: group.billed for group in running.groups} if (running := self.running) else {}
        return {g.name: added for g in self.cluster.groups if (added := g.count - have.get(g.name, 0)) > 0}

    @property
    def added_addresses(self) -> int:
        added = self.added_nodes
        return sum(added.get(group.name, 0) * addresses_per_node(group.type) for group in self.cluster.groups)

    def lacks(self, what: str, where: str) -> Finding:
        fix = "check the id, the region and the AWS profile"
        return Finding.error(f"there is no {what} in {self.cluster.region}", fix, where)
