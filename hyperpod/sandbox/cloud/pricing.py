"""The Pricing API, with its look-alikes. Every region has us-east-1's prices of late 2026, and a few are guesses."""

import json
from collections.abc import Iterator

from hyperpod.config.instances import instance_facts
from hyperpod.sandbox.cloud.calls import Call, Json, page
from hyperpod.sandbox.cloud.models import instance_types
from hyperpod.sandbox.cloud.state import Service

_INSTANCES = {"ml.g5.8xlarge": 3.06, "ml.g6e.12xlarge": 13.12, "ml.p4d.24xlarge": 25.91, "ml.p5.48xlarge": 66.048}
_USD_PER_VCPU, _USD_PER_GPU = 0.051, 3.0  # for every other type: ml.c5's rate, and a round figure
_LUSTRE = {"": 0.14, ".SSD.50": 0.14, ".SSD.100": 0.19, ".SSD.200": 0.29}
_LUSTRE |= {".SSD.125": 0.145, ".SSD.250": 0.21, ".SSD.500": 0.34, ".SSD.1000": 0.6}
_MARIADB = {"databaseEngine": "MariaDB", "deploymentOption": "Single-AZ"}

Product = tuple[str, str, float, Json]  # family, usage type, dollars, further attributes

_PRODUCTS: dict[str, list[Product]] = {
    "AmazonFSx": [
        ("Storage", "Storage", 0.13, {"fileSystemType": "Windows"}),
        ("Storage", "BackupUsage", 0.05, {"fileSystemType": "Lustre"}),
        *(("Storage", f"Storage{tier}", usd, {"fileSystemType": "Lustre"}) for tier, usd in _LUSTRE.items()),
    ],
    "AmazonEC2": [("NAT Gateway", "NatGateway-Bytes", 0.045, {}), ("NAT Gateway", "NatGateway-Hours", 0.045, {})],
    "AmazonVPC": [("VpcEndpoint", "VpcEndpoint-Hours", 0.01, {}), ("", "PublicIPv4:InUseAddress", 0.005, {})],
    "AmazonRDS": [
        ("Database Instance", "InstanceUsage:db.t4g.small", 0.032, _MARIADB | {"instanceType": "db.t4g.small"}),
        ("Database Storage", "RDS:GP3-Storage", 0.115, _MARIADB),
    ],
    "AmazonSageMaker": [
        ("Storage", "Studio:VolumeUsage.gp3", 0.112, {}),
        ("Storage", "Cluster:VolumeUsage.gp2", 0.14, {}),
    ],
}


class Pricing(Service):
    def get_products(self, call: Call) -> Json:
        wanted = {entry["Field"]: entry["Value"] for entry in call.params.get("Filters", ())}
        products = _PRODUCTS.get(call.params["ServiceCode"], [])
        if call.params["ServiceCode"] == "AmazonSageMaker":
            products = [*products, *_instances(self.cloud.faults.get("prices", call) or {})]
        found = []
        for family, usage, usd, more in products:
            attributes = {"regionCode": wanted.get("regionCode", "us-east-1"), "usagetype": f"USE1-{usage}", **more}
            if wanted.items() <= (attributes | {"productFamily": family}).items():
                terms = {"OnDemand": {"term": {"priceDimensions": {"rate": {"pricePerUnit": {"USD": f"{usd:.10f}"}}}}}}
                found.append(
                    json.dumps({"product": {"productFamily": family, "attributes": attributes}, "terms": terms})
                )
        return page(call, "PriceList", found)


def _instances(switched: dict[str, float | None]) -> Iterator[Product]:
    for name in instance_types():
        facts = instance_facts(name)
        guess = facts and facts.vcpus * _USD_PER_VCPU + facts.gpus * _USD_PER_GPU
        if usd := switched.get(name, _INSTANCES.get(name, guess)):
            cluster = {"instanceType": f"{name}-Cluster", "instanceName": name, "component": "Cluster"}
            yield "ML Instance", f"Studio:KernelGateway-{name}", usd * 1.1, {"instanceType": name, "instanceName": name}
            yield "ML Instance", f"Cluster:{name}-Reserved", usd * 1.2, cluster
            yield "ML Instance", f"Cluster:{name}", usd, cluster
