"""Resources that do nothing but stand in the way of an unsafe delete: `pulumi destroy` does not run the program."""

from hyperpod.stack.deployment import Deployment
from hyperpod.stack.record import write_record
from hyperpod.stack.sweep import sweep_kinds, wait_for_interfaces
from hyperpod.stack.teardown import Choices, keeping_the_data, require_saved, secure

from .dynamic import Props, Provider, Resource, say


class TeardownGuardProvider(Provider):
    def remove(self, deployment: Deployment, props: Props) -> None:
        secure(deployment, say, Choices())


class TeardownGuard(Resource, module="hyperpod", name="TeardownGuard"):
    """Depends on all that the save needs, so it is deleted first, while all that still works."""

    provider = TeardownGuardProvider


class FileSystemGuardProvider(Provider):
    def remove(self, deployment: Deployment, props: Props) -> None:
        sweep_kinds(deployment, ["cluster"], say)
        with keeping_the_data(deployment):
            require_saved(deployment)
        sweep_kinds(deployment, ["link"], say)


class FileSystemGuard(Resource, module="hyperpod", name="FileSystemGuard"):
    """Made with FSx, so it is there even if an `up` was killed before it made the teardown guard."""

    provider = FileSystemGuardProvider


class NetworkGuardProvider(Provider):
    def apply(self, deployment: Deployment, news: Props, olds: Props) -> Props:
        if not olds and not deployment.find("file system"):
            write_record(deployment, {})  # before FSx exists, so that a missing record is never innocent
        return {}

    def remove(self, deployment: Deployment, props: Props) -> None:
        sweep_kinds(deployment, ["cluster", "link", "file system", "database", "NAT gateway"], say)
        for vpc in deployment.find("VPC"):
            wait_for_interfaces(deployment, vpc.id, say)


class NetworkGuard(Resource, module="hyperpod", name="NetworkGuard"):
    """Between the network and roles and all that uses them. It deletes FSx, and what a killed `up` never recorded."""

    provider = NetworkGuardProvider
