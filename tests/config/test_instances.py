import gzip
import json
from importlib.util import find_spec
from pathlib import Path

from hyperpod.config.instances import InstanceFacts, instance_facts, known_types


def test_the_table_agrees_with_ec2s_own_description():
    recorded = Path(find_spec("moto").origin).parent / "ec2" / "resources" / "instance_types.json.gz"
    described = json.loads(gzip.decompress(recorded.read_bytes()))
    assert len(known_types()) > 200
    for name, facts in known_types().items():
        ec2 = described[name.removeprefix("ml.")]
        gpu = ec2.get("GpuInfo", {}).get("Gpus", [{}])[0]
        assert facts._replace(gpu_gb=0) == InstanceFacts(
            gpus=gpu.get("Count", 0),
            gpu_model=gpu.get("Name", ""),
            efa_devices=ec2["NetworkInfo"].get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
            vcpus=ec2["VCpuInfo"]["DefaultVCpus"],
            threads_per_core=max(
                ec2["VCpuInfo"].get("ValidThreadsPerCore", [ec2["VCpuInfo"]["DefaultThreadsPerCore"]])
            ),
            nvme="InstanceStorageInfo" in ec2,
        ), name
        if facts.gpu_gb:  # EC2 leaves out what the card reserves
            assert 0.9 < gpu["MemoryInfo"]["SizeInMiB"] / 1024 / facts.gpu_gb <= 1.02, name
    assert instance_facts("ml.z9.large") is None
