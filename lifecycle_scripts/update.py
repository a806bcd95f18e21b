"""Bring a running node up to date from the scripts bucket.

`hp` runs the copy that is already on the node, so these arguments, and the keys of node_settings.json that are
named here, must mean the same in every later version.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.portable.s3 import S3Url

from .aws import RoleClient
from .host import ensure_file
from .settings import INSTALLED, SETTINGS_FILE

USER_KEYS = ("users", "users_revision", "shared_folders")


def prepare(folder: Path, revisions: list[str], only_users: bool) -> None:
    """Fill a folder as HyperPod would, refusing anything but the revisions asked for."""
    current = json.loads((INSTALLED / SETTINGS_FILE).read_bytes())
    aws, (bucket, prefix) = RoleClient(current["region"]), S3Url.of(current["source"])

    def download(name: str) -> bytes:
        return aws.s3("GET", bucket, f"{prefix}/{name}").body

    wanted = json.loads(download(SETTINGS_FILE))
    if not {*wanted["revisions"].values(), wanted["users_revision"]}.issuperset(revisions):
        raise HyperPodError("the scripts bucket does not hold what the cluster file now says; run `hp up` first")
    if only_users:  # every other change waits until it is asked for
        wanted = current | {key: wanted[key] for key in USER_KEYS}
    ensure_file(folder / SETTINGS_FILE, json.dumps(wanted, indent=2))
    for name, digest in wanted["files"].items():
        data = (INSTALLED / name).read_bytes() if (INSTALLED / name).exists() else b""
        if hashlib.sha256(data).hexdigest() != digest:
            data = download(name)
        if hashlib.sha256(data).hexdigest() != digest:
            raise HyperPodError(f"{name} in the scripts bucket is not the file that was uploaded; run `hp up` first")
        ensure_file(folder / name, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revisions", nargs="*")
    parser.add_argument("--only-users", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            prepare(Path(folder), arguments.revisions, arguments.only_users)
        except HyperPodError as error:
            sys.exit(str(error))
        flags = ["--only-users"] if arguments.only_users else []
        sys.exit(subprocess.call(["bash", f"{folder}/on_create.sh", *flags], start_new_session=True))


if __name__ == "__main__":
    main()
