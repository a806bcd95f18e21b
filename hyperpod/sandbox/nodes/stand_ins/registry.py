"""Docker Hub, NGC and ECR as enroot meets them. Every image exists, bar the tag `missing`, and is nearly empty."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

_URI = re.compile(r"docker://(?:[^@#]+@)?(?:(?P<host>[^#]+)#)?(?P<image>[a-z0-9/._-]+)(?::(?P<tag>[\w.:-]+))?")
_ECR = re.compile(r"\d{12}\.dkr\.ecr\.[a-z0-9-]+\.amazonaws\.com")
_TRAINING_IMAGES = ("smdistributed-modelparallel", "hyperpod-recipes")


def pull(uri: str, credentials: Path, folder: Path) -> None:
    if not (parts := _URI.fullmatch(uri)):
        sys.exit(f"[ERROR] Invalid image reference: {uri}")
    host, image, tag = parts["host"] or "registry-1.docker.io", parts["image"], parts["tag"] or "latest"
    print("[INFO] Querying registry for permission grant", file=sys.stderr)
    refused = "401 Unauthorized" if not _allowed(host, image, credentials) else "404 Not Found" * (tag == "missing")
    if refused:
        sys.exit(f"[ERROR] URL https://{host}/v2/{image}/manifests/{tag} returned error code: {refused}")
    print("[INFO] Downloading 1 missing layers...", file=sys.stderr)
    for name in ("etc", "root", "tmp", "usr/local/bin"):
        (folder / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (folder / name).symlink_to(f"usr/{name}")
    (folder / "etc/os-release").write_text(f'PRETTY_NAME="a stand-in for {host}/{image}:{tag}"\n')
    (folder / "etc/environment").write_text("PATH=/usr/local/bin:/usr/sbin:/usr/bin\n")
    if image in _TRAINING_IMAGES:
        shutil.copy(Path(__file__).with_name("trainer.py"), folder / "usr/local/bin/torchrun")


def _allowed(host: str, image: str, credentials: Path) -> bool:
    if _ECR.fullmatch(host):
        return bool(_password(credentials, host, "AWS"))
    if host == "nvcr.io" and not image.startswith("nvidia/"):
        return all(_password(credentials, name, "$oauthtoken") for name in (host, "authn.nvidia.com"))
    return "." not in image.split("/")[0]  # a registry written without `#` is looked for on Docker Hub


def _password(credentials: Path, host: str, login: str) -> str:
    start = f"machine {host} login {login} password "
    lines = credentials.read_text().splitlines() if credentials.exists() else []
    password = next((line.removeprefix(start) for line in lines if line.startswith(start)), "")
    if password.startswith("$"):
        return subprocess.check_output(["bash", "-c", f'printf %s "{password}"'], text=True)
    return password
