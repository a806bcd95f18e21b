"""Bring a running node up to date from the scripts bucket.

`hp` runs the copy that is already on the node, so these arguments, and the `source`, `files` and revisions of
node_settings.json, must mean the same in every later version.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .aws import Aws, AwsError
from .host import StepError, write_file
from .settings import INSTALLED, SETTINGS_FILE, load_settings


def fetch(folder: Path, revisions: list[str]) -> None:
    """Download what differs from the installed files, and refuse anything but the revisions asked for."""
    current = load_settings()
    aws, (bucket, _, prefix) = Aws(current.region), current.source.removeprefix("s3://").partition("/")
    text = aws.s3("GET", bucket, f"{prefix}/{SETTINGS_FILE}").body
    wanted = json.loads(text)
    if not {*wanted["revisions"].values(), wanted["users_revision"]}.issuperset(revisions):
        raise StepError("the scripts bucket does not hold what the cluster file now says; run `hp up` first")
    write_file(folder / SETTINGS_FILE, text)
    for name, digest in wanted["files"].items():
        data = (INSTALLED / name).read_bytes() if (INSTALLED / name).exists() else b""
        if hashlib.sha256(data).hexdigest() != digest:
            data = aws.s3("GET", bucket, f"{prefix}/{name}").body
        if hashlib.sha256(data).hexdigest() != digest:
            raise StepError(f"{name} in the scripts bucket is not the file that was uploaded; run `hp up` first")
        write_file(folder / name, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revisions", nargs="*")
    parser.add_argument("--only-users", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            fetch(Path(folder), arguments.revisions)
        except (AwsError, StepError) as error:
            sys.exit(str(error))
        flags = ["--only-users"] if arguments.only_users else []
        sys.exit(subprocess.call(["bash", f"{folder}/on_create.sh", *flags], start_new_session=True))


if __name__ == "__main__":
    main()
