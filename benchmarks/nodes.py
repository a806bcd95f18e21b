"""Time the sandbox's nodes from nothing to a first job, and a command on one against `podman exec`.

python benchmarks/nodes.py [--runs 5]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hyperpod.sandbox.nodes.fleet import Fleet
from hyperpod.sandbox.nodes.spec import ClusterSpec, Credentials, Node


def median_seconds(action: Callable[[], object], runs: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(runs))


def to_first_job(fleet: Fleet, name: str, workers: int) -> ClusterSpec:
    roles = {"head": {"NodeType": "Controller"}, "gpu": {"NodeType": "Compute", "PartitionNames": ["gpu"]}}
    groups = [{"InstanceGroupName": g, "InstanceType": "ml.g6e.12xlarge", "SlurmConfig": c} for g, c in roles.items()]
    nodes = [
        Node(f"i-{name}-{index}", group, fleet.new_address("10.1.0.0/17"), Credentials("key", "secret", "token"))
        for index, group in enumerate(["head", *["gpu"] * workers])
    ]
    spec = ClusterSpec(f"arn:aws:sagemaker:us-west-2:123456789012:cluster/{name}", name, groups, nodes)
    fleet.converge(spec)
    fleet.machine(nodes[0].instance_id).run(["/opt/slurm/bin/srun", f"--nodes={workers}", "true"])
    return spec


def measure(fleet: Fleet, runs: int) -> None:
    for workers in (2, 16):
        start = time.perf_counter()
        spec = to_first_job(fleet, f"c{workers}", workers)
        print(f"nothing to a job on {workers} workers: {time.perf_counter() - start:.1f} s")
        if workers == 2:
            node = fleet.machine(spec.nodes[-1].instance_id)
            ours = median_seconds(partial(node.run, ["true"]), runs)
            podman = median_seconds(partial(node.rack.podman, "exec", node.instance_id, "true"), runs)
            print(f"a command: {ours * 1000:.0f} ms; podman exec {podman * 1000:.0f} ms ({podman / ours:.1f}x)")
        fleet.remove(spec.arn)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Path(folder), 9)
        try:
            fleet.start()
            measure(fleet, runs)
        finally:
            fleet.close()


if __name__ == "__main__":
    main()
