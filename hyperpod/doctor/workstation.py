"""Checks of the user's own machine, each with the command that installs what is missing."""

import platform
import re
import shutil
from collections.abc import Iterator

from hyperpod.access import openssh, ssm
from hyperpod.aws.session import Aws, guarded
from hyperpod.errors import Finding, HyperPodError
from hyperpod.programs import attempt
from hyperpod.target import Target

_PLUGIN_DOWNLOADS = "https://s3.amazonaws.com/session-manager-downloads/plugin/latest"


def install_commands(installer: str, processor: str) -> dict[str, str]:
    """For `brew`, `apt-get` or, failing those, an RPM system."""
    if installer == "brew":
        plugin = "brew install --cask session-manager-plugin"
        return {"pulumi": "brew install pulumi", "ssh": "brew install openssh", "plugin": plugin}
    build = "arm64" if processor in ("arm64", "aarch64") else "64bit"
    commands = {"pulumi": "curl -fsSL https://get.pulumi.com | sh"}
    if installer == "apt-get":
        package = f"{ssm.PLUGIN}.deb"
        plugin = f"curl -fO {_PLUGIN_DOWNLOADS}/ubuntu_{build}/{package} && sudo dpkg -i {package}"
        return commands | {"ssh": "sudo apt-get install openssh-client", "plugin": plugin}
    plugin = f"sudo dnf install {_PLUGIN_DOWNLOADS}/linux_{build}/{ssm.PLUGIN}.rpm"
    return commands | {"ssh": "sudo dnf install openssh-clients", "plugin": plugin}


def check_workstation(target: Target) -> Iterator[Finding]:
    installer = "brew" if platform.system() == "Darwin" else "apt-get" if shutil.which("apt-get") else "dnf"
    install = install_commands(installer, platform.machine())
    if version := _version("pulumi", "version"):
        yield Finding("ok", version, where="pulumi")
    else:
        detail = "not installed; `hp up` and `hp down` need it"
        yield Finding("error" if target.file else "warning", detail, install["pulumi"], "pulumi")
    yield check_ssh(_version("ssh", "-V"), install["ssh"])
    try:
        version = _version(ssm.find_plugin(), "--version")
    except HyperPodError:
        version = ""
    if version:
        yield Finding("ok", version, where="ssm plugin")
    else:
        yield Finding("error", f"{ssm.PLUGIN} is not installed, or does not start", install["plugin"], "ssm plugin")
    yield from guarded("credentials", lambda: [_check_credentials(target)])


def check_ssh(version: str, install: str) -> Finding:
    oldest = "{}.{}".format(*openssh.OLDEST_VERSION)
    if not version:
        return Finding("error", "not installed", install, "ssh")
    if tuple(map(int, version.split(".")[:2])) < openssh.OLDEST_VERSION:
        return Finding("error", f"OpenSSH {version} is older than {oldest}", f"{install}, on a newer system", "ssh")
    return Finding("ok", f"OpenSSH {version}", where="ssh")


def _check_credentials(target: Target) -> Finding:
    try:
        aws = target.aws
    except HyperPodError:  # the cluster file is missing or broken, which is another check's to say
        aws = Aws(profile=target.profile)
    if not aws.region:  # they are the same in any
        aws = Aws("us-east-1", target.profile)
    return Finding("ok", aws.identity["Arn"], where="credentials")


def _version(*argv: str) -> str:
    try:
        done = attempt(argv, timeout=30)
    except (OSError, HyperPodError):
        return ""
    found = re.search(r"\d+(\.\d+)+", (done.stdout + done.stderr).decode(errors="replace"))
    return found[0] if found and not done.returncode else ""
