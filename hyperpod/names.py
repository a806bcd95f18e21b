"""Names and tags that are stored in users' accounts. Changing one strands their data."""

import hashlib
import os
import time

CLUSTER_TAG = "hyperpod-kit:cluster"  # the cluster's name, on everything that we make
OWNER_TAG = "hyperpod-kit:owner"  # the one deployment that made it; the data bucket outlives that and has none
PAUSED_TAG = "hyperpod-kit:paused"  # on a cluster whose workers were taken to zero by a pause

MOUNT = "/fsx"
INSTALLED = "/opt/hyperpod-kit"  # on a node: its lifecycle scripts, their settings and their report
SCRIPTS_PREFIX = "src"  # in the scripts bucket
READINESS_JOB = "hp-readiness"
NOTICE_JOB = "hp-notice"  # the small job that posts a notice when another has ended
COST_STREAM = 1  # in Pulumi's log, the estimate's own
LOGIN_REASON = "login node"  # why Slurm keeps such a node drained

# In the data bucket:
LINKS_PREFIX = "fsx"  # /fsx/dataset is linked to fsx/dataset/
SAVED_PREFIX = "saved"  # teardown saves /fsx/ubuntu/exp under saved/ubuntu/exp/
RECORDS_PREFIX = "records"  # our own notes, such as the record of a save
TRANSFER_PREFIX = "transfer"  # files on their way to or from a node; expires after a day


def data_bucket(account: str, region: str, cluster: str) -> str:
    digest = hashlib.sha256(f"{account}/{region}/{cluster}".encode()).hexdigest()[:12]
    return f"hyperpod-{cluster.lower()[:30].rstrip('-')}-data-{digest}"


def new_stamp() -> str:
    """For a run's folder: sorts by time, and is never drawn twice."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"
