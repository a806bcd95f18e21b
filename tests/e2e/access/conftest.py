import contextlib
import secrets

import pytest

from hyperpod.access.openssh import close_masters
from hyperpod.sandbox.cloud.workshop import build_workshop
from hyperpod.sandbox.nodes.machine import machines


class Laptop:
    """Someone who has never logged in. Their own access key tells their calls from other tests'."""

    def __init__(self, sandbox, folder, cluster):
        self.sandbox, self.folder, self.key = sandbox, folder, f"laptop{secrets.token_hex(4)}"
        self.home, self.ssh_config = folder / "my 100% home", folder / "ssh" / "config"
        self.env = {"HP_HOME": str(self.home), "HP_SSH_CONFIG": str(self.ssh_config), "AWS_ACCESS_KEY_ID": self.key}
        self.target, self._seen = ["--cluster", cluster, "--region", "us-west-2"], 0

    def argv(self, command, *arguments):
        return ["hp", *command.split(), *self.target, *arguments]

    def run(self, *argv, env=None, **options):
        return self.sandbox.run(*argv, env=self.env | (env or {}), cwd=self.folder, timeout=120, **options)

    def hp(self, command, *arguments, **options):
        return self.run(*self.argv(command, *arguments), **options)

    def start(self, command, *arguments, **options):
        return self.sandbox.popen(*self.argv(command, *arguments), env=self.env, cwd=self.folder, **options)

    def new_calls(self):
        """The operations that succeeded since this was last asked."""
        own = [call for call in self.sandbox.calls() if call["caller"] == self.key]
        new, self._seen = own[self._seen :], len(own)
        return [call["operation"] for call in new if call["status"] == 200]

    def hang_up(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HP_HOME", str(self.home))
            for cluster in self.home.glob("clusters/*"):
                close_masters(cluster.name)


class Foreign:
    """A cluster made by hand: groups `head` and `workers`, no Slurm running, no shared home and no data bucket."""

    def __init__(self, sandbox, name):
        self.sandbox, self.name, self.sagemaker = sandbox, name, sandbox.client("sagemaker")
        self.workshop = build_workshop(sandbox.client, name)

    def describe(self):
        return self.sagemaker.describe_cluster(ClusterName=self.name)

    def create(self, workers=1):
        self.sagemaker.create_cluster(**self.workshop.request(workers))
        self.sandbox.wait_for(lambda: self.describe()["ClusterStatus"] in ("InService", "Failed"))
        return self

    def delete(self):
        with contextlib.suppress(self.sagemaker.exceptions.ResourceNotFound):
            self.sagemaker.delete_cluster(ClusterName=self.name)
        pages = self.sagemaker.get_paginator("list_clusters")
        self.sandbox.wait_for(lambda: self.name not in pages.paginate().search("ClusterSummaries[].ClusterName"))

    def machine(self, group):
        return machines(self.sandbox.folder, self.name, group)[0]


@pytest.fixture
def laptop(sandbox, tmp_path):
    return lambda cluster: Laptop(sandbox, tmp_path, cluster.name)


@pytest.fixture
def foreign(sandbox):
    """Not yet created."""
    cluster = Foreign(sandbox, f"theirs-{secrets.token_hex(3)}")
    yield cluster
    sandbox.reset_faults()
    cluster.delete()
