"""Session Manager: the API, and what the agent on a node does for an SSH session or for one command."""

import asyncio
import re
import secrets
import shlex
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from hyperpod.sandbox.cloud.calls import AwsError, Call, Json, invalid, throttled
from hyperpod.sandbox.cloud.ssm_channel import CHUNK, DataChannel
from hyperpod.sandbox.cloud.state import Cloud
from hyperpod.sandbox.nodes.machine import Machine

SESSIONS_A_SECOND = 3
_SSH = "AWS-StartSSHSession"
_PARAMETER_OF_DOCUMENT = {
    _SSH: "portNumber",
    "AWS-StartNonInteractiveCommand": "command",
    "AmazonEKS-ExecuteNonInteractiveCommand": "command",
}
_TARGET = re.compile(r"sagemaker-cluster:([a-z0-9]{12})_([a-zA-Z0-9-]+)-(i-[0-9a-f]{8,17})")
_LONGEST_OUTPUT = 16 * CHUNK  # AWS cuts long output at a length that it does not publish


class Grant(NamedTuple):
    token: str
    machine: Machine
    document: str
    argument: str


class Ssm:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._granted: dict[str, Grant] = {}
        self._terminated: dict[str, threading.Event] = {}
        self._starts: deque[float] = deque(maxlen=SESSIONS_A_SECOND)
        self._lock = threading.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/_sandbox/ssm/{session}", self._serve)]

    def start_session(self, call: Call) -> Json:
        self._keep_to_rate(call)
        document, argument = _read_document(call.params)
        target = _TARGET.fullmatch(call.params["Target"])
        if (
            not target
            or not self._cloud.booted_node(*target.groups())
            or self._cloud.faults.get("ssm_not_connected", call)
        ):
            raise AwsError("TargetNotConnected", f"{call.params['Target']} is not connected.")
        session_id, token = f"sandbox-{secrets.token_hex(12)}", secrets.token_urlsafe(48)
        self._granted[session_id] = Grant(token, self._cloud.fleet.machine(target[3]), document, argument)
        url = f"ws://127.0.0.1:{self._cloud.port}/_sandbox/ssm/{session_id}"
        return {"SessionId": session_id, "TokenValue": token, "StreamUrl": url}

    def resume_session(self, call: Call) -> Json:
        """With no token, which tells the plugin that the session is over."""
        return {"SessionId": call.params["SessionId"]}

    def terminate_session(self, call: Call) -> Json:
        session_id = call.params["SessionId"]
        self._granted.pop(session_id, None)
        self._terminated.get(session_id, threading.Event()).set()
        return {"SessionId": session_id}

    def send_command(self, call: Call) -> Json:
        raise AwsError("InvalidInstanceId", "HyperPod nodes cannot be the targets of SendCommand.")

    def _keep_to_rate(self, call: Call) -> None:
        with self._lock:
            now = time.monotonic()
            if len(self._starts) == SESSIONS_A_SECOND and now - self._starts[0] < 1:
                raise throttled(call)
            self._starts.append(now)

    async def _serve(self, request: web.Request) -> web.WebSocketResponse:
        session_id = request.match_info["session"]
        grant = self._granted.pop(session_id, None)  # a token opens its channel once
        if grant is None:
            raise web.HTTPForbidden
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        if (await socket.receive_json()).get("TokenValue") == grant.token:
            channel = DataChannel(socket)
            work = (channel.listen(), channel.repeat(), self._act(channel, session_id, grant))
            with suppress(ConnectionError):
                await _until_one_ends(*map(asyncio.create_task, work))
        await socket.close()
        return socket

    async def _act(self, channel: DataChannel, session_id: str, grant: Grant) -> None:
        terminated = self._terminated[session_id] = threading.Event()
        act = _forward_port if grant.document == _SSH else _run_command
        reason = ""
        try:
            await _until_one_ends(asyncio.create_task(act(channel, grant)), asyncio.create_task(_set(terminated)))
        except (OSError, ValueError) as error:
            reason = f"\n----------ERROR-------\nUnable to start command: {error}"
        finally:
            del self._terminated[session_id]
        await channel.close(session_id, reason)


def _read_document(request: Json) -> tuple[str, str]:
    document = request.get("DocumentName", "SSM-SessionManagerRunShell")
    if document not in _PARAMETER_OF_DOCUMENT:
        raise AwsError("InvalidDocument", f"Document with name {document} does not exist.")
    name = _PARAMETER_OF_DOCUMENT[document]
    parameters = ({name: ["22"]} if document == _SSH else {}) | request.get("Parameters", {})
    if list(parameters) != [name] or len(parameters[name]) != 1:
        raise invalid(f"{document} takes one parameter, {name}, with one value.")
    return document, parameters[name][0]


async def _until_one_ends(*tasks: "asyncio.Task[None]") -> None:
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _set(event: threading.Event) -> None:
    while not event.is_set():
        await asyncio.sleep(0.5)


async def _forward_port(channel: DataChannel, grant: Grant) -> None:
    await channel.shake_hands("Port", {"portNumber": grant.argument})
    connected = await asyncio.to_thread(grant.machine.connect, int(grant.argument))
    reader, writer = await asyncio.open_connection(sock=connected)

    async def inward() -> None:
        async for data in channel.incoming():
            writer.write(data)
            await writer.drain()

    async def outward() -> None:
        while data := await reader.read(CHUNK):
            await channel.write(data)

    try:
        with suppress(ConnectionError):
            await _until_one_ends(asyncio.create_task(inward()), asyncio.create_task(outward()))
    finally:
        writer.close()


async def _run_command(channel: DataChannel, grant: Grant) -> None:
    """As the agent does it: as root, split into words with no shell, no stdin, stderr merged and no exit status."""
    await channel.shake_hands("NonInteractiveCommands", None)
    process = await asyncio.create_subprocess_exec(
        *grant.machine.argv(shlex.split(grant.argument, comments=True)),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    await channel.write(output[:_LONGEST_OUTPUT])
