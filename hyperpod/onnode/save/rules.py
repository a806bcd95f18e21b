"""What is left out of a save. When in doubt a file is saved: only known secrets and known caches are listed."""

from __future__ import annotations

import filecmp
import json
import os
import re

DRAFT_PREFIX = ".hp-restoring-"
SKELETONS = ("/etc/skel", "/home/ubuntu")
SECRET_LIMIT = 32 * 1024  # no key or token is longer

_SECRETS = r"""
    \.hyperpod/secrets/ | \.aws/(credentials|sso/cache/|cli/cache/|login/cache/) | \.gnupg/ | \.kube/config
    | \.(netrc|git-credentials|pypirc|pgpass|s3cfg) | \.docker/config\.json | \.kaggle/kaggle\.json
    | \.config/(enroot/\.credentials|gh/hosts\.yml|gcloud/|rclone/rclone\.conf)
    | \.?huggingface/(token|stored_tokens)
    | \.ssh/authorized_keys  # a restore must not let back in someone who was shut out
    | \.ssh/id_[^/]*\.pub  # without its private half, it would only keep a new pair from being made
"""
_CACHES = rf"""
    __pycache__/[^/]*\.pyc | \.cache/(pip|uv|hyperpod-kit|fontconfig|matplotlib|torch_extensions)/
    | \.cache/huggingface/(hub/(models|datasets)--[^/]*/blobs|hub/\.locks|xet)/
    | \.ssh/hyperpod-kit_known_hosts  # the next cluster's nodes have other keys at the same addresses
    | \.triton/cache/ | \.nv/ComputeCache/ | \.npm/_cacache/ | (\.conda|(ana|mini)conda3|miniforge3)/pkgs/
    | \.(vscode|cursor)-server/(bin|cli|extensions|data/logs)/ | {re.escape(DRAFT_PREFIX)}[0-9a-f]{{16}}
"""
_LEFT_OUT = re.compile(rf"(?:^|/)(?:(?P<secret>{_SECRETS})|(?P<cache>{_CACHES}))\Z", re.VERBOSE)
_IMAGE = re.compile(r"(images/[^/]+)\.(sqsh|json)")
_SECRET_CONTENT = re.compile(
    rb"\s*(-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----|PuTTY-User-Key-File-|hf_[A-Za-z]{30,}\s*\Z)"
)


def left_out_as(root: str, path: str) -> str | None:
    """The reason, "secret" or "cache", if there is one. It is asked of a folder before anything in it."""
    if image := _IMAGE.fullmatch(path):
        return "cache" if _came_from_a_registry(f"{root}/{image[1]}") else None
    match = _LEFT_OUT.search(path)
    return match.lastgroup if match else None


def _came_from_a_registry(image: str) -> bool:
    """Then a note beside it gives its size. Any other image, or one written over since, is someone's work."""
    try:
        with open(f"{image}.json", "rb") as note:
            return bool(json.load(note)["size"] == os.path.getsize(f"{image}.sqsh"))
    except (OSError, ValueError, LookupError, TypeError):
        return False


def is_secret(content: bytes) -> bool:
    return len(content) <= SECRET_LIMIT and bool(_SECRET_CONTENT.match(content))


def is_skeleton(file: str) -> bool:
    """A start-up file as every new home gets it. It must not take the place of an edited one that was saved."""
    name = os.path.basename(file)
    models = [f"{skeleton}/{name}" for skeleton in SKELETONS if name in (".bashrc", ".profile", ".bash_logout")]
    return any(os.path.isfile(model) and filecmp.cmp(model, file, shallow=False) for model in models)
