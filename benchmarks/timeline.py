"""A model, not a measurement: minutes from nothing to a ready cluster with its data.

    pulumi stack export | python benchmarks/timeline.py

The order comes from a deployed stack's real dependency graph. The durations are what AWS's documents and users report.
"""

import json
import sys
from functools import cache
from typing import Any

# Minutes, at best and at worst. A link with its file system takes 15 to 30, and FSx makes links one at a time.
MINUTES = {"NatGateway": (1.5, 2.5), "LustreFileSystem": (10, 12), "ClusterReady": (15, 25)}
LINK, LINK_MINUTES = "DataRepositoryAssociation", (5, 18)
ANYTHING_ELSE = (0.1, 0.2)
MANUAL_FLOW = {"network": (5, 5), "FSx": (10, 12), "cluster": (15, 25), "one link": LINK_MINUTES}


def kind(resource: dict[str, Any]) -> str:
    return str(resource["type"].rpartition(":")[2])


def model(resources: dict[str, dict[str, Any]], case: int) -> dict[str, tuple[float, list[str]]]:
    """When the cluster and the links are done, each with the chain of slow steps that it waited for."""

    @cache
    def done(urn: str) -> tuple[float, list[str]]:
        before = [done(other) for other in resources[urn].get("dependencies", ()) if other in resources]
        start, chain = max(before, default=(0, []))
        name = kind(resources[urn])
        return start + MINUTES.get(name, ANYTHING_ELSE)[case], chain + [name] * (name in MINUTES)

    (ready,) = (done(urn) for urn, resource in resources.items() if kind(resource) == "ClusterReady")
    links = [done(urn) for urn, resource in resources.items() if kind(resource) == LINK]
    start, chain = max(links, default=(0, []))
    return {"cluster": ready, f"{len(links)} links": (start + len(links) * LINK_MINUTES[case], [*chain, "links"])}


def main() -> None:
    resources = {r["urn"]: r for r in json.load(sys.stdin)["deployment"]["resources"] if r.get("custom")}
    for case, label in enumerate(("best", "worst")):
        ends = model(resources, case)
        ours, manual = max(end for end, _ in ends.values()), sum(step[case] for step in MANUAL_FLOW.values())
        print(f"At {label}: {ours:.0f} minutes, against {manual:.0f} for the manual flow's steps in a row")
        for name, (end, chain) in ends.items():
            print(f"  {name} at {end:.0f}: {' > '.join(chain)}")


if __name__ == "__main__":
    main()
