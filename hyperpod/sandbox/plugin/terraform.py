"""terraform-provider-aws as a process that answers Terraform's plugin protocol, version 5."""

import subprocess
import threading
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import grpc
import msgpack
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.environment import MARK
from hyperpod.sandbox.tools import TOOLS

IDLE_LIMIT = 4  # each holds about 400 MB
SEVERITY_ERROR = 1
SETTINGS = {
    # The public constant by which a provider knows that a host started it. It is no credential.
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "5",
    "PLUGIN_UNIX_SOCKET_DIR": ".",
    "TF_LOG_SDK": "off",
    "TF_LOG_PROVIDER": "off",
    "CHECKPOINT_DISABLE": "1",
    # The provider's own test switch, which drops its fixed waits: ten minutes for deleting a file system alone.
    "VCR_MODE": "REPLAY_ONLY",
    "VCR_PATH": "unused",
}


def encode(value: object) -> dict[str, bytes]:
    return {"msgpack": msgpack.packb(value)}


def decode(dynamic_value: Any) -> Any:
    return msgpack.unpackb(dynamic_value.msgpack) if dynamic_value.msgpack else None


def problems(reply: Any) -> list[tuple[str, str]]:
    """The errors in a reply, each with the top-level attribute that it is about."""
    return [
        (next((step.attribute_name for step in d.attribute.steps), ""), ": ".join(filter(None, (d.summary, d.detail))))
        for d in reply.diagnostics
        if d.severity == SEVERITY_ERROR
    ]


def accepted(reply: Any) -> Any:
    if found := problems(reply):
        raise HyperPodError("; ".join(text for _, text in found))
    return reply


class Terraform:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [next((TOOLS.folder / "plugins").rglob("terraform-provider-aws_v*"))],
            env={**environment, **SETTINGS},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        assert self._process.stdout
        address = self._process.stdout.readline().split("|")[3]
        self._channel = grpc.insecure_channel(
            f"unix:{address}", [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        )
        # The protocol's messages are in no Python package, but the provider describes them itself.
        described = DescriptorPool(ProtoReflectionDescriptorDatabase(self._channel))
        self._methods = {
            method.name: (GetMessageClass(method.input_type), GetMessageClass(method.output_type))
            for method in described.FindServiceByName("tfplugin5.Provider").methods
        }
        self._calls: list[str] = []

    def call(self, method: str, **fields: object) -> Any:
        request, reply = self._methods[method]
        send = self._channel.unary_unary(f"/tfplugin5.Provider/{method}", request.SerializeToString, reply.FromString)
        self._calls.append(method)
        try:
            return send(request(**fields))
        finally:
            self._calls.remove(method)

    @property
    def idle(self) -> bool:
        return not self._calls and self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._channel.close()


class Pool:
    """Configured providers, kept between Pulumi runs. A provider can be configured only once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._idle: list[tuple[Hashable, Terraform]] = []
        self._lock = threading.Lock()

    def start(self, aws_variables: Mapping[str, str]) -> Terraform:
        url = f"http://127.0.0.1:{int((self._folder / 'port').read_text())}"
        # Some calls ignore the endpoint. As a proxy, the local AWS answers those and refuses every other host.
        confined = {"AWS_ENDPOINT_URL": url, "HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1,localhost"}
        own = {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(self._folder), MARK: str(self._folder)}
        return Terraform({**aws_variables, **confined, **own})

    def take(self, configuration: Hashable) -> Terraform | None:
        with self._lock:
            for index, (key, _) in enumerate(self._idle):
                if key == configuration:
                    return self._idle.pop(index)[1]
        return None

    def give_back(self, configuration: Hashable, terraform: Terraform) -> None:
        if not terraform.idle:  # the engine was killed in mid-operation, and the operation must die with it
            terraform.close()
            return
        with self._lock:
            self._idle.append((configuration, terraform))
            while len(self._idle) > IDLE_LIMIT:
                self._idle.pop(0)[1].close()
