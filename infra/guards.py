"""Resources that do nothing but stand in the way of an unsafe delete: `pulumi destroy` does not run the program."""

from hyperpod.deployment.identity import Deployment, write_record
from hyperpod.deployment.removal import delete_kinds, wait_for_interfaces
from hyperpod.deployment.teardown import Permits, keeping_the_data, make_deletable, require_saved

from .dynamic import Props, Provider, say


class TeardownGuardProvider(Provider):
    """Depends on all that the save needs, so it is deleted first, while all that still works."""

    def remove(self, deployment: Deployment, props: Props) -> None:
        make_deletable(deployment, say, Permits())


class FileSystemGuardProvider(Provider):
    """Made with FSx, so it is there even if an `up` was killed before it made the teardown guard."""

    def remove(self, deployment: Deployment, props: Props) -> None:
        delete_kinds(deployment, ["cluster"], say)
        with keeping_the_data(deployment):
            require_saved(deployment)
        delete_kinds(deployment, ["link"], say)


class NetworkGuardProvider(Provider):
    """Between the network and roles and all that uses them. It deletes FSx, and what a killed `up` never recorded."""

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> None:
        if not olds and not deployment.find("file system"):
            write_record(deployment, {})  # before FSx exists, so that a missing record is never innocent

    def remove(self, deployment: Deployment, props: Props) -> None:
        delete_kinds(deployment, ["cluster", "link", "file system", "database", "NAT gateway"], say)
        for vpc in deployment.find("VPC"):
            wait_for_interfaces(deployment, vpc.id, say)
