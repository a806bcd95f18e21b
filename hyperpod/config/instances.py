"""Facts about HyperPod's instance types, from EC2's DescribeInstanceTypes. AWS adds types: this is no allow-list."""

import re
from functools import cache
from typing import NamedTuple


class InstanceFacts(NamedTuple):
    gpus: int
    efa_devices: int
    vcpus: int
    gpu_model: str  # empty without GPUs
    nvme: bool
    threads_per_core: int  # the most that it supports
    gpu_gb: int = 0  # the memory of each, where we know it


class _Family(NamedTuple):
    sizes: str  # "12g4e1" is the 12xlarge, with 4 GPUs and 1 EFA device; "1" is the xlarge
    gpu_model: str = ""
    nvme: bool = False
    threads_per_core: int = 2
    gpu_gb: int = 0


_FAMILIES = {
    "c5": _Family("large 1 2 4 9 12 18 24"),
    "c5n": _Family("large 2 4 9e1 18e1"),
    "c6a": _Family("large 1 2 4 8 12 16 24 32 48e1"),
    "c6g": _Family("medium large 1 2 4 8 12 16", threads_per_core=1),
    "c6i": _Family("large 1 2 4 8 12 16 24 32e1"),
    "c7g": _Family("medium large 1 2 4 8 12 16e1", threads_per_core=1),
    "c8a": _Family("16", threads_per_core=1),
    "c8g": _Family("medium large 1 2 4 8 12 16 24e1 48e1", threads_per_core=1),
    "g4dn": _Family("1g1 2g1 4g1 8g1e1 12g4e1 16g1e1", gpu_model="T4", nvme=True, gpu_gb=16),
    "g5": _Family("1g1 2g1 4g1 8g1e1 12g4e1 16g1e1 24g4e1 48g8e1", gpu_model="A10G", nvme=True, gpu_gb=24),
    "g6": _Family("1g1 2g1 4g1 8g1e1 12g4e1 16g1e1 24g4e1 48g8e1", gpu_model="L4", nvme=True, gpu_gb=24),
    "g6e": _Family("1g1 2g1 4g1 8g1e1 12g4e1 16g1e1 24g4e2 48g8e4", gpu_model="L40S", nvme=True, gpu_gb=48),
    "g7": _Family("2g1 4g1 8g1e1 12g2e1 24g4e1 48g8e2", gpu_model="RTX PRO 4500", nvme=True, threads_per_core=1),
    "g7e": _Family("2g1 4g1 8g1e1 12g2e1 24g4e2 48g8e4", gpu_model="RTX PRO Server 6000", nvme=True),
    "gr6": _Family("4g1 8g1e1", gpu_model="L4", nvme=True, gpu_gb=24),
    "i3en": _Family("large 1 2 3 6 12e1 24e1", nvme=True),
    "m5": _Family("large 1 2 4 8 12 16 24"),
    "m6a": _Family("large 1 2 4 8 12 16 24 32 48e1"),
    "m6g": _Family("medium large 1 2 4 8 12 16", threads_per_core=1),
    "m6i": _Family("large 1 2 4 8 12 16 24 32e1"),
    "m7g": _Family("medium large 1 2 4 8 12 16e1", threads_per_core=1),
    "m7i": _Family("large 1 2 4 8 12 16 24 48e1"),
    "m8a": _Family("16", threads_per_core=1),
    "m8g": _Family("medium large 1 2 4 8 12 16 24e1 48e1", threads_per_core=1),
    "p4d": _Family("24g8e4", gpu_model="A100", nvme=True, gpu_gb=40),
    "p4de": _Family("24g8e4", gpu_model="A100", nvme=True, gpu_gb=80),
    "p5": _Family("4g1e1 48g8e32", gpu_model="H100", nvme=True, gpu_gb=80),
    "p5e": _Family("48g8e32", gpu_model="H200", nvme=True, gpu_gb=141),
    "p5en": _Family("48g8e16", gpu_model="H200", nvme=True, gpu_gb=141),
    "p6-b200": _Family("48g8e8", gpu_model="B200", nvme=True),
    "p6-b300": _Family("48g8e16", gpu_model="B300", nvme=True),
    "r5d": _Family("16", nvme=True),
    "r6i": _Family("large 1 2 4 8 12 16 24 32e1"),
    "r7i": _Family("large 1 2 4 8 12 16 24 48e1"),
    "t3": _Family("medium large 1 2"),
    "trn1": _Family("32e8", nvme=True),
    "trn1n": _Family("32e16", nvme=True),
    "trn2": _Family("3e1 48e16", nvme=True),
}


@cache
def known_types() -> dict[str, InstanceFacts]:
    types = {}
    for name, family in _FAMILIES.items():
        for size, gpus, efa in re.findall(r"(medium|large|\d+)(?:g(\d+))?(?:e(\d+))?", family.sizes):
            vcpus = {"medium": family.threads_per_core, "large": 2}.get(size) or 4 * int(size)
            label = "xlarge" if size == "1" else f"{size}xlarge" if size.isdigit() else size
            types[f"ml.{name}.{label}"] = InstanceFacts(int(gpus or 0), int(efa or 0), vcpus, *family[1:])
    return types


def instance_facts(instance_type: str) -> InstanceFacts | None:
    return known_types().get(instance_type)
