"""Service Quotas for SageMaker. They are generous unless switched lower: the user's real ones cannot be known here."""

import zlib
from collections import Counter
from collections.abc import Collection

from hyperpod.sandbox.cloud.calls import AwsError, Call, Json, page
from hyperpod.sandbox.cloud.models import instance_types
from hyperpod.sandbox.cloud.state import Cloud, Service

PER_CLUSTER = "Maximum number instances allowed per SageMaker HyperPod cluster"
TOTAL = "Total number of instances allowed across SageMaker HyperPod clusters"
VOLUME = "Maximum size of EBS volume in GB for a SageMaker HyperPod cluster instance"
INTERFACES = "Network interfaces per Region"
_KNOWN_CODES = {INTERFACES: "L-DF5E4CA3", PER_CLUSTER: "L-2CE978FC", TOTAL: "L-3308CCC7", VOLUME: "L-E13DF72A"}
_USES = ("cluster usage", "cluster spot instance usage", "training job usage")


class Quotas(Service):
    def list_service_quotas(self, call: Call) -> Json:
        """A quota that is switched to null has no applied value, and AWS leaves those out."""
        return page(call, "Quotas", _describe(call, _values(self.cloud, call)))

    def list_aws_default_service_quotas(self, call: Call) -> Json:
        real = {PER_CLUSTER: 20, TOTAL: 30, VOLUME: 1024, INTERFACES: 5000}
        return page(call, "Quotas", _describe(call, {name: real.get(name, 0) for name in _values(self.cloud, call)}))

    def get_service_quota(self, call: Call) -> Json:
        if found := _describe(call, _values(self.cloud, call)):
            return {"Quota": found[0]}
        raise AwsError("NoSuchResourceException", "The request failed because the specified quota does not exist.")


def _values(cloud: Cloud, call: Call) -> dict[str, float | None]:
    values: dict[str, float | None] = {
        f"{name} for {use}": 10_000 if use == "cluster usage" else 0 for name in instance_types() for use in _USES
    }
    values |= {PER_CLUSTER: 10_000, TOTAL: 100_000, VOLUME: 16_384, INTERFACES: 100_000}
    for name, value in (cloud.faults.get("quotas", call) or {}).items():
        values[name if name in values else f"{name} for cluster usage"] = value
    return values


def _describe(call: Call, values: dict[str, float | None]) -> list[Json]:
    service = call.params["ServiceCode"]
    values = {
        name: value for name, value in values.items() if service == ("vpc" if name == INTERFACES else "sagemaker")
    }
    codes = {name: _KNOWN_CODES.get(name) or f"L-{zlib.crc32(name.encode()):08X}" for name in values}
    return [
        {"ServiceCode": service, "QuotaCode": codes[name], "QuotaName": name, "Value": value, "Adjustable": True}
        for name, value in values.items()
        if value is not None and call.params.get("QuotaCode", codes[name]) == codes[name]
    ]


def enforce_quotas(cloud: Cloud, call: Call, groups: Collection[Json], cluster_name: str) -> None:
    """Refuse what would take a count past its quota. Use that is already above it may stay."""

    def usage(groups: Collection[Json]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for group in groups:
            counts[TOTAL] += group["InstanceCount"]
            if "TrainingPlanArn" not in group:
                counts[f"{group['InstanceType']} for cluster usage"] += group["InstanceCount"]
        return counts

    live = [c for c in cloud.clusters.values() if c.region == call.region and c.status != "Failed"]
    others = usage([group for c in live if c.name != cluster_name for group in c.groups.values()])
    before, wanted = (
        usage([group for c in live if c.name == cluster_name for group in c.groups.values()]),
        usage(groups),
    )
    wanted[PER_CLUSTER], before[PER_CLUSTER] = wanted[TOTAL], before[TOTAL]
    volumes = [storage.get("EbsVolumeConfig", {}) for g in groups for storage in g.get("InstanceStorageConfigs", ())]
    wanted[VOLUME] = max((volume.get("VolumeSizeInGB", 0) for volume in volumes), default=0)
    values = _values(cloud, call)
    for name, count in wanted.items():
        if count > before[name] and others[name] + count > (limit := values[name] or 0):
            message = f"The account-level service limit '{name}' is {limit:g}, with current utilization of "
            raise AwsError("ResourceLimitExceeded", f"{message}{others[name] + before[name]} and a request of {count}.")
