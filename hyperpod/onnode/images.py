"""Container images: their folders, and the job that imports one."""

from __future__ import annotations

import base64
import json
import os
import platform
import pwd
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError
from hyperpod.files import replacing, write_file
from hyperpod.onnode.folders import SHARED, nearest_existing, shared_home
from hyperpod.portable.slurm import Slurm
from hyperpod.programs import attempt, run, succeeds

ABANDONED_AFTER = 6 * 3600  # without a write to it, a partial file belongs to no live import
GB = 10**9
UNPACKED = 2.5  # times the download; AWS's settings for enroot leave the squashfs file uncompressed too
LEAST = GB  # the download that is assumed when the registry does not say
DISKS = ("/opt/dlami/nvme", "/opt/sagemaker", "/var/tmp")
ENROOT_CONF = Path("/etc/enroot/enroot.conf")
_MANIFESTS = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        *("docker.distribution.manifest.list.v2", "docker.distribution.manifest.v2"),
        *("oci.image.index.v1", "oci.image.manifest.v1"),
    )
)


def folders() -> list[Path]:
    """The second is for someone who cannot write to the first, on a cluster that we did not set up."""
    return [SHARED / "images", shared_home() / "images"]


def describe(path: Path) -> dict[str, Any]:
    found, reference = path.stat(), None
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(path.with_suffix(".json").read_bytes())
        reference = record["reference"] if record["size"] == found.st_size else None  # else it was replaced by hand
    owner = str(found.st_uid)
    with suppress(KeyError):
        owner = pwd.getpwuid(found.st_uid).pw_name
    facts = {"size": found.st_size, "modified": int(found.st_mtime), "owner": owner, "reference": reference}
    return {"name": path.stem, "path": str(path), **facts}


def listing() -> dict[str, Any]:
    shared, own = folders()
    folder = shared if os.access(shared, os.W_OK) or (shared.parent.is_dir() and not shared.exists()) else own
    found = (path for place in (shared, own) for path in sorted(place.glob("[!.]*.sqsh")) if path.is_file())
    free = shutil.disk_usage(nearest_existing(folder)).free
    return {"folder": str(folder), "free": free, "images": list(map(describe, found))}


def prepare() -> dict[str, Any]:
    shared, own = folders()
    if shared.parent.is_dir() and not shared.exists():
        for prefix in ([], ["sudo", "-n"]):
            if succeeds([*prefix, "install", "-d", "-m", "1777", str(shared)]):
                break
    folder = shared if os.access(shared, os.W_OK) else own
    folder.mkdir(parents=True, exist_ok=True)
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER:
                partial.unlink()
    return {**listing(), "folder": str(folder)}


def users(image: str) -> list[str]:
    """The queued jobs whose script, or a script beside it, names the image."""
    found = set()
    for job, command in {(job.array, job.command) for job in Slurm().active()}:
        script = Path(command)
        beside = script.parent.glob("*_submission.sh") if script.name == "job.sbatch" else ()
        with suppress(OSError):
            texts = (path.read_bytes() for path in (script, *beside) if path.stat().st_size < 1 << 20)
            if any(image.encode() in text for text in texts):
                found.add(job)
    return sorted(found)


def remove(image: str) -> None:
    Path(image).unlink()
    Path(image).with_suffix(".json").unlink(missing_ok=True)


def evaluate(text: str) -> str:
    """What enroot makes of a value in its settings or credentials, such as `$(id -u)`."""
    done = attempt(["bash", "-c", f'printf %s "{text}"'])
    sys.stderr.buffer.write(done.stderr)
    return done.stdout.decode()


def download_size(repository_url: str, version: str, login: tuple[str, str] | None) -> int:
    def get(url: str, authorization: str | None) -> Any:
        request = urllib.request.Request(url, headers={"Accept": _MANIFESTS})
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        with urllib.request.urlopen(request, timeout=20) as reply:
            return json.load(reply)

    url = f"{repository_url}/manifests/"
    authorization = login and "Basic " + base64.b64encode(":".join(login).encode()).decode()
    try:
        manifest = get(url + version, authorization)
    except urllib.error.HTTPError as refusal:
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', refusal.headers.get("WWW-Authenticate", "")))
        grant = get(f"{challenge.pop('realm')}?{urllib.parse.urlencode(challenge)}", authorization)
        authorization = f"Bearer {grant.get('token') or grant['access_token']}"
        manifest = get(url + version, authorization)
    if "manifests" in manifest:
        ours = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        digests = {entry["platform"]["architecture"]: entry["digest"] for entry in reversed(manifest["manifests"])}
        manifest = get(url + digests[ours], authorization)
    return sum(layer["size"] for layer in manifest["layers"])


def scratch_disk() -> Path:
    """The roomiest local folder that we may write in. Layers cannot be unpacked on Lustre."""
    settings = ENROOT_CONF.read_text() if ENROOT_CONF.exists() else ""
    configured = [evaluate(text.strip()) for text in re.findall(r"(?m)^ENROOT_TEMP_PATH[ \t=]+(.+)", settings)]
    folders = [Path(path) for path in (*configured, *DISKS) if os.access(path, os.W_OK)]
    local = [path for path in folders if path.resolve().parts[:2] != SHARED.parts]
    return max(local, key=lambda path: shutil.disk_usage(path).free // GB)


def check_space(download: int, scratch: Path, destination: Path) -> None:
    for folder, need, fix in (
        (scratch, download * (1 + UNPACKED), "free some space there, or use a worker group with NVMe or more disk_gb"),
        (destination, download * UNPACKED, "remove images with `hp image rm`, or grow fsx.size_gib"),
    ):
        if (free := shutil.disk_usage(folder).free) < need:
            raise HyperPodError(
                f"the import needs about {need / GB:.0f} GB in {folder}, which has {free / GB:.1f} free", fix
            )


def enroot_environment(request: dict[str, Any], scratch: Path) -> dict[str, str]:
    """The cache is ours alone, since enroot keeps its token there, and the layers are of no use afterwards."""
    environment = {**os.environ, "ENROOT_TEMP_PATH": str(scratch), "ENROOT_CACHE_PATH": str(scratch / "layers")}
    if login := request["login"]:
        lines = (f"machine {host} login {user_name(login)} password {login['password']}\n" for host in login["hosts"])
        (scratch / ".credentials").write_text("".join(lines))
        environment["ENROOT_CONFIG_PATH"] = str(scratch)
    return environment


def user_name(login: dict[str, Any]) -> str:
    return str(login.get("user") or os.environ[login["user_from"]])


def through_docker(request: dict[str, Any], scratch: Path) -> dict[str, str]:
    """Before 3.5 enroot cannot log in to ECR. Docker can, with a helper that asks AWS each time."""
    helper = scratch / "docker-credential-hp"
    answer = f"""printf '{{"Username": "AWS", "Secret": "%s"}}' "{request["login"]["password"]}" """
    helper.write_text(f"#!/bin/sh\ncat >/dev/null\n{answer}\n")
    helper.chmod(0o700)
    (scratch / "config.json").write_text(json.dumps({"credHelpers": {request["registry"]: "hp"}}))
    return {"DOCKER_CONFIG": str(scratch), "PATH": f"{scratch}:{os.environ['PATH']}"}


def run_enroot(uri: str, partial: Path, environment: dict[str, str], download: int | None) -> None:
    with subprocess.Popen(["enroot", "import", "-o", str(partial), uri], env=environment) as enroot:
        while enroot.poll() is None:
            try:
                enroot.wait(10)
            except subprocess.TimeoutExpired:
                with suppress(FileNotFoundError):  # a layer was renamed meanwhile
                    print(progress(Path(environment["ENROOT_CACHE_PATH"]), partial, download), flush=True)
    if enroot.returncode:
        raise HyperPodError(f"enroot could not import {uri}")


def progress(layers: Path, partial: Path, download: int | None) -> str:
    if partial.exists():
        return f"written {partial.stat().st_size / GB:.1f} GB"
    arrived = sum(path.stat().st_size for path in layers.glob("*")) / GB
    return f"downloaded {arrived:.1f} GB" + (f" of about {download / GB:.1f}" if download else "")


def ask_size(request: dict[str, Any]) -> int | None:
    login = request["login"]
    password = login and evaluate(login["password"])
    if login and not password:
        fix = "check that the workers' role may pull from it" if request["is_ecr"] else "check the secret"
        raise HyperPodError(f"could not log in to {request['registry']}", fix)
    url = f"https://{request['registry']}/v2/{request['repository']}"
    try:
        return download_size(url, request["version"], login and (user_name(login), password))
    except (OSError, ValueError, KeyError) as error:
        print(f"the registry did not tell the image's size ({error})", flush=True)
        return None


def import_image(as_json: str) -> None:
    request = json.loads(as_json)
    if not shutil.which("enroot"):
        raise HyperPodError(f"{platform.node()} has no enroot, so it cannot import or run images")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    image, disk, download = Path(request["path"]), scratch_disk(), ask_size(request)
    check_space(download or LEAST, disk, image.parent)
    draft = image.with_name(f".{image.stem}.{os.urandom(4).hex()}.partial")
    scratch = Path(tempfile.mkdtemp(prefix="hp-import-", dir=disk))
    try:
        uri, environment = request["uri"], enroot_environment(request, scratch)
        version = re.findall(r"\d+", run(["enroot", "version"], env=environment))
        if request["is_ecr"] and [int(number) for number in version[:2]] < [3, 5]:
            uri, environment = f"dockerd://{request['reference']}", {**environment, **through_docker(request, scratch)}
        with replacing(image, request["replace"], str(draft)):
            run_enroot(uri, draft, environment, download)
            draft.chmod(0o644)
            record = {"version": 1, "reference": request["reference"], "size": draft.stat().st_size}
        write_file(image.with_suffix(".json"), json.dumps(record) + "\n", 0o644)
    except FileExistsError:
        print(f"{image} appeared meanwhile, and is left as it is")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
