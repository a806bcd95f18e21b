import json
import os
import platform
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.images.importing import import_spec
from hyperpod.images.reference import parse_reference
from hyperpod.onnode import images
from hyperpod.onnode.images import GB

ECR = "123456789012.dkr.ecr.us-west-2.amazonaws.com"


class Registry(BaseHTTPRequestHandler):
    """Grants a token to `me`, and has an image for two kinds of machine."""

    def do_GET(self):
        index = [{"digest": kind, "platform": {"architecture": kind}} for kind in ("arm64", "amd64")]
        pages = {
            ("/token?service=hub&scope=repository%3Aa%3Apull", "Basic bWU6a2V5"): {"token": "granted"},
            ("/v2/a/manifests/1", "Bearer granted"): {"manifests": index},
            ("/v2/a/manifests/amd64", "Bearer granted"): {"layers": [{"size": 3}, {"size": 4}]},
            ("/v2/a/manifests/arm64", "Bearer granted"): {"layers": [{"size": 100}]},
        }
        page = pages.get((self.path, self.headers["Authorization"]))
        self.send_response(200 if page else 401)
        realm = f"http://{self.headers['Host']}/token"
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="hub",scope="repository:a:pull"')
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass


def test_the_size_is_that_of_this_machines_layers(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            assert images.download_size(f"http://127.0.0.1:{server.server_port}/v2/a", "1", ("me", "key")) == 7
        finally:
            server.shutdown()


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Disks of given sizes, and an enroot that writes what it was told into the image."""
    for name in ("nvme", "volume", "root", "images", "bin"):
        (tmp_path / name).mkdir()
    free = {"nvme": 3000 * GB, "volume": 500 * GB, "root": 60 * GB, "images": 1000 * GB}
    programs = {
        "aws": "echo a-password",
        "enroot": """[ "$1" = version ] && exec echo "$VERSION"
            echo "$4" >"$3"
            if [ -n "$DOCKER_CONFIG" ]; then docker-credential-hp get </dev/null >>"$3"; fi
            ! grep -r a-password "$ENROOT_TEMP_PATH" && [ -z "$FAIL" ]""",
    }
    for name, text in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("VERSION", "3.5.0")
    monkeypatch.setattr(images, "DISKS", [str(tmp_path / name) for name in ("nvme", "volume", "root")])
    monkeypatch.setattr(images, "ENROOT_CONF", tmp_path / "enroot.conf")
    monkeypatch.setattr(images, "download_size", lambda *_: 8 * GB)
    monkeypatch.setattr(images.signal, "signal", lambda *_: None)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free[path.name]))
    image = tmp_path / "images/a.sqsh"
    spec = import_spec(parse_reference(f"{ECR}/a:1"), str(image), False, SimpleNamespace(secrets=[], nodes=[]))
    return SimpleNamespace(free=free, image=image, run=lambda: images.import_image(spec.command[0]))


@pytest.mark.parametrize(("absent", "chosen"), [([], "nvme"), (["nvme"], "volume"), (["nvme", "volume"], "root")])
def test_layers_are_unpacked_on_the_roomiest_disk_whatever_is_commented_out(node, tmp_path, absent, chosen):
    (tmp_path / "enroot.conf").write_text(f"#ENROOT_TEMP_PATH {tmp_path}/images\n")
    for name in absent:
        (tmp_path / name).rmdir()
    assert images.scratch_disk() == tmp_path / chosen


@pytest.mark.parametrize(("full", "needed"), [(["images"], 20), (["nvme", "volume", "root"], 28)])
def test_too_little_space_is_refused_before_anything_is_downloaded(node, full, needed):
    node.free.update(dict.fromkeys(full, 15 * GB))
    with pytest.raises(HyperPodError, match=rf"needs about {needed} GB in .*{full[0]}, which has 15\.0 free"):
        node.run()
    assert not any(node.image.parent.iterdir())


def test_an_import_leaves_the_image_its_record_and_nothing_else(node, tmp_path):
    node.run()
    assert node.image.read_text() == f"docker://{ECR}#a:1\n"
    assert json.loads(node.image.with_suffix(".json").read_text())["reference"] == f"{ECR}/a:1"
    assert sorted(os.listdir(node.image.parent)) + os.listdir(tmp_path / "nvme") == ["a.json", "a.sqsh"]


def test_a_failed_import_leaves_nothing(node, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIL", "1")
    with pytest.raises(HyperPodError, match="could not import"):
        node.run()
    assert os.listdir(node.image.parent) + os.listdir(tmp_path / "nvme") == []


def test_an_image_that_appeared_meanwhile_is_not_overwritten(node):
    node.image.write_text("someone's work")
    node.run()
    assert (node.image.read_text(), os.listdir(node.image.parent)) == ("someone's work", ["a.sqsh"])


def test_old_enroot_pulls_from_ecr_through_docker_with_no_stored_password(node, monkeypatch):
    monkeypatch.setenv("VERSION", "3.4.1")
    node.run()
    uri, credentials = node.image.read_text().splitlines()
    assert (uri, json.loads(credentials)) == (f"dockerd://{ECR}/a:1", {"Username": "AWS", "Secret": "a-password"})


def test_a_refused_ecr_login_stops_the_import(node, tmp_path):
    (tmp_path / "bin/aws").write_text("#!/bin/sh\nexit 254\n")
    with pytest.raises(HyperPodError, match=f"could not log in to {ECR}"):
        node.run()
