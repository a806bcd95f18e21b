"""The node's services."""

import sys
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.programs import run, succeeds

from .host import ensure_file
from .settings import INSTALLED

PATH = "/opt/slurm/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
UNITS = Path("/etc/systemd/system")


def systemctl(*words: str) -> str:
    try:
        return run(["systemctl", *words])
    except HyperPodError as error:
        raise HyperPodError(str(error), output=error.output + journal(words[-1])) from None


def journal(unit: str) -> str:
    try:
        return run(["journalctl", "--no-pager", "--output=cat", "--lines=20", "--unit", unit])
    except HyperPodError:
        return ""


def is_active(unit: str) -> bool:
    return succeeds(["systemctl", "is-active", "--quiet", unit])


def write_units(units: dict[str, str]) -> bool:
    """Write units or drop-ins, by path under the units' folder. Returns whether any changed."""
    changed = [name for name, text in units.items() if ensure_file(UNITS / name, text)]
    if changed:
        systemctl("daemon-reload")
    return bool(changed)


def start(unit: str, *, restart: bool = False, wait: bool = True) -> None:
    """Have a unit run now and after each reboot."""
    systemctl("enable", unit)
    systemctl("restart" if restart else "start", *(() if wait else ("--no-block",)), unit)


def module_command(module: str, *variables: str) -> str:
    """The command line with which systemd or PAM runs one of our modules."""
    python = f"{sys.executable} -m lifecycle_scripts.{module}"
    return " ".join([f"/usr/bin/env -C {INSTALLED} PATH={PATH}", *variables, python])


def every_minute(name: str, description: str, module: str, wanted: bool) -> None:
    """Install, or take away, a timer that runs one of our modules."""
    if not wanted:
        if (UNITS / f"{name}.timer").exists():
            systemctl("disable", "--now", f"{name}.timer")
        return
    service = f"""\
[Unit]
Description={description}

[Service]
Type=oneshot
StateDirectory=hyperpod-kit
ExecStart={module_command(module)}
TimeoutStartSec=1h
"""
    timer = """\
[Timer]
OnActiveSec=60
OnUnitInactiveSec=60
AccuracySec=1

[Install]
WantedBy=timers.target
"""
    write_units({f"{name}.service": service, f"{name}.timer": timer})
    start(f"{name}.timer")
