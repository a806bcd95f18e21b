"""Sessions through Systems Manager, carried by AWS's own plugin."""

import json
import mmap
import os
import re
import shlex
import shutil
import subprocess
import threading
from typing import NamedTuple

from hyperpod.access.roster import Node, Roster
from hyperpod.aws.session import Aws, error_code, is_denied, is_offline
from hyperpod.errors import HyperPodError

PLUGIN = "session-manager-plugin"
_INSTALLED_IN = ("/usr/local/sessionmanagerplugin/bin", "/opt/homebrew/bin")  # editors start ssh with a bare PATH
_RESPONSE = "AWS_SSM_START_SESSION_RESPONSE"
_READS_ENVIRONMENT_FROM = (1, 2, 536)
_SCRIPT_SECONDS = 60
_FRAMED = re.compile(r"^hp-begin$\n(.*)\n^hp-end (\d+)\.$", re.MULTILINE | re.DOTALL)


class Unreachable(HyperPodError):
    """The connection to a node was refused or lost."""


class Offline(Unreachable):
    """It is AWS that cannot be reached, so there is no asking it about the node."""


class Denied(HyperPodError):
    """IAM refused the session. Unlike a lost connection, that is not worth another try."""


class Session(NamedTuple):
    """The plugin's command for a session that AWS has granted."""

    argv: list[str]
    env: dict[str, str]


def is_outage(error: Exception) -> bool:
    """Whether the way to the cluster is cut. Logging in again takes a call to AWS, which fails in its own way."""
    return isinstance(error, Unreachable) if isinstance(error, HyperPodError) else is_offline(error)


def find_plugin() -> str:
    if path := shutil.which(PLUGIN, path=os.pathsep.join([*os.get_exec_path(), *_INSTALLED_IN])):
        return path
    raise HyperPodError(f"AWS's {PLUGIN} is not installed", "`hp doctor` prints the command that installs it")


def start_ssh(aws: Aws, roster: Roster, node: Node) -> Session:
    return _start(aws, roster, node, "AWS-StartSSHSession", {"portNumber": ["22"]})


def run_script(aws: Aws, roster: Roster, node: Node, script: str, *arguments: str, fix: str = "") -> str:
    """Run one line of shell that is safe to repeat, and return what it printed.

    This channel has no shell and no exit status, adds banners and may lose output, so the script frames its own.
    """
    framed = f'echo; echo hp-begin; ({script}) 2>&1; status=$?; echo; echo "hp-end $status."'
    command = shlex.join(["/bin/sh", "-c", framed, "sh", *arguments])
    for _ in range(3):
        session = _start(aws, roster, node, "AWS-StartNonInteractiveCommand", {"command": [command]})
        output = _converse(session)
        if match := _FRAMED.search(output):
            if match[2] != "0":
                raise HyperPodError(f"on {node.label}, {match[1].strip() or f'a command exited with {match[2]}'}", fix)
            return match[1]
    last = output.strip().rpartition("\n")[2] or "no output"
    raise Unreachable(f"{node.label} gave no complete answer over SSM, so the result is unknown ({last})", "try again")


def _converse(session: Session) -> str:
    # The plugin drops output once its stdin ends, and must keep its hands off the user's terminal.
    with subprocess.Popen(
        session.argv,
        env=session.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as plugin:
        deadline = threading.Timer(_SCRIPT_SECONDS, plugin.kill)
        deadline.start()
        try:
            assert plugin.stdout
            return str(plugin.stdout.read())
        finally:
            deadline.cancel()
            plugin.kill()


def _start(aws: Aws, roster: Roster, node: Node, document: str, parameters: dict[str, list[str]]) -> Session:
    plugin = find_plugin()
    with subprocess.Popen([plugin, "--version"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as asked:
        client = aws.client("ssm", roster.region)  # meanwhile, since this is what loads boto3
        version = asked.communicate()[0]
    target = f"sagemaker-cluster:{roster.cluster_id}_{node.group}-{node.instance_id}"
    try:
        reply = client.start_session(Target=target, DocumentName=document, Parameters=parameters)
    except Exception as error:
        if refusal := _refusal(error, node, document):
            raise refusal from error
        raise
    response = json.dumps({key: reply[key] for key in ("SessionId", "TokenValue", "StreamUrl")})
    rest = [roster.region, "StartSession", aws.profile or "", json.dumps({"Target": target})]
    rest.append(client.meta.endpoint_url)
    if _reads_environment(plugin, version):
        return Session([plugin, _RESPONSE, *rest], {**os.environ, _RESPONSE: response})
    return Session([plugin, response, *rest], dict(os.environ))


def _reads_environment(plugin: str, version: str) -> bool:
    """Whether the token can stay out of `ps`. Builds from source all call themselves 1.2.0.0, so look inside too."""
    if tuple(map(int, re.findall(r"\d+", version))) >= _READS_ENVIRONMENT_FROM:
        return True
    with open(plugin, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as program:
        return program.find(_RESPONSE.encode()) >= 0


def _refusal(error: Exception, node: Node, document: str) -> HyperPodError | None:
    if is_offline(error):
        return Offline(f"cannot reach AWS to connect to {node.label}: {error}", "check your network")
    if is_denied(error):
        return Denied(
            f"AWS denied you ssm:StartSession on {node.label} with the document {document}",
            "ask for that permission; docs/permissions.md has the policy",
        )
    if error_code(error) == "TargetNotConnected":
        return not_connected(node)
    if error_code(error) in ("InvalidTarget", "ValidationException", "ResourceNotFoundException"):
        return Unreachable(f"SSM refused a session on {node.label}: {error}", "check the node with `hp nodes`")
    return None


def not_connected(node: Node) -> Unreachable:
    name = f"{node.label} ({node.instance_id})"
    if node.status == "Pending":
        return Unreachable(f"{name} is still booting", f"try again in a few minutes; `hp logs {node.label}` follows it")
    if not node.running:
        reason = f" ({node.message})" if node.message else ""
        return Unreachable(f"{name} is in state {node.status}{reason}", "`hp nodes` shows when it is Running again")
    return Unreachable(
        f"{name} is running but not connected to SSM",
        "if it has just started or rebooted, try again in a minute; otherwise check that its role allows ssmmessages "
        "and that its subnet has a route to AWS",
    )
