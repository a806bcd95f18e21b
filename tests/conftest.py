"""No test can reach AWS, a metadata address, or the real SSH, Pulumi and `hp` files of whoever runs it."""

import ipaddress
import os
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from hyperpod import waiting
from hyperpod.aws.cluster import LiveCluster
from hyperpod.sandbox.cache import cache
from hyperpod.sandbox.control import Sandbox
from hyperpod.sandbox.environment import NOT_INHERITED

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

REAL_ENVIRONMENT = dict(os.environ)
SHARED_FOLDER = pytest.StashKey[Path]()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long tests, marked `full`")
    parser.addoption("--aws", action="store_true", help="run only the tests marked `aws`, on your real account")


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, which the commands that tests interrupt would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "full: long, so run only with --full, as `make test-rest` does")
    config.addinivalue_line("markers", "aws: with --aws, runs on a real account and costs money")
    config.addinivalue_line("markers", "alone: has the shared cluster to itself")
    if worker := getattr(config, "workerinput", None):
        config.stash[SHARED_FOLDER] = Path(worker["shared_folder"])
        return
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    # Not under pytest's own folder, whose long name leaves no room for the sockets in it.
    config.stash[SHARED_FOLDER] = folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hp-")))
    cleanup.enter_context(Sandbox(folder / "sandbox").stopped_afterwards())


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared_folder"] = str(node.config.stash[SHARED_FOLDER])


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        if config.getoption("--aws"):
            return item.get_closest_marker("aws")
        return config.getoption("--full") or not item.get_closest_marker("full")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and arguments[0].family in (socket.AF_INET, socket.AF_INET6):
        host = arguments[1][0]
    else:
        return
    if not is_local(host):
        pytest.fail(f"a test tried to reach {host}")


def is_local(host):
    try:
        return host in (None, "", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@pytest.fixture(scope="session")
def shared_folder(request):
    """The same for all of pytest-xdist's workers."""
    return request.config.stash[SHARED_FOLDER]


@pytest.fixture(scope="session")
def real_environment():
    """The variables that pytest was started with: for installing packages, and for --aws."""
    return REAL_ENVIRONMENT


@pytest.fixture(scope="session", autouse=True)
def isolated_session(request, tmp_path_factory):
    if request.config.getoption("--aws"):
        yield
        return
    sys.addaudithook(refuse_other_hosts)
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HP_SANDBOX_CACHE", str(cache()))
        for name in [*os.environ]:
            if name.startswith((*NOT_INHERITED, "XDG_", "HF_")):
                patch.delenv(name)
        for name, value in {
            "HOME": home,
            "HP_HOME": home / ".hyperpod",
            "HP_SSH_CONFIG": home / ".ssh" / "config",
            "HP_SANDBOX": home / "sandbox",
            "PULUMI_HOME": home / ".pulumi",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "BOTO_CONFIG": os.devnull,
            "no_proxy": "127.0.0.1,localhost",
        }.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture
def clock(monkeypatch):
    """Waiting takes no time; `.now` is how long it would have taken."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(waiting, "time", clock)
    return clock


@pytest.fixture(scope="session")
def live():
    """`live(groups, ClusterStatus=...)` is a cluster as DescribeCluster would give it."""
    usual = {"ClusterName": "c", "ClusterArn": "arn", "ClusterStatus": "InService"}
    return lambda groups, **more: LiveCluster.parse(usual | {"InstanceGroups": groups} | more)
