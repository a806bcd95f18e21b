"""The variables and files that turn a command away from real accounts, stacks and hosts, and towards a sandbox."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.cache import cache
from hyperpod.sandbox.tools import TOOLS

MARK = "HP_SANDBOX_MEMBER"  # on all that a sandbox runs; users export HP_SANDBOX themselves, so that cannot tell
WRAPPERS = "sandbox-programs"
NOT_INHERITED = ("AWS_", "BOTO_", "PULUMI_", "TF_", "S3_ENDPOINT_URL", "SSH_AUTH_SOCK", "PYTHONDONTWRITEBYTECODE")


def _outer_path(outer: Mapping[str, str]) -> list[str]:
    """PATH without the wrappers of a sandbox from which this one was started."""
    return [entry for entry in outer.get("PATH", os.defpath).split(os.pathsep) if Path(entry).name != WRAPPERS]


def variables(folder: Path, port: int, outer: Mapping[str, str]) -> dict[str, str]:
    url = f"http://127.0.0.1:{port}"
    path = [str(folder / WRAPPERS), str(TOOLS.bin), os.path.dirname(sys.executable), *_outer_path(outer)]
    no_proxy = ",".join(filter(None, ("127.0.0.1,localhost", outer.get("no_proxy") or outer.get("NO_PROXY"))))
    return {name: value for name, value in outer.items() if not name.startswith(NOT_INHERITED)} | {
        MARK: str(folder),
        "PATH": os.pathsep.join(dict.fromkeys(path)),
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "HP_SANDBOX": str(folder),
        "HP_SANDBOX_CACHE": str(cache()),
        "HP_HOME": str(folder / "home"),
        "HP_SSH_CONFIG": str(folder / "ssh" / "config"),
        "AWS_ENDPOINT_URL": url,
        "S3_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "sandbox",
        "AWS_SECRET_ACCESS_KEY": "sandbox",
        "AWS_CONFIG_FILE": str(folder / "aws" / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws" / "credentials"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "BOTO_CONFIG": os.devnull,
        "PULUMI_HOME": str(folder / "pulumi"),
        "PULUMI_BACKEND_URL": f"file://{folder / 'state'}",
        "PULUMI_CONFIG_PASSPHRASE": "sandbox",
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }


def lay_out(folder: Path) -> None:
    from importlib.metadata import version

    for name in ("aws", "plugin", "ssh", "state"):
        (folder / name).mkdir()
    for name in ("aws/config", "aws/credentials", "ssh/config"):
        (folder / name).touch(0o600)
    # ssh finds ~/.ssh whatever HOME says, so it is told of other files.
    ssh_config = folder / "ssh" / "wrapper_config"
    ssh_config.write_text(
        f'Include "{folder}/ssh/config"\nHost *\n  UserKnownHostsFile "{folder}/ssh/known_hosts"\n  IdentityFile none\n'
    )
    for program in ("ssh", "scp", "sftp"):
        real = shutil.which(program, path=os.pathsep.join(_outer_path(os.environ)))
        if real is None:
            raise HyperPodError(f"{program} is not installed", "install OpenSSH's client (Debian: openssh-client)")
        _write_wrapper(folder / WRAPPERS / program, real, "-F", ssh_config)
    for program in ("pulumi", "aws"):
        _write_wrapper(folder / WRAPPERS / program, sys.executable, "-P", "-m", "hyperpod.sandbox.wrappers", program)
    plugin = folder / "pulumi" / "plugins" / f"resource-aws-v{version('pulumi_aws')}" / "pulumi-resource-aws"
    _write_wrapper(plugin, sys.executable, "-IS", Path(__file__).parent / "plugin" / "launcher.py", folder / "plugin")


def _write_wrapper(path: Path, *command: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
