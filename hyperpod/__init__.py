"""Slurm on Amazon SageMaker HyperPod: the library under the `hp` command and the Pulumi program.

    cluster = hyperpod.connect()
    job = cluster.submit(hyperpod.JobSpec(["python", "train.py"], gpus=4))
    print(job.wait().state, job.logs())

Each name is imported on first use, so importing the package costs nothing.
"""

TYPE_CHECKING = False  # as typing's, without the cost of importing it
if TYPE_CHECKING:
    from hyperpod.client import *  # noqa: F403
else:

    def __getattr__(name):
        # `from hyperpod import names` asks here first, also on nodes, which have no client.
        if not (name[0].isupper() or name.startswith(("connect", "grid", "load_", "__all__"))):
            raise AttributeError(f"module 'hyperpod' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("hyperpod.client"), name)
