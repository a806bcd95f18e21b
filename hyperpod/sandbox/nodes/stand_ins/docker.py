#!/usr/bin/python3 -S
"""Enough of docker to check how it is set up. It runs no containers."""

import grp
import json
import os
import re
import sys
from pathlib import Path

VERSION = "28.3.3"
SETTINGS = Path("/run/docker/settings.json")  # what docker.service read when it started


def main(arguments: list[str]) -> str | None:
    if arguments in (["--version"], ["-v"]):
        print(f"Docker version {VERSION}")
        return None
    if not SETTINGS.exists():
        return "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
    if os.getuid() and grp.getgrnam("docker").gr_gid not in os.getgroups():
        return "permission denied while trying to connect to the Docker daemon socket at unix:///var/run/docker.sock"
    if arguments[:1] in (["ps"], ["images"]):
        return None
    if arguments[:1] != ["info"]:
        return f"docker {' '.join(arguments[:1])}: the sandbox's docker has only info, ps and images"
    facts = {
        "DockerRootDir": json.loads(SETTINGS.read_text()).get("data-root", "/var/lib/docker"),
        "ServerVersion": VERSION,
    }
    default = " Server Version: {{.ServerVersion}}\n Docker Root Dir: {{.DockerRootDir}}"
    template = arguments[-1].removeprefix("--format=") if arguments[1:] else default
    print(re.sub(r"\{\{ *\.(\w+) *\}\}", lambda field: str(facts[field[1]]), template))
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
