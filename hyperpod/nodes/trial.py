"""The small job with which `hp up` and `hp doctor` try the workers."""

from collections.abc import Sequence

from hyperpod.access.connection import Connection
from hyperpod.names import READINESS_JOB
from hyperpod.portable import hostlist
from hyperpod.programs import complaint


def run_trial(controller: Connection, partition: str, nodes: Sequence[str], check: str, *options: str) -> str | None:
    """Run a line of shell on each node. Returns what went wrong; None if someone's job took a node first."""
    place = [
        f"--partition={partition}",
        f"--nodelist={hostlist.compress(nodes)}",
        f"--nodes={len(nodes)}",
        "--chdir=/tmp",
    ]
    limits = [f"--job-name={READINESS_JOB}", "--time=10", "--immediate=60"]
    argv = ["srun", *place, *limits, *options, "sh", "-c", f"echo started; {check}"]
    done = controller.run(argv, check=False, timeout=700)
    if not done.returncode:
        return ""
    if not done.stdout:
        taken = {name for job in controller.slurm.active() if job.name != READINESS_JOB for name in job.hosts}
        if taken.intersection(nodes):
            return None
    return "\n".join(complaint(done).splitlines()[:8])
