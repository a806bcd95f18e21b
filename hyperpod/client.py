"""The Python API, which the `hp` commands call too."""

from dataclasses import replace
from pathlib import Path

from hyperpod.errors import HyperPodError, Say, quiet
from hyperpod.jobs.client import Configuration, JobClient
from hyperpod.jobs.files import grid, load_job, load_pipeline, load_sweep
from hyperpod.jobs.job import Job, JobStatus
from hyperpod.jobs.spec import Container, JobSpec, Pipeline, Script, Sweep
from hyperpod.portable.slurm import SlurmNode
from hyperpod.target import DEFAULT_USER, Target

__all__ = ["Client", "Configuration", "Container", "HyperPodError", "Job", "JobSpec", "JobStatus", "Pipeline", "Script"]
__all__ += ["SlurmNode", "Sweep", "connect", "grid", "load_job", "load_pipeline", "load_sweep"]


class Client(JobClient):
    """One user's jobs on one cluster, with their images imported as needed. `say` receives progress and notes."""

    def _with_image(self, spec: JobSpec, dry_run: bool) -> JobSpec:
        if not spec.container or spec.container.image.startswith("/"):
            return spec
        from hyperpod.images.importing import resolve_image

        image = resolve_image(self, spec.container.image, dry_run=dry_run)
        return replace(spec, container=replace(spec.container, image=image))


def connect(
    cluster: str | None = None,
    *,
    region: str | None = None,
    profile: str | None = None,
    file: str | Path | None = None,
    user: str = DEFAULT_USER,
    identity: str | Path | None = None,
    say: Say = quiet,
) -> Client:
    """The cluster in ./cluster.yaml or in `file`, or any HyperPod Slurm cluster by name. Logs in on first use."""
    return Client(Target(cluster, region, profile, file, user, identity), say)
