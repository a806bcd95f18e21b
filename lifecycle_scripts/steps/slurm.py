"""Slurm's daemons. HyperPod writes slurm.conf on the controller; the other nodes fetch it from there."""

import re
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.programs import run

from ..host import ensure_file, wait_for
from ..log import quoted
from ..node import Node
from ..systemd import UNITS, is_active, journal, module_command, start, systemctl, write_units

SLURM_ETC = Path("/opt/slurm/etc")
SLURM_CONF = SLURM_ETC / "slurm.conf"

# Restarts must not run out while the controller, or this node's line in slurm.conf, is still to come.
KEEP_TRYING = """\
[Unit]
StartLimitIntervalSec=0
After=remote-fs.target
Wants=munge.service

[Service]
Restart=on-failure
RestartSec={seconds}
RuntimeDirectoryPreserve=yes
"""


def wait_for_configuration(node: Node) -> None:
    def check() -> None:
        if not names_controller(read_file(SLURM_CONF), node.controller_ip):
            raise HyperPodError(f"no SlurmctldHost in it is {node.controller_ip}")

    wait_for(f"HyperPod to write {SLURM_CONF}", check)


def names_controller(conf: str, address: str) -> bool:
    return bool(re.search(rf"(?im)^\s*SlurmctldHost=\S*(?<![\d.]){address.replace('.', '[.-]')}(?![\d.])", conf))


def start_controller(node: Node) -> None:
    stale = node.slurm_changed and is_active("slurmctld")
    if not node.settings.managed:
        _set_aside("slurmd")
        write_units({"slurmctld.service.d/hyperpod-kit.conf": KEEP_TRYING.format(seconds=2)})
        start("slurmctld", wait=False)
    try:
        wait_until_answering("slurmctld", ["scontrol", "ping"])
    except HyperPodError as error:
        if not node.settings.managed:
            raise
        node.say(quoted(error.output))
        node.warn(str(error))  # the daemon is HyperPod's, and a cluster that is up can still be mended
        return
    if stale:  # this reaches the workers too, and leaves running jobs alone
        run(["scontrol", "reconfigure"])
        wait_until_answering("slurmctld", ["scontrol", "ping"])


def wait_until_answering(daemon: str, question: list[str]) -> None:
    try:
        wait_for(f"{daemon} to answer", lambda: run(question))
    except HyperPodError as error:
        own_log = read_file(Path(f"/var/log/slurm/{daemon}.log"))[-2000:]
        raise HyperPodError(str(error), output=error.output + (own_log or journal(daemon))) from None


def start_slurmd(node: Node) -> None:
    """Does not wait for the controller: whether jobs run is checked from outside."""
    # A login node's slurmd fetches the configuration and, unless HyperPod lists the node, exits.
    drop_in = KEEP_TRYING.format(seconds=30 if node.role == "login" else 2)
    if node.role == "login":
        drain = module_command("steps.login", f"SLURM_CONF_SERVER={node.controller_ip}")
        drop_in += f"ExecStartPre=-{drain}\n"  # before it can register
    if not node.settings.managed:
        _set_aside("slurmctld")
        unit = UNITS / "slurmd.service"
        ensure_file(unit, pointed_at(unit.read_text(), node.controller_ip))
    write_units({"slurmd.service.d/hyperpod-kit.conf": drop_in})
    if not node.settings.managed:
        start("slurmd", wait=False)
    elif node.role == "login":
        systemctl("try-restart", "--no-block", "slurmd")


def pointed_at(unit: str, controller_ip: str) -> str:
    """The stock unit has a placeholder. Other variables in it, such as $MAINPID, are systemd's."""
    option = f"--conf-server {controller_ip}"
    text, count = re.subn(r"\$SLURMD_OPTIONS\b|\$\{SLURMD_OPTIONS\}|--conf-server[ =][\w.,:-]+", option, unit)
    return text if count else re.sub(r"(?m)^ExecStart=.+", rf"\g<0> {option}", unit)


def _set_aside(daemon: str) -> None:
    """The other role's daemon must never start here; on the controller, slurmd's unit would delete slurm.conf."""
    unit = UNITS / f"{daemon}.service"
    if unit.exists():
        unit.rename(unit.with_suffix(".service.unused"))
