import pytest

from hyperpod.access.roster import Node, Roster, numbered


@pytest.fixture(autouse=True)
def own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HP_HOME", str(tmp_path / "hp home"))
    monkeypatch.setenv("HP_SSH_CONFIG", str(tmp_path / "ssh" / "config"))


@pytest.fixture
def make_roster():
    def make(name="ml", region="us-west-2", account="111111111111", login="Running"):
        nodes = [
            Node("i-0000000a", "gpu", "worker", "ip-10-0-0-10", "Running"),
            Node("i-0000000b", "gpu", "worker", "ip-10-0-0-9", "Pending"),
            Node("i-0000000c", "gpu-2", "worker", "ip-10-0-0-1", "Running"),
            Node("i-0000000d", "head", "controller", "ip-10-0-0-2", "Running"),
            *([Node("i-0000000e", "door", "login", "ip-10-0-0-3", login)] if login else []),
        ]
        roles = {node.group: node.role for node in nodes} | {"paused": "worker"}
        arn = f"arn:aws:sagemaker:{region}:{account}:cluster/{name.replace('-', '').ljust(12, '0')}"
        return Roster(name, arn, "InService", roles, numbered(nodes))

    return make
