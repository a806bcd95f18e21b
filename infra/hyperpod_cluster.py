"""The whole cluster as one component."""

import json
from dataclasses import asdict, replace
from typing import cast

import pulumi
import pulumi_aws as aws

from hyperpod import names
from hyperpod.aws import policies
from hyperpod.aws.network import require_subnet, second_zone, subnet_in_another_zone
from hyperpod.config import render
from hyperpod.config.model import Cluster, Deployed
from hyperpod.config.subnets import plan_subnets
from hyperpod.cost.estimate import estimate
from hyperpod.deployment.admission import admit
from hyperpod.nodes.node_setup import wanted_setup
from hyperpod.preflight.changes import fixed_settings
from hyperpod.target import Target

from .claim import ClaimProvider
from .cluster import ClusterReadyProvider, ClusterRequestProvider, NodeSetupProvider
from .context import Context, Id
from .database import Database
from .dynamic import declare
from .guards import NetworkGuardProvider, TeardownGuardProvider
from .lifecycle import Lifecycle
from .network import Network
from .roles import Roles
from .storage import Storage, data_bucket


class HyperPodCluster(pulumi.ComponentResource):
    """A Slurm cluster with its network, storage and roles. Raises HyperPodError before it declares any of them.

    It makes its own AWS provider, for the cluster's region and for `profile`, else `aws:profile`, else the
    environment's credentials, because its checks and guards must act on the same account as its resources.
    """

    arn: pulumi.Output[str]  # known once the cluster is InService
    deployed: pulumi.Output[Deployed]
    env_vars: pulumi.Output[dict[str, str]]

    def __init__(
        self, name: str, cluster: Cluster, profile: str | None = None, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        self._prefix = name
        self._target = Target(cluster.name, cluster.region, profile or pulumi.Config("aws").get("profile"))
        zone = _admit(self._target, cluster)
        super().__init__("hyperpod:index:HyperPodCluster", name, None, opts)
        context = self._claim(cluster, zone)

        scripts = Lifecycle(context)
        roles = Roles(context, scripts.bucket)
        network = None if cluster.network.subnet else Network(context)
        subnet = network.private.id if network else str(cluster.network.subnet)
        security_group = network.security_group.id if network else str(cluster.network.security_group)
        foundation = [data_bucket(name, context, self._after()), *roles.policies]
        foundation += network.foundation if network else ()
        guard = declare(NetworkGuardProvider, f"{name}-network", context.props(), self._after(*foundation))
        storage = Storage(context, subnet, security_group, guard)
        needs = [storage.guard, *(network.connect(guard) if network else ())]

        values: dict[str, pulumi.Input[str]] = {
            "vpc_id": network.vpc.id if network else require_subnet(self._target.aws, str(subnet))["VpcId"],
            "subnet_id": subnet,
            "public_subnet_id": network.public.id if network else "",
            "security_group": security_group,
            "fsx_id": storage.file_system.id,
            "fsx_dns_name": storage.file_system.dns_name,
            "fsx_mount_name": storage.file_system.mount_name,
            "controller_role": roles.by_part["controller"].arn,
            "node_role": roles.by_part["node"].arn,
            "scripts_bucket": scripts.bucket,
            "data_bucket": names.data_bucket(context.scope.account, cluster.region, cluster.name),
        }
        if cluster.accounting == "rds":
            subnets: list[Id] = [subnet, self._second_subnet(context, network)]
            database = Database(context, subnets, security_group, guard)
            values |= {"database_endpoint": database.endpoint, "database_secret": database.secret}
            needs.append(roles.grant("controller", "accounting", policies.read_secret, database.secret))
        self.deployed = pulumi.Output.all(**values).apply(lambda resolved: Deployed(**resolved))
        self.env_vars = self.deployed.apply(lambda deployed: render.env_vars(cluster, deployed))
        self.arn = self._cluster(context, [*needs, *scripts.upload_settings(self.deployed)], storage.links)
        self.register_outputs({"arn": self.arn, "deployed": self.deployed.apply(asdict)})

    def _after(self, *resources: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=list(resources))

    def _claim(self, cluster: Cluster, zone: str) -> Context:
        session, profile = self._target.aws, self._target.profile
        deployment = {"name": cluster.name, "region": cluster.region, "account": session.account}
        props = {
            "deployment": {**deployment, "profile": profile or ""},
            "fixed": fixed_settings(cluster, zone),
            "roles": {group.name: group.role for group in cluster.groups},
        }
        claim = declare(ClaimProvider, self._prefix, props, self._after())
        provider = aws.Provider(
            self._prefix,
            region=cluster.region,
            profile=profile,
            allowed_account_ids=[session.account],
            opts=self._after(claim),
        )
        part = pulumi.ResourceOptions(parent=self, providers=[provider])
        scope = policies.Scope(session.partition, cluster.region, session.account)
        return Context(self._prefix, part, cluster, scope, zone, claim.deployment)

    def _second_subnet(self, context: Context, network: Network | None) -> pulumi.Input[str]:
        if network is None:
            return subnet_in_another_zone(self._target.aws, str(context.cluster.network.subnet))
        zone = second_zone(self._target.aws, context.zone)
        return network.subnet("spare", plan_subnets(context.cluster).spare, zone).id

    def _cluster(
        self, context: Context, needs: list[pulumi.Resource], links: list[pulumi.Resource]
    ) -> pulumi.Output[str]:
        name, cluster = self._prefix, context.cluster
        request_json = pulumi.Output.all(self.deployed, context.owner).apply(lambda both: _request(cluster, *both))
        wanted = context.props(request=request_json, workers=sorted(group.name for group in cluster.workers))
        layout = {group.name: group.partition or group.role for group in cluster.groups}
        asked = {**wanted, "layout": layout, "arn": None, "attempt": None}
        request = declare(ClusterRequestProvider, name, asked, self._after(*needs))
        # Not after the wait: an `up` that is killed while waiting must still leave the guard behind.
        declare(TeardownGuardProvider, name, context.props(), self._after(request, *needs, *links))
        awaited = {**wanted, "arn": request.arn, "attempt": request.attempt}
        ready = declare(ClusterReadyProvider, name, awaited, self._after())
        declare(NodeSetupProvider, name, context.props(wanted=wanted_setup(cluster)), self._after(ready))
        return cast("pulumi.Output[str]", ready.arn)


def _admit(target: Target, cluster: Cluster) -> str:
    zone, notes, paused = admit(target, cluster)
    for note in notes:
        pulumi.log.warn(str(note))
    pulumi.log.info("\n".join(estimate(target.aws, cluster).lines()), stream_id=names.COST_STREAM)
    if paused:
        pulumi.log.info("The cluster is paused, so its workers stay at zero. `hp resume` brings them back.")
    return zone


def _request(cluster: Cluster, deployed: Deployed, owner: str) -> str:
    owned = replace(cluster, tags={**cluster.tags, names.OWNER_TAG: owner})
    return json.dumps(render.create_request(owned, deployed))
