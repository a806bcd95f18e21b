"""One life of a cluster, from an `up` to its `down`."""

from dataclasses import dataclass
from functools import cache

from hyperpod.aws.cluster import Description
from hyperpod.aws.data_bucket import DataBucket
from hyperpod.aws.inventory import Inventory, Resource, find, take_inventory
from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError
from hyperpod.target import Target


@dataclass(frozen=True)
class Deployment:
    """Stored in Pulumi's state under these names."""

    name: str
    region: str
    account: str
    owner: str  # random; the value of OWNER_TAG on all that this deployment made
    profile: str = ""

    def refuse_account(self, account: str) -> None:
        """In another account everything would look deleted, and Pulumi would forget a cluster that still bills."""
        if account != self.account:
            raise HyperPodError(
                f"cluster {self.name} is in AWS account {self.account}, but you are logged in to {account}",
                "choose that account's profile with --profile or AWS_PROFILE",
            )

    @property
    def target(self) -> Target:
        target = _target(self.name, self.region, self.profile)
        self.refuse_account(target.aws.account)
        return target

    @property
    def aws(self) -> Aws:
        return self.target.aws

    @property
    def bucket(self) -> DataBucket:
        return DataBucket(self.aws, self.name)

    def find(self, kind: str) -> list[Resource]:
        return find(self.aws, kind, self.name, self.owner)

    def inventory(self) -> Inventory:
        return take_inventory(self.aws, self.name, self.owner)

    def cluster(self) -> Description | None:
        """The live cluster, if there is one and this deployment made it."""
        return next((cluster.item for cluster in self.find("cluster")), None)


@cache
def _target(name: str, region: str, profile: str) -> Target:
    return Target(name, region, profile or None)
