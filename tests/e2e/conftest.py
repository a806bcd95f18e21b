"""One sandbox and one cluster serve every test, across all of pytest-xdist's workers."""

import contextlib
import fcntl
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import boto3
import pytest

from hyperpod.config.identity import read_identity
from hyperpod.sandbox.control import Sandbox
from hyperpod.sandbox.environment import MARK
from hyperpod.sandbox.nodes.machine import machines

REGION = "us-west-2"
SHARED_CLUSTER = """\
name: shared
region: us-west-2
groups:
  - {{name: controller, role: controller, type: ml.c5.xlarge}}
  - {{name: login, role: login, type: ml.m5.xlarge}}
  - {{name: workers, role: worker, type: ml.g6e.12xlarge, count: 2}}
users:
  - {{name: ana, uid: 2001, public_keys: ["{key}"]}}
"""


class Account:
    """Runs commands in one environment: a sandbox's or, with --aws, the real one."""

    def __init__(self, env, cwd):
        self.env, self._cwd = env, cwd

    def popen(self, *argv, cwd=None, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [*map(str, argv)], cwd=cwd or self._cwd, env=self.env | (env or {}), **(pipes | options)
        )

    def run(self, *argv, cwd=None, env=None, check=True, input="", timeout=None):
        argv = [*map(str, argv)]
        result = subprocess.run(
            argv,
            cwd=cwd or self._cwd,
            env=self.env | (env or {}),
            input=input,
            timeout=timeout,
            capture_output=True,
            text=isinstance(input, str),
        )
        if check and result.returncode:
            pytest.fail(f"{shlex.join(argv)} exited with {result.returncode}\n{result.stdout}\n{result.stderr}")
        return result

    def client(self, service, region=REGION):
        return boto3.client(service, region_name=region)


class LocalAccount(Account):
    def __init__(self, sandbox, cwd):
        super().__init__(sandbox.environment(), cwd)
        self.control, self.folder, self.url = sandbox.control, sandbox.folder, sandbox.url
        self._session = boto3.Session("sandbox", "sandbox")
        self.scopes = set()

    def client(self, service, region=REGION):
        return self._session.client(service, region_name=region, endpoint_url=self.url)

    def faults(self, *, scope, **switches):
        """Set switches until the test ends. Other tests are running, so they need a cluster's name or an access key."""
        self.scopes.add(scope)
        self.control("faults", {"scope": scope, **switches})

    def reset_faults(self):
        while self.scopes:
            self.control("faults", {"scope": self.scopes.pop(), "reset": True})

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls.jsonl").read_text().split("\n")[:-1]]

    def node_exec(self, cluster, group, *argv, index=0, **options):
        """Run a command in a node from outside, as root unless `user` says otherwise."""
        return machines(self.folder, cluster, group)[index].run([*map(str, argv)], **options)

    @staticmethod
    def wait_for(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"still not so after {seconds} s"
            time.sleep(0.1)
        return value


class Cluster:
    """A folder with a cluster file in it."""

    def __init__(self, sandbox, folder):
        self.sandbox, self.folder, self.file = sandbox, folder, folder / "cluster.yaml"

    @property
    def name(self):
        return read_identity(self.file)[0]

    def write(self, yaml_text):
        self.folder.mkdir(exist_ok=True)
        self.file.write_text(yaml_text)
        prepare = "import pathlib, hyperpod.stack.project as p; p.prepare_project(pathlib.Path('cluster.yaml'))"
        self.run("python", "-c", prepare)

    def run(self, *argv, **options):
        return self.sandbox.run(*argv, **{"cwd": self.folder, **options})

    def hp(self, *arguments, **options):
        return self.run("hp", *arguments, **options)

    def up(self, **options):
        return self.run("pulumi", "up", "--yes", "--skip-preview", **options)

    def machines(self, group=None):
        return machines(self.sandbox.folder, self.name, group)

    def node_exec(self, group, *argv, **options):
        return self.sandbox.node_exec(self.name, group, *argv, **options)


@contextlib.contextmanager
def locked(path, mode=fcntl.LOCK_EX):
    with open(path, "a") as file:
        fcntl.flock(file, mode)
        yield


@pytest.fixture(scope="session")
def sandbox(shared_folder, tmp_path_factory):
    started = Sandbox(shared_folder / "sandbox")
    started.start(print)
    return LocalAccount(started, tmp_path_factory.mktemp("cwd"))


@pytest.fixture(autouse=True)
def faults_end_with_their_test(request):
    sandbox = request.getfixturevalue("sandbox") if "sandbox" in request.fixturenames else None
    yield
    if sandbox:
        sandbox.reset_faults()


@pytest.fixture
def account(request, real_environment, tmp_path):
    """The sandbox, or with --aws the account and Pulumi set-up of whoever runs the tests."""
    if request.config.getoption("--aws"):
        path = f"{Path(sys.executable).parent}:{real_environment['PATH']}"
        return Account(real_environment | {"PATH": path}, tmp_path)
    return request.getfixturevalue("sandbox")


@pytest.fixture
def inside(sandbox, monkeypatch):
    """Give this process the sandbox's environment, for tests of the Python API."""
    for name, value in sandbox.env.items():
        if name != MARK:
            monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def cluster(sandbox, shared_folder):
    """The shared cluster. `cluster.ana_key` is the private key of its user `ana`."""
    shared = Cluster(sandbox, shared_folder / "cluster")
    shared.ana_key, verdict = shared_folder / "ana", shared_folder / "cluster-verdict"
    with locked(shared_folder / "cluster.lock"):
        if not verdict.exists():
            verdict.write_text("the shared cluster did not come up: see the first test that used it")
            sandbox.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "ana", "-f", shared.ana_key)
            shared.write(SHARED_CLUSTER.format(key=shared.ana_key.with_suffix(".pub").read_text().strip()))
            shared.up()
            verdict.write_text("")
    assert not verdict.read_text(), verdict.read_text()
    return shared


@pytest.fixture(autouse=True)
def turn_on_the_shared_cluster(request, shared_folder):
    """A test marked `alone` waits for the others on the shared cluster to end, and holds new ones back."""
    if "cluster" not in request.fixturenames:
        yield
        return
    mode = fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH
    with contextlib.ExitStack() as turn:
        with locked(shared_folder / "queue.lock"):  # or a stream of sharers would starve one that needs it alone
            turn.enter_context(locked(shared_folder / "turn.lock", mode))
        yield


@pytest.fixture
def new_cluster(sandbox, tmp_path):
    """`new_cluster(yaml_text)` brings up a cluster of the test's own. Its name must be unique in the suite."""
    made = []

    def make(yaml_text, up=True):
        own = Cluster(sandbox, tmp_path / f"cluster-{len(made)}")
        own.write(yaml_text)
        made.append(read_identity(own.file))
        if up:
            own.up()
        return own

    yield make
    sandbox.reset_faults()
    # Only nodes cost anything here, so the rest stays until the sandbox stops.
    for name, region in made:
        sagemaker = sandbox.client("sagemaker", region)
        with contextlib.suppress(sagemaker.exceptions.ClientError):
            sagemaker.delete_cluster(ClusterName=name)
