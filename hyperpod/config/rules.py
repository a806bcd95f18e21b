"""What a JSON Schema cannot say. A rule's findings name a key; load turns that into a line.

Rules also run on files that break the schema, so that all problems show at once. A rejected value is then empty.
"""

import unicodedata
from collections.abc import Callable, Iterator
from ipaddress import IPv4Network
from itertools import combinations

from hyperpod.config.instances import instance_facts, known_types
from hyperpod.config.model import Cluster, Group
from hyperpod.config.subnets import PREFIX_LENGTHS, RESERVED_ADDRESSES, addresses_needed, plan_subnets
from hyperpod.config.users import check_homes, check_users
from hyperpod.errors import Finding
from hyperpod.names import CLUSTER_TAG, MOUNT
from hyperpod.wording import closest

RESERVED_TAGS = ("aws:", CLUSTER_TAG.partition(":")[0] + ":")
THROUGHPUTS = {"PERSISTENT_2": (125, 250, 500, 1000), "PERSISTENT_1": (50, 100, 200), "SCRATCH_2": ()}
_REFUSED_RANGES = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4")
_DOCKER_RANGE = "172.17.0.0/16"


def _groups(cluster: Cluster) -> Iterator[tuple[str, Group]]:
    return ((f"groups[{index}]", group) for index, group in enumerate(cluster.groups))


def check_roles(cluster: Cluster) -> Iterator[Finding]:
    roles = [group.role for group in cluster.groups]
    if roles and all(roles) and "controller" not in roles:
        yield Finding.error("no group is the controller", "add a group with `role: controller`", "groups")
    if roles and all(roles) and "worker" not in roles:
        yield Finding.warning("there are no workers, so no job can run", "add a group with `role: worker`", "groups")
    for index, (where, group) in enumerate(_groups(cluster)):
        if group.role in ("controller", "login") and group.role in roles[:index]:
            message = f"{group.name!r} is a second {group.role} group, and HyperPod allows one"
            yield Finding.error(message, "remove it, or make it a worker group", f"{where}.role")
        if group.role == "controller" and group.count != 1:
            message = f"the controller group has {group.count} nodes, and must have 1"
            yield Finding.error(message, "write `count: 1`", f"{where}.count")


def check_group_names(cluster: Cluster) -> Iterator[Finding]:
    names = [group.name.lower() for group in cluster.groups]
    for index, (where, group) in enumerate(_groups(cluster)):
        if group.name and names[index] in names[:index]:
            yield Finding.error(f"two groups are named {group.name!r}", "rename one", f"{where}.name")
    if len(names) > 20:
        message = f"there are {len(names)} groups; AWS's guide allows 20, though its API takes 100"
        yield Finding.warning(message, "merge groups if AWS refuses", "groups")


def check_instance_types(cluster: Cluster) -> Iterator[Finding]:
    for where, group in _groups(cluster):
        facts = instance_facts(group.type)
        if group.type and not facts:
            guess = closest(group.type, known_types())
            fix = (f"did you mean {guess}? " if guess else "") + "If it is new, go on: AWS has the last word"
            yield Finding.warning(f"{group.type} is not an instance type that we know", fix, f"{where}.type")
        if facts and (group.threads_per_core or 1) > facts.threads_per_core:
            message = f"{group.type} has one thread per core, not {group.threads_per_core}"
            yield Finding.error(message, "write `threads_per_core: 1`", f"{where}.threads_per_core")


def check_workers_keys(cluster: Cluster) -> Iterator[Finding]:
    for where, group in _groups(cluster):
        if group.partition and group.role in ("controller", "login"):
            message = f"{group.name!r} has partition {group.partition!r}, but only workers run jobs"
            yield Finding.error(message, "remove `partition`", f"{where}.partition")
        elif (group.partition or "").upper() == "DEFAULT":
            message = f"Slurm reserves the partition name {group.partition!r}"
            yield Finding.error(message, "choose another name", f"{where}.partition")
        facts = instance_facts(group.type)
        plain = facts and not facts.gpus and not group.type.startswith("ml.trn")
        if group.health_checks and (plain or group.role in ("controller", "login")):
            message = f"deep health checks are for GPU and Trainium workers, not a {group.role} of {group.type}"
            yield Finding.error(message, "remove `health_checks`", f"{where}.health_checks")


def check_region(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.region:
        return
    if cluster.zone and "-az" not in cluster.zone and cluster.zone[:-1] != cluster.region:
        message = f"zone {cluster.zone} is not in region {cluster.region}"
        yield Finding.error(message, f"name one such as {cluster.region}a, or remove `zone`", "zone")
    for where, group in _groups(cluster):
        if group.training_plan and (region := group.training_plan.split(":")[3]) != cluster.region:
            message = f"the training plan is in {region}, and the cluster in {cluster.region}"
            yield Finding.error(message, "put the cluster in the plan's region", f"{where}.training_plan")


def check_cidr(cluster: Cluster) -> Iterator[Finding]:
    cidr, where = cluster.network.cidr, "network.cidr"
    try:
        vpc = IPv4Network(cidr, strict=False)
    except ValueError:
        yield Finding.error(f"{cidr!r} is not a range of IPv4 addresses", "write one such as 10.0.0.0/16", where)
        return
    if vpc.prefixlen not in PREFIX_LENGTHS:
        yield Finding.error(f"{cidr} is too large or too small for the VPC", "use a /16 to a /26", where)
    elif str(vpc) != cidr:
        yield Finding.error(f"{cidr} is not written from its first address", f"write {vpc}", where)
    elif any(vpc.overlaps(IPv4Network(refused)) for refused in _REFUSED_RANGES):
        yield Finding.error(f"AWS does not allow {cidr} in a VPC", "use a private range such as 10.0.0.0/16", where)
    elif vpc.overlaps(IPv4Network(_DOCKER_RANGE)):
        yield Finding.error(f"{cidr} collides with Docker's bridge on the nodes", f"avoid {_DOCKER_RANGE}", where)
    elif not cluster.network.subnet:
        private = IPv4Network(plan_subnets(cluster).private)
        free, needed = private.num_addresses - RESERVED_ADDRESSES, addresses_needed(cluster)
        if needed > free:
            message = f"the cluster needs {needed:,} addresses, and the private half of {cidr} has {free:,}"
            yield Finding.error(message, "use a larger range (at most a /16), or fewer nodes", where)


def check_file_system(cluster: Cluster) -> Iterator[Finding]:
    fsx = cluster.fsx
    if fsx.size_gib != 1200 and fsx.size_gib % 2400:
        below = fsx.size_gib // 2400 * 2400
        fix = f"use {below or 1200} or {below + 2400}"
        yield Finding.error(f"FSx comes in 1200 GiB or multiples of 2400, not {fsx.size_gib}", fix, "fsx.size_gib")
    allowed = THROUGHPUTS[fsx.deployment]
    if fsx.throughput is not None and fsx.throughput not in allowed:
        fix = f"use one of {', '.join(map(str, allowed))}" if allowed else "remove `throughput`"
        yield Finding.error(f"{fsx.deployment} does not offer a throughput of {fsx.throughput}", fix, "fsx.throughput")


def nested(one: str, other: str) -> bool:
    shorter, longer = sorted((one.rstrip("/") + "/", other.rstrip("/") + "/"), key=len)
    return longer.startswith(shorter)


def check_links(cluster: Cluster) -> Iterator[Finding]:
    links = [(f"fsx.links[{index}]", link) for index, link in enumerate(cluster.fsx.links) if link.path]
    for where, link in links:
        if link.path != "/" and {"", ".", ".."} & set(link.path.split("/")[1:]):
            yield Finding.error(f"link {link.path} has `//`, `.` or `..` in it", "write it plainly", f"{where}.path")
        elif link.path.startswith(f"{MOUNT}/") or link.path == MOUNT:
            message = f"link {link.path} would appear at {MOUNT}{link.path}, since paths start at the mount"
            yield Finding.error(message, f"write {link.path.removeprefix(MOUNT) or '/'}", f"{where}.path")
    for (_, first), (where, second) in combinations(links, 2):
        if nested(first.path, second.path):
            message = f"links {first.path} and {second.path} overlap, which FSx refuses"
            yield Finding.error(message, "link folders that lie side by side", f"{where}.path")
        elif first.s3 and second.s3 and nested(first.s3, second.s3):
            message = f"{first.s3} and {second.s3} overlap, which FSx refuses"
            yield Finding.error(message, "link prefixes that lie side by side", f"{where}.s3")


def check_tags(cluster: Cluster) -> Iterator[Finding]:
    seen = set()
    for key, value in cluster.tags.items():
        where = f"tags.{key}"
        odd = [c for c in key + value if unicodedata.category(c)[0] not in "LNZ" and c not in "_.:/=+-@"]
        if odd:
            message = f"tag {key!r}: {value!r} holds {odd[0]!r}, which AWS refuses"
            yield Finding.error(message, "use letters, digits, spaces and _ . : / = + - @", where)
        elif key.lower().startswith(RESERVED_TAGS):
            yield Finding.error(f"tag {key!r} has a reserved prefix", f"avoid {' and '.join(RESERVED_TAGS)}", where)
        elif key.lower() in seen:
            yield Finding.error(f"tag {key!r} differs from another only in case, which IAM refuses", "keep one", where)
        seen.add(key.lower())


RULES: tuple[Callable[[Cluster], Iterator[Finding]], ...] = (
    check_roles,
    check_group_names,
    check_instance_types,
    check_workers_keys,
    check_region,
    check_cidr,
    check_file_system,
    check_links,
    check_users,
    check_homes,
    check_tags,
)
