"""`up` and `down`: Pulumi's own, with recovery before them and progress during them."""

from dataclasses import dataclass
from pathlib import Path

from hyperpod.config.identity import read_identity
from hyperpod.config.model import Deployed
from hyperpod.deployment import teardown
from hyperpod.deployment.identity import Deployment
from hyperpod.errors import HyperPodError
from hyperpod.progress import Say
from hyperpod.stack.events import EventReporter
from hyperpod.stack.project import open_project
from hyperpod.stack.pulumi_cli import Pulumi
from hyperpod.stack.recovery import State, deployment_of, read_state, recover, refuse_another_run


@dataclass(frozen=True)
class Stack:
    file: Path
    pulumi: Pulumi
    state: State

    @classmethod
    def open(cls, file: Path, profile: str | None) -> "Stack":
        pulumi = open_project(file, profile)
        return cls(file, pulumi, read_state(pulumi))

    @property
    def deployment(self) -> Deployment | None:
        return deployment_of(self.state, self.pulumi)

    @property
    def profile(self) -> str | None:
        """The one asked for, else the one that the stack was made with."""
        return (self.deployment.profile or None) if self.deployment else self.pulumi.profile

    def up(self, say: Say, with_cost: bool) -> None:
        recover(self.pulumi, self.state, say)
        self.pulumi.operate("up", on_event=EventReporter(say, with_cost))

    def check_identity(self) -> None:
        deployment, named = self.deployment, read_identity(self.file)
        if deployment and (deployment.name, deployment.region) != named:
            raise HyperPodError(
                f"{self.file} names cluster {named[0]} in {named[1]}, "
                f"but its stack holds {deployment.name} in {deployment.region}",
                "put the old name and region back, then run `hp down` again",
            )

    def down(self, say: Say, permits: teardown.Permits) -> None:
        if deployment := self.deployment:
            if self.state.interrupted:
                refuse_another_run(self.pulumi, self.state)
            teardown.make_deletable(deployment, say, permits)
            recover(self.pulumi, self.state, say)
        self.pulumi.operate("destroy", on_event=EventReporter(say))


def read_deployed(cluster_file: Path, profile: str | None = None) -> Deployed:
    outputs = open_project(cluster_file, profile).json("stack", "output", "--json")
    if "deployed" not in outputs:
        raise HyperPodError(f"the cluster of {cluster_file} is not deployed", "run `hp up` first, or pass --offline")
    return Deployed(**outputs["deployed"])
