"""The outside half of mounting Lustre. A node may not mount, so its `mount.lustre` asks for a folder to be bound."""

import json
import socket
from collections.abc import Mapping

from hyperpod.sandbox.nodes.machine import Machine
from hyperpod.sandbox.nodes.network import Listener
from hyperpod.sandbox.nodes.rack import FILE_SYSTEMS

PORT = 988


def serve_mounts(machine: Machine, file_systems: Mapping[str, tuple[str, str]]) -> Listener:
    """`file_systems` gives the id and mount name for each DNS name. The answer is the reason for a refusal."""

    def answer(connection: socket.socket) -> None:
        with connection.makefile("rw") as stream:
            stream.write(mount(*json.loads(stream.readline())) + "\n")

    def mount(dns_name: str, mount_name: str, target: str) -> str:
        if dns_name not in file_systems:
            return f"Can't parse NID '{dns_name}@tcp:/{mount_name}'"
        file_system, right_name = file_systems[dns_name]
        if mount_name != right_name:
            return "No such file or directory\nIs the MGS specification correct?\nIs the filesystem name correct?"
        place = machine.root + target
        if machine.rack.run("realpath", "-m", place).strip() != place:
            return f"{target} is not a plain folder on the root disk"
        machine.rack.run("mount", "--bind", f"{FILE_SYSTEMS}/{file_system}", place)
        return ""

    return Listener(machine.network_namespace, PORT, answer)
