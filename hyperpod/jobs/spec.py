"""The one description of work, shared by jobs, a sweep's tasks and a pipeline's stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from hyperpod.errors import UsageError


@dataclass(frozen=True)
class Container:
    image: str  # a .sqsh file on the cluster, the name of an imported image, or a registry reference
    mounts: Sequence[str] = ()  # SRC[:DST[:FLAGS]], besides the shared file system
    name: str | None = None  # keeps the unpacked container on each node
    root: bool = False


@dataclass(frozen=True)
class Script:
    """A program given by its text. Its `#SBATCH` lines count, unless the JobSpec says otherwise."""

    name: str
    text: str
    in_workdir: bool = False  # then `name` is its path there, and it runs from there, beside its neighbours


@dataclass(frozen=True)
class JobSpec:
    command: str | Sequence[str] = ()  # text for bash, or arguments that stay text; with `script`, its arguments
    script: Script | None = None
    name: str | None = None
    tag: str | None = None  # the experiment, shown first in the name

    nodes: int | None = None
    gpus: int | None = None  # on each node
    gpu_type: str | None = None
    cpus: int | None = None  # on each node
    memory: str | None = None  # on each node, such as 64G
    exclusive: bool = False
    partition: str | None = None
    time: str | None = None  # 90m, 12h, 2d, or as Slurm writes it
    include_nodes: Sequence[str] = ()  # an allow-list of names or host lists
    exclude_nodes: Sequence[str] = ()
    sbatch: Sequence[str] = ()  # further options, such as --dependency=afterok:12

    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    workdir: Path | None = None  # a local folder to upload and run in
    chdir: str | None = None  # a folder on the cluster to run in
    setup: str | None = None  # text for bash, run first on each node
    container: Container | None = None
    launch: Literal["once", "each-node"] | None = None  # by default once for sbatch scripts, srun and mpirun

    resume: int = 0  # how often to requeue at the time limit
    grace: int | None = None  # the seconds between the signal and the time limit
    notify: str | None = field(default=None, repr=False)  # a webhook URL, a secret that holds one, or an SNS topic


@dataclass(frozen=True)
class Sweep:
    job: JobSpec  # `{key}` in its command stands for a configuration's value
    configurations: Sequence[Mapping[str, str]]
    parallel: int = 8


@dataclass(frozen=True)
class Pipeline:
    name: str
    stages: Sequence[JobSpec]  # in order, each with a name
    tag: str | None = None
    workdir: Path | None = None
    notify: str | None = field(default=None, repr=False)

    def between(self, first: str | None = None, last: str | None = None) -> "Pipeline":
        """Only the stages from `first` to `last`, both included."""
        names = [str(stage.name) for stage in self.stages]
        for name in filter(None, (first, last)):
            if name not in names:
                raise UsageError(f"there is no stage {name!r}", f"the stages are {', '.join(names)}")
        stages = self.stages[names.index(first) if first else 0 : names.index(last) + 1 if last else None]
        if not stages:
            raise UsageError(f"stage {first} comes after {last}", f"the order is {', '.join(names)}")
        return replace(self, stages=stages)
