"""Slurm on Amazon SageMaker HyperPod: the library under the `hp` command and the Pulumi program.

    cluster = hyperpod.connect()
    job = cluster.submit(hyperpod.JobSpec(["python", "train.py"], gpus=4))
    print(job.wait().state, job.logs())

Each name is imported on first use, so importing the package costs nothing.
"""

TYPE_CHECKING = False  # as typing's, without the cost of importing it
if TYPE_CHECKING:
    from hyperpod.client import Client, connect
    from hyperpod.errors import HyperPodError
    from hyperpod.jobs.client import Configuration
    from hyperpod.jobs.files import grid, load_job, load_pipeline, load_sweep
    from hyperpod.jobs.job import Job
    from hyperpod.jobs.spec import Container, JobSpec, Pipeline, Script, Sweep
    from hyperpod.jobs.status import JobStatus
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'hyperpod' has no attribute {name!r}")
        from importlib import import_module

        homes = (
            "errors",
            "jobs.spec",
            "portable.slurm_formats",
            "jobs.files",
            "client",
            "jobs.client",
        )  # lightest first
        modules = (import_module(f"hyperpod.{home}") for home in homes)
        return next(getattr(module, name) for module in modules if hasattr(module, name))


__all__ = [
    "Client",
    "Configuration",
    "Container",
    "HyperPodError",
    "Job",
    "JobSpec",
    "JobStatus",
    "Pipeline",
    "Script",
    "SlurmNode",
    "Sweep",
    "connect",
    "grid",
    "load_job",
    "load_pipeline",
    "load_sweep",
]
