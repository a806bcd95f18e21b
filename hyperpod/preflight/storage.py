"""Whether an existing file system and the linked buckets are fit for the cluster."""

from collections.abc import Iterator, Sequence

from hyperpod.aws import shapes
from hyperpod.aws.data_bucket import DataBucket
from hyperpod.aws.fsx import failure_of, find_file_system, list_associations
from hyperpod.aws.session import if_exists, is_denied, tag_values
from hyperpod.config.model import Cluster, Link
from hyperpod.config.rules import nested
from hyperpod.errors import Finding
from hyperpod.names import CLUSTER_TAG, OWNER_TAG
from hyperpod.portable.s3 import S3Url
from hyperpod.preflight.account import Account
from hyperpod.preflight.network import LUSTRE_PORTS, lets_through

MOST_LINKS = 8
_ID = "fsx.id"


def check_file_system(account: Account) -> Iterator[Finding]:
    cluster = account.cluster
    if not cluster.fsx.id:
        return
    if (system := find_file_system(account.aws, cluster.fsx.id)) is None:
        yield account.lacks(f"file system {cluster.fsx.id}", _ID)
        return
    yield from judge_file_system(system)
    if system["FileSystemType"] != "LUSTRE":
        return
    if cluster.fsx.links:
        yield from judge_links(cluster, system, list_associations(account.aws, system["FileSystemId"]))
    if subnet := account.subnet:
        yield from _check_reach(account, system, subnet)


def judge_file_system(system: shapes.fsx.FileSystemTypeDef) -> Iterator[Finding]:
    name, state = system["FileSystemId"], system["Lifecycle"]
    tags = tag_values(system.get("Tags", ()))
    if OWNER_TAG in tags:
        message = f"{name} belongs to cluster {tags.get(CLUSTER_TAG)}, whose teardown would delete it under this one"
        yield Finding.error(message, "share data through a link to one bucket instead", _ID)
    elif system["FileSystemType"] != "LUSTRE":
        yield Finding.error(f"{name} is {system['FileSystemType']}, not Lustre", "name an FSx for Lustre one", _ID)
    elif state not in ("AVAILABLE", "UPDATING"):
        reason = failure_of(system)
        message = f"{name} is {state}" + (f": {reason}" if reason else "")
        yield Finding.error(message, "wait for it" if state == "CREATING" else "repair it, or name another", _ID)
    elif system.get("FileSystemTypeVersion") == "2.10":
        fix = f"aws fsx update-file-system --file-system-id {name} --file-system-type-version 2.15"
        yield Finding.error(f"{name} runs Lustre 2.10, which HyperPod's client cannot mount", fix, _ID)


def judge_links(
    cluster: Cluster,
    system: shapes.fsx.FileSystemTypeDef,
    associations: Sequence[shapes.fsx.DataRepositoryAssociationTypeDef],
) -> Iterator[Finding]:
    name, lustre = system["FileSystemId"], system["LustreConfiguration"]
    unable = lustre.get("DeploymentType") == "SCRATCH_1" or system.get("StorageType") == "INTELLIGENT_TIERING"
    if unable or "DataRepositoryConfiguration" in lustre:
        yield Finding.error(f"{name} is of a kind that cannot have links", "remove `links`", "fsx.links")
        return
    if lustre.get("AutomaticBackupRetentionDays"):
        message = f"{name} has automatic backups, which FSx does not allow beside links"
        yield Finding.error(message, "turn them off, or remove `links`", "fsx.links")
    theirs = [a for a in associations if tag_values(a.get("Tags", ())).get(CLUSTER_TAG) != cluster.name]
    if len(theirs) + len(cluster.fsx.links) > MOST_LINKS:
        message = f"{name} has {len(theirs)} links already, and FSx allows {MOST_LINKS}"
        yield Finding.error(message, "list fewer", "fsx.links")
    for index, link in enumerate(cluster.fsx.links):
        for other in theirs:
            path, url = other["FileSystemPath"], other["DataRepositoryPath"]
            if nested(link.path, path) or (link.s3 and nested(link.s3, url)):
                message, where = f"link {link.path} overlaps {path} ({url}) of {name}", f"fsx.links[{index}].path"
                yield Finding.error(message, "leave it out: existing links work as they are", where)


def _check_reach(
    account: Account, system: shapes.fsx.FileSystemTypeDef, subnet: shapes.ec2.SubnetTypeDef
) -> Iterator[Finding]:
    name, ec2 = system["FileSystemId"], account.aws.client("ec2")
    if system["VpcId"] != subnet["VpcId"]:
        message = f"{name} is in {system['VpcId']}, and the subnet in {subnet['VpcId']}"
        yield Finding.error(message, "use a subnet of the file system's VPC", _ID)
        return
    for id in system.get("NetworkInterfaceIds", [])[:1]:
        interface = ec2.describe_network_interfaces(NetworkInterfaceIds=[id])["NetworkInterfaces"][0]
        if (zone := interface["AvailabilityZone"]) != (ours := subnet["AvailabilityZone"]):
            message = f"{name} is in {zone}, and the nodes in {ours}: slower, and billed by the GB"
            yield Finding.warning(message, f"use a subnet in {zone}", _ID)
        ids = [group["GroupId"] for group in interface["Groups"]]
        groups = ec2.describe_security_groups(GroupIds=ids)["SecurityGroups"]
        rules = [rule for group in groups for rule in group["IpPermissions"]]
        nodes = str(account.cluster.network.security_group)
        if not lets_through(rules, LUSTRE_PORTS[0], [nodes], subnet["CidrBlock"]):
            message = f"the security groups of {name} do not let the nodes in"
            yield Finding.error(message, f"in {ids[0]}, allow TCP 988 and 1018-1023 from {nodes}", _ID)


def check_data_bucket(account: Account) -> Iterator[Finding]:
    DataBucket(account.aws, account.cluster.name).exists()  # raises if one of that name is not ours
    yield from ()


def check_linked_bucket(index: int, link: Link, account: Account) -> Iterator[Finding]:
    bucket, where = S3Url.of(str(link.s3)).bucket, f"fsx.links[{index}]"
    try:
        head = if_exists(account.aws.client("s3").head_bucket, Bucket=bucket)
        versioning = if_exists(account.aws.client("s3").get_bucket_versioning, Bucket=bucket) if link.export else None
    except Exception as error:
        if not (link.export and is_denied(error)):
            raise
        # Going on unchecked could let an `rm` on the cluster destroy the only copy.
        message = f"`export: true` needs versioning on {bucket}, and the check was not run: access was denied"
        yield Finding.error(message, "ask for s3:ListBucket and s3:GetBucketVersioning there", f"{where}.export")
        return
    if head is None:
        yield Finding.error(f"there is no bucket {bucket}", "check its name, or create it", f"{where}.s3")
        return
    if (region := head.get("BucketRegion", account.cluster.region)) != account.cluster.region:
        message = f"the bucket {bucket} is in {region}, and FSx imports only from its own region"
        yield Finding.error(message, f"copy the data over with `hp data push {link.s3} /fsx/dataset`", f"{where}.s3")
    if link.export and not (versioning and versioning.get("Status") == "Enabled"):
        message = (
            f"{bucket} has no versioning, so with `export: true` an `rm` on the cluster would destroy the only copy"
        )
        fix = f"aws s3api put-bucket-versioning --bucket {bucket} --versioning-configuration Status=Enabled"
        yield Finding.error(message, f"remove `export`, or run: {fix}", f"{where}.export")
