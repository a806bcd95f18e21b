#!/usr/bin/python3 -S
"""mount.lustre SOURCE TARGET [-o OPTIONS], as `mount` calls it. The sandbox checks the names and binds the folder."""

import json
import os
import re
import socket
import sys

SANDBOX = ("127.0.0.1", 988)


def main(source: str, target: str) -> str | None:
    failed = f"mount.lustre: mount {source} at {target} failed"
    if not (names := re.fullmatch(r"([^@]+)@tcp0?:/([^/]+)/?", source)):
        return f"mount.lustre: Can't parse NID '{source}'"
    if not os.path.isdir(target):
        return f"mount.lustre: {target} inaccessible: No such file or directory"
    if os.path.ismount(target):
        return f"{failed}: File exists"
    with socket.create_connection(SANDBOX) as connection, connection.makefile("rw") as stream:
        print(json.dumps([*names.groups(), os.path.realpath(target)]), file=stream, flush=True)
        refusal = stream.read().strip()
    return None if os.path.ismount(target) else f"{failed}: {refusal}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:3]))
