"""Pulumi's provider protocol. Whatever is not served here answers "unimplemented", which the engine accepts."""

import functools
import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict
from pulumi.runtime.proto import plugin_pb2, provider_pb2, status_pb2
from pulumi.runtime.proto.provider_pb2_grpc import ResourceProviderServicer

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.plugin.resources import Resource, State
from hyperpod.sandbox.plugin.shapes import PROVIDER, Catalog, Kind
from hyperpod.sandbox.plugin.terraform import Pool, Terraform, accepted, decode, encode
from hyperpod.sandbox.plugin.values import Values, reveal, to_pulumi, to_terraform

# Whatever a program asks for, its calls stay on this machine.
CONFINED = {
    "endpoints": None,
    "httpProxy": None,
    "httpsProxy": None,
    "noProxy": None,
    "s3UsePathStyle": True,
    "skipMetadataApiCheck": True,
}
Handler = Callable[["Provider", Any, Any], Any]


def reporting_errors(handler: Handler) -> Handler:
    @functools.wraps(handler)
    def wrapper(self: "Provider", request: Any, context: Any) -> Any:
        try:
            return handler(self, request, context)
        except HyperPodError as error:
            return context.abort(grpc.StatusCode.UNKNOWN, error.message)

    return wrapper


class Provider(ResourceProviderServicer):
    def __init__(self, pool: Pool, catalog: Catalog, program_folder: Path, aws_variables: dict[str, str]) -> None:
        self._pool, self._catalog = pool, catalog
        self._program_folder, self._aws_variables = program_folder, aws_variables
        self._configuration = ""
        self._terraform: Terraform | None = None

    def release(self) -> None:
        if self._terraform:
            self._pool.give_back(self._configuration, self._terraform)

    def _kind(self, token: str) -> Kind:
        return self._catalog.kind(token, lambda: self._pool.start({}))

    def _resource(self, urn: str) -> Resource:
        assert self._terraform
        token = urn.split("::")[2].rpartition("$")[2]
        return Resource(self._terraform, self._kind(token), urn, self._program_folder)

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=version("pulumi_aws"))

    def Cancel(self, request: Any, context: Any) -> Any:
        return Empty()

    @reporting_errors
    def Configure(self, request: Any, context: Any) -> Any:
        shape = self._kind(PROVIDER).shape
        kinds = {field.pulumi_name: field.kind for field in shape.values()}
        # A provider's settings arrive as JSON text, strings aside.
        settings = {
            name: reveal(json.loads(value)) if isinstance(value, str) and kinds[name] != "string" else value
            for name, value in reveal(MessageToDict(request.args)).items()
            if name in kinds
        }
        config = to_terraform(shape, settings | CONFINED)
        files = [Path(path) for name, path in self._aws_variables.items() if name.endswith("_FILE")]
        profiles = [file.read_text() for file in files if file.is_file()]
        self._configuration = json.dumps([config, self._aws_variables, profiles], sort_keys=True)
        self._terraform = self._pool.take(self._configuration) or self._start(config)
        return provider_pb2.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    def _start(self, config: Values) -> Terraform:
        terraform = self._pool.start(self._aws_variables)
        try:
            prepared = accepted(terraform.call("PrepareProviderConfig", config=encode(config))).prepared_config
            accepted(terraform.call("Configure", terraform_version="1.0.0", config=prepared))
        except HyperPodError:
            terraform.close()
            raise
        return terraform

    @reporting_errors
    def Invoke(self, request: Any, context: Any) -> Any:
        assert self._terraform
        kind = self._kind(request.tok)
        config = to_terraform(kind.shape, reveal(MessageToDict(request.args)))
        reply = accepted(self._terraform.call("ReadDataSource", type_name=kind.name, config=encode(config)))
        result: Values = {"return": to_pulumi(kind.shape, decode(reply.state))}
        return provider_pb2.InvokeResponse(**result)

    @reporting_errors
    def Check(self, request: Any, context: Any) -> Any:
        resource = self._resource(request.urn)
        inputs: Any = resource.with_defaults(
            MessageToDict(request.olds), MessageToDict(request.news), request.randomSeed
        )
        failures = [provider_pb2.CheckFailure(property=name, reason=text) for name, text in resource.check(inputs)]
        return provider_pb2.CheckResponse(inputs=inputs, failures=failures)

    @reporting_errors
    def Diff(self, request: Any, context: Any) -> Any:
        resource, inputs = self._resource(request.urn), MessageToDict(request.news)
        changed, replaced = resource.diff(State.stored_in(MessageToDict(request.olds)), inputs)
        changed -= set(request.ignoreChanges)
        return provider_pb2.DiffResponse(
            changes=provider_pb2.DiffResponse.DIFF_SOME if changed else provider_pb2.DiffResponse.DIFF_NONE,
            diffs=sorted(changed),
            replaces=sorted(replaced & changed),
            deleteBeforeReplace=bool(replaced & changed) and resource.has_fixed_name(inputs),
        )

    @reporting_errors
    def Create(self, request: Any, context: Any) -> Any:
        resource_id, outputs = self._apply(request, context, State(), MessageToDict(request.properties))
        return provider_pb2.CreateResponse(id=resource_id, properties=outputs)

    @reporting_errors
    def Update(self, request: Any, context: Any) -> Any:
        prior = State.stored_in(MessageToDict(request.olds))
        _, outputs = self._apply(request, context, prior, MessageToDict(request.news))
        return provider_pb2.UpdateResponse(properties=outputs)

    def _apply(self, request: Any, context: Any, prior: State, inputs: Any) -> tuple[str, Any]:
        resource = self._resource(request.urn)
        if request.preview:
            return "", resource.preview(prior, inputs)
        state, errors = resource.apply(prior, inputs, request.timeout)
        if state.values is None:
            raise HyperPodError("; ".join(errors))
        resource_id = state.values.get("id") or "missing ID"
        outputs: Any = resource.outputs(state, inputs)
        if errors:
            # It exists and may bill, so the engine must record it.
            failure = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message="; ".join(errors))
            failure.details.add().Pack(
                provider_pb2.ErrorResourceInitFailed(id=resource_id, properties=outputs, inputs=inputs, reasons=errors)
            )
            context.set_trailing_metadata([("grpc-status-details-bin", failure.SerializeToString())])
            raise HyperPodError(failure.message)
        return resource_id, outputs

    @reporting_errors
    def Read(self, request: Any, context: Any) -> Any:
        resource, prior = self._resource(request.urn), State.stored_in(MessageToDict(request.properties))
        state = resource.read(request.id, prior)
        if state.values is None:
            return provider_pb2.ReadResponse()
        inputs: Any = MessageToDict(request.inputs) if prior.values else resource.imported_inputs(state.values)
        outputs: Any = resource.outputs(state, inputs)
        return provider_pb2.ReadResponse(id=request.id, properties=outputs, inputs=inputs)

    @reporting_errors
    def Delete(self, request: Any, context: Any) -> Any:
        self._resource(request.urn).delete(State.stored_in(MessageToDict(request.properties)), request.timeout)
        return Empty()
