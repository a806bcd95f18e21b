"""What HyperPod's agent does on a new node: lay out its files, fetch the scripts and run them."""

import json
import posixpath
from collections.abc import Iterator
from typing import Any

from hyperpod.config.instances import instance_facts
from hyperpod.errors import HyperPodError
from hyperpod.sandbox.nodes import ami, topology
from hyperpod.sandbox.nodes.machine import Hardware, Machine
from hyperpod.sandbox.nodes.spec import ClusterSpec, Credentials, Node, Outcome
from hyperpod.sandbox.nodes.topology import Layout

NVME = "/opt/dlami/nvme"
_RESOURCE_CONFIG = "/opt/ml/config/resource_config.json"
_PROVISIONING_LOG = "/var/log/provision/provisioning.log"
_OUTPUT = "/var/log/aws/clusters/lifecycle-output.log"
_SCRIPT_SECONDS = 1800
# Output goes to a file, because a daemon that the script starts would hold a pipe open for ever.
_RUN = f"""
cd "$1" && shift
env -u HOME SAGEMAKER_RESOURCE_CONFIG_PATH={_RESOURCE_CONFIG} PATH="$PATH:/opt/slurm/bin" \\
    timeout {_SCRIPT_SECONDS} bash "$@" </dev/null >>{_OUTPUT} 2>&1
status=$?
if [ -s {_PROVISIONING_LOG} ]; then cat {_PROVISIONING_LOG}; else cat {_OUTPUT}; fi
exit $status
"""


def hardware(cluster: ClusterSpec, node: Node, endpoint: str) -> Hardware:
    group = cluster.group(node.group)
    facts = instance_facts(group["InstanceType"])
    volumes = [NVME] if facts and facts.nvme else []
    if any("VolumeSizeInGB" in volume for volume in _storage(group, "EbsVolumeConfig")):
        volumes.append("/opt/sagemaker")
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": node.credentials.access_key,
        "AWS_SECRET_ACCESS_KEY": node.credentials.secret_key,
        "AWS_SESSION_TOKEN": node.credentials.token,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return Hardware(node.address, node.hostname, cluster.name, node.group, topology.gpus(group), volumes, environment)


def fetch_scripts(source: str, credentials: Credentials, region: str, endpoint: str) -> dict[str, bytes]:
    """Every object under an S3 prefix, by its name below the prefix, read with the group's own role."""
    import boto3
    from botocore.exceptions import ClientError

    bucket, _, prefix = source.removeprefix("s3://").partition("/")
    prefix = prefix.rstrip("/") + "/" if prefix else ""
    s3 = boto3.Session(*credentials, region).client("s3", endpoint_url=endpoint)
    try:
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [item["Key"] for page in pages for item in page.get("Contents", ()) if not item["Key"].endswith("/")]
        return {key.removeprefix(prefix): s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
    except ClientError as error:
        raise HyperPodError(f"Unable to download the lifecycle scripts from {source}: {error}") from error


def cluster_files(cluster: ClusterSpec, layout: Layout, group: str) -> dict[str, bytes]:
    files = {
        _RESOURCE_CONFIG: topology.resource_config(cluster, layout).encode(),
        f"/opt/ml/config/{topology.PARAMETERS_FILE}": layout.parameters,
    }
    if group == layout.controller:
        files["/opt/slurm/etc/slurm.conf"] = topology.slurm_conf(cluster, layout).encode()
        files["/opt/slurm/etc/gres.conf"] = topology.gres_conf(cluster, layout).encode()
    return files


def prepare_disk(machine: Machine, cluster: ClusterSpec, layout: Layout, munge_key: bytes) -> None:
    group = cluster.group(machine.hardware.group)
    facts = instance_facts(group["InstanceType"])
    gpus = [facts.gpu_model] * facts.gpus if facts else []
    ami.personalise(machine, munge_key)
    files = cluster_files(cluster, layout, machine.hardware.group)
    for path, content in {**files, "/var/lib/ami/gpus.json": json.dumps(gpus).encode()}.items():
        machine.path(path).write_bytes(content)


def set_up(machine: Machine, node: Node, cluster: ClusterSpec, layout: Layout, scripts: dict[str, bytes]) -> Outcome:
    config = cluster.group(node.group).get("LifeCycleConfig", {})
    commands = [] if "OnCreate" in config else [["/", *_ami_setup(cluster, layout, node.group)]]
    if script := config.get("OnCreate") or config.get("OnInitComplete"):
        copy = posixpath.join("/tmp", config["SourceS3Uri"].removeprefix("s3://"))
        machine.write({posixpath.join(copy, name): content for name, content in scripts.items()})
        commands.append([copy, script])
    for command in commands:
        done = machine.run(["sh", "-c", _RUN, "sh", *command], check=False)
        if done.returncode:
            break
    verdict = "failed" if done.returncode else "succeeded"
    log = f"{(done.stdout + done.stderr).rstrip()}\n[SageMaker] The lifecycle scripts {verdict}.\n"
    return Outcome(node, not done.returncode, log.lstrip("\n"))


def _ami_setup(cluster: ClusterSpec, layout: Layout, group: str) -> Iterator[str]:
    yield from ("/opt/aws/hyperpod/ami_setup.sh", layout.role(group), cluster.members(layout.controller)[0].address)
    for fsx in _storage(cluster.group(group), "FsxLustreConfig"):
        yield from (f"{fsx['DnsName']}@tcp:/{fsx['MountName']}", fsx.get("MountPath", "/fsx"))


def _storage(group: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    return [entry[kind] for entry in group.get("InstanceStorageConfigs", ()) if kind in entry]
