import json
import os

import pytest

from hyperpod.config.bundle import node_settings
from hyperpod.config.model import Cluster, Group
from hyperpod.config.render import placeholders
from hyperpod.lifecycle_scripts import log
from hyperpod.lifecycle_scripts.node import Node
from hyperpod.lifecycle_scripts.settings import SETTINGS_FILE, Report, load_settings


@pytest.fixture
def log_file(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "LOG_FILE", tmp_path / "provisioning.log")
    return log.LOG_FILE


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    cluster = Cluster("demo", "us-west-2", (Group("head", "controller", "ml.c5.xlarge"),))
    (folder / SETTINGS_FILE).write_text(json.dumps(node_settings(cluster, placeholders(cluster))))
    return load_settings(folder)


@pytest.fixture
def node(settings, log_file):
    return Node(settings, Report(), "worker", "10.1.0.5", step="test")


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Put a shell script on PATH in place of one of the node's programs."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def write(name, body):
        (folder / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{body}\n")
        (folder / name).chmod(0o755)

    return write
