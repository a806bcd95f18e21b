"""Which cluster a command acts on: the one in a cluster file, or any other by name; and as whom."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hyperpod.aws.session import Aws

if TYPE_CHECKING:
    from hyperpod.config.model import Cluster

DEFAULT_FILE = Path("cluster.yaml")
DEFAULT_USER = "ubuntu"


class Target:
    """Nothing is read until it is needed, so a command that needs no cluster file works without one."""

    def __init__(
        self,
        cluster: str | None = None,
        region: str | None = None,
        profile: str | None = None,
        file: str | Path | None = None,
        user: str = DEFAULT_USER,
        identity: str | Path | None = None,
    ) -> None:
        self.user, self.identity = user, identity  # the account on the nodes, and the key if it is not ours
        self._cluster, self.region_option, self.profile = cluster, region, profile
        self.file = None if cluster else Path(file or DEFAULT_FILE)

    @cached_property
    def _named(self) -> tuple[str, str | None]:
        if self.file is None:
            return str(self._cluster), self.region_option
        # Only these two keys: a mistake elsewhere in the file must not lock anyone out.
        from hyperpod.config.identity import read_identity

        name, region = read_identity(self.file)
        return name, self.region_option or region

    @property
    def name(self) -> str:
        return self._named[0]

    @property
    def is_named(self) -> bool:
        """False if no option names a cluster and there is no cluster file here."""
        return self.file != DEFAULT_FILE or DEFAULT_FILE.exists()

    @property
    def chosen_profile(self) -> str | None:
        """The profile in effect. Keys in the environment overrule one that is named only there."""
        if self.profile or os.environ.get("AWS_ACCESS_KEY_ID"):
            return self.profile
        return os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE")

    @property
    def region(self) -> str:
        return self.aws.region

    @cached_property
    def aws(self) -> Aws:
        return Aws(self._named[1], self.profile)

    @cached_property
    def config(self) -> "Cluster | None":
        """The checked cluster file; None when the cluster was given by name."""
        from hyperpod.config.load import load_cluster

        return load_cluster(self.file) if self.file else None
