"""Job history: slurmdbd on the controller, with MariaDB there or on RDS."""

import re
import secrets
import socket
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.programs import run

from ..host import ensure_file, wait_for
from ..log import hide
from ..node import Node
from ..settings import Settings
from ..systemd import is_active, start, write_units
from .slurm import KEEP_TRYING, SLURM_CONF, SLURM_ETC, wait_until_answering

DATABASE = "slurm_acct_db"
DATABASE_USER = "slurmdbd"
DBD_CONF = SLURM_ETC / "slurmdbd.conf"
ACCOUNTING_CONF = SLURM_ETC / "accounting.conf"  # slurm.conf includes it
ACCOUNT = "users"
# Spelt out because the master user of RDS may not grant ALL.
PRIVILEGES = (
    "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, INDEX, ALTER, REFERENCES, CREATE TEMPORARY TABLES, LOCK TABLES, "
    "EXECUTE, CREATE VIEW, SHOW VIEW, CREATE ROUTINE, ALTER ROUTINE, TRIGGER"
)


def start_accounting(node: Node) -> None:
    endpoint = node.settings.database_endpoint
    if node.settings.managed and not endpoint:
        return node.say("HyperPod runs accounting")
    if not endpoint:
        start("mariadb")
    sql = partial(_sql, node.settings)
    # slurmdbd gets a user of its own, so that RDS can rotate the master password whenever it likes.
    current = values(read_file(DBD_CONF))
    password = hide(current["storagepass"] if current.get("storageuser") == DATABASE_USER else secrets.token_hex(24))
    wait_for("the accounting database", lambda: sql(grants("%" if endpoint else "localhost", password)))
    template = read_file(SLURM_ETC / "slurmdbd.conf.template")
    conf = dbd_conf(template, endpoint or "localhost:3306", password)
    if values(conf)["storagehost"] != current.get("storagehost"):
        # Each database gives the cluster an id of its own, and slurmctld dies if it remembers another.
        state = values(read_file(SLURM_CONF)).get("statesavelocation", "/var/spool/slurmctld")
        Path(state, "clustername").unlink(missing_ok=True)
    changed = ensure_file(DBD_CONF, conf, 0o600, "slurm")
    write_units({"slurmdbd.service.d/hyperpod-kit.conf": KEEP_TRYING.format(seconds=2)})
    start("slurmdbd", restart=changed, wait=changed and is_active("slurmdbd"))  # or the old one would answer
    first_job = values(read_file(ACCOUNTING_CONF)).get("firstjobid") or str(_last_job(sql) + 1)
    text = accounting_conf(read_file(SLURM_CONF), read_file(ACCOUNTING_CONF), node.controller_ip, first_job)
    node.slurm_changed |= ensure_file(ACCOUNTING_CONF, text) or changed
    if not re.search(r"(?im)^\s*include\s+\S*accounting\.conf", slurm_conf := read_file(SLURM_CONF)):
        node.slurm_changed |= ensure_file(SLURM_CONF, f"{slurm_conf}\nInclude {ACCOUNTING_CONF.name}\n")
    # Its port and not sacctmgr, which refuses to ask if slurm.conf has the last word and turns accounting off.
    return wait_until_answering("slurmdbd", ["bash", "-c", f": </dev/tcp/{node.controller_ip}/6819"])


def grants(client: str, password: str) -> str:
    user = f"'{DATABASE_USER}'@'{client}'"
    return f"""\
CREATE DATABASE IF NOT EXISTS {DATABASE};
CREATE USER IF NOT EXISTS {user} IDENTIFIED BY '{password}';
ALTER USER {user} IDENTIFIED BY '{password}';
GRANT {PRIVILEGES} ON {DATABASE}.* TO {user};
"""


def _sql(settings: Settings, statements: str) -> str:
    plain = ["--batch", "--skip-column-names"]
    if not settings.database_endpoint:
        return run(["mysql", *plain], stdin=statements)
    from ..secrets_manager import read_login

    user, password = read_login(settings.database_secret)  # each time: it may be rotating just now
    host, _, port = settings.database_endpoint.partition(":")
    escaped = password.replace("\\", "\\\\").replace('"', '\\"')
    with tempfile.NamedTemporaryFile("w", dir="/run") as options:
        options.write(f'[client]\nhost={host}\nport={port or 3306}\nuser={user}\npassword="{escaped}"\n')
        options.flush()
        return run(["mysql", f"--defaults-file={options.name}", "--connect-timeout=10", *plain], stdin=statements)


def _last_job(sql: Callable[[str], str]) -> int:
    """A new controller must not give out the job ids that the history already holds."""
    table = f"{values(read_file(SLURM_CONF)).get('clustername', '').lower()}_job_table"
    if table not in sql(f"SHOW TABLES FROM {DATABASE}").split():
        return 0
    return int(sql(f"SELECT COALESCE(MAX(id_job), 0) FROM {DATABASE}.`{table}`"))


def values(conf: str) -> dict[str, str]:
    """The settings in one of Slurm's files, by lower-case name."""
    return {name.lower(): value for name, value in re.findall(r"(?m)^[ \t]*(\w+)=([^\s#]*)", conf)}


def with_values(conf: str, wanted: Mapping[str, str]) -> str:
    names = {name.lower() for name in wanted}
    kept = [line for line in conf.splitlines() if not names & values(line).keys()]
    return "\n".join([*kept, *(f"{name}={value}" for name, value in wanted.items()), ""])


def dbd_conf(template: str, endpoint: str, password: str) -> str:
    host, _, port = endpoint.partition(":")
    wanted = {"DbdHost": socket.gethostname().split(".")[0], "SlurmUser": "slurm", "AuthType": "auth/munge"}
    wanted |= {"StorageType": "accounting_storage/mysql", "StorageHost": host, "StoragePort": port or "3306"}
    wanted |= {"StorageLoc": DATABASE, "StorageUser": DATABASE_USER, "StoragePass": password}
    return with_values(template, wanted)


def accounting_conf(slurm_conf: str, current: str, controller_ip: str, first_job: str) -> str:
    wanted = {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": controller_ip,
        "AccountingStoragePort": "6819",
        "AccountingStorageTRES": "gres/gpu",
        "GresTypes": "gpu",
        "JobAcctGatherType": "jobacct_gather/linux",
        "JobAcctGatherFrequency": "30",
        "FirstJobId": first_job,
    }
    # What HyperPod or a hook has chosen stands, but "none" is only a default.
    chosen = {name for name, value in (values(slurm_conf) | values(current)).items() if not value.endswith("/none")}
    return with_values(current, {name: value for name, value in wanted.items() if name.lower() not in chosen})


def add_slurm_users(node: Node) -> None:
    def add() -> None:
        known = run(["sacctmgr", "-nP", "list", "associations", "format=account,user"]).splitlines()
        if f"{ACCOUNT}|" not in known:
            run(["sacctmgr", "-i", "add", "account", ACCOUNT])
        names = ("ubuntu", *(user.name for user in node.settings.users))
        present = {line.partition("|")[2] for line in known}
        if new := [name for name in names if name not in present]:
            run(["sacctmgr", "-i", "add", "user", f"names={','.join(new)}", f"account={ACCOUNT}"])

    try:
        wait_for("slurmdbd to take the users", add, 120)  # it refuses until slurmctld has registered the cluster
    except HyperPodError as error:  # jobs run without an account
        node.warn(f"{error} {' '.join(error.output.split())[-200:]}")
