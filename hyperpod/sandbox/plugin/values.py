"""Values as Pulumi sends them, and as Terraform does."""

import json
from typing import Any

import msgpack
from pulumi.runtime import rpc

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.plugin.shapes import Field, Shape

Values = dict[str, Any]
UNKNOWN = msgpack.ExtType(0, b"\0")
SIGNATURE = rpc._special_sig_key


def secret(value: object) -> Values:
    return {SIGNATURE: rpc._special_secret_sig, "value": value}


def is_asset(value: object) -> bool:
    return isinstance(value, dict) and value.get(SIGNATURE) == rpc._special_asset_sig


def reveal(value: Any) -> Any:
    if isinstance(value, list):
        return [reveal(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(SIGNATURE) == rpc._special_secret_sig:
        return reveal(value["value"])
    return {key: reveal(item) for key, item in value.items()}


def to_terraform(shape: Shape, inputs: Values) -> Values:
    """Terraform wants every field present. `inputs` must be revealed."""
    known = {field.pulumi_name for field in shape.values()}
    if strays := sorted(name for name in inputs if name not in known and not name.startswith("__")):
        raise HyperPodError(f"the sandbox's version of the AWS provider does not know {', '.join(strays)}")
    return {name: _field_to_terraform(field, inputs.get(field.pulumi_name or "")) for name, field in shape.items()}


def _field_to_terraform(field: Field, value: Any) -> Any:
    if value is None:
        return [] if field.block and field.many else None
    if value == rpc.UNKNOWN:
        return UNKNOWN
    if field.many:
        return [_element_to_terraform(field, item) for item in ([value] if field.single else value)]
    if field.kind == "string" and not isinstance(value, str):  # a policy as a dict, or Terraform's "nullable" bool
        converted = _leaves_to_terraform(value)
        return UNKNOWN if rpc.UNKNOWN in json.dumps(value) else json.dumps(converted)
    return _element_to_terraform(field, value)


def _element_to_terraform(field: Field, value: Any) -> Any:
    if field.children is not None and isinstance(value, dict):
        return to_terraform(field.children, value)
    return _leaves_to_terraform(value)


def _leaves_to_terraform(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _leaves_to_terraform(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_leaves_to_terraform(item) for item in value]
    if isinstance(value, float) and value.is_integer():  # Pulumi has floats only
        return int(value)
    return UNKNOWN if value == rpc.UNKNOWN else value


def to_pulumi(shape: Shape | None, value: Any) -> Any:
    if isinstance(value, msgpack.ExtType):
        return rpc.UNKNOWN
    if isinstance(value, list):
        return [to_pulumi(shape, item) for item in value]
    if not isinstance(value, dict):
        return value
    if shape is None:
        return {key: to_pulumi(None, item) for key, item in value.items()}
    outputs = {}
    for name, field in shape.items():
        item = to_pulumi(field.children, value.get(name))
        if field.single and isinstance(item, list):
            item = next(iter(item), None)
        if field.pulumi_name and item is not None:
            outputs[field.pulumi_name] = secret(item) if field.sensitive else item
    return outputs


def settable_part(shape: Shape, state: Values) -> Values:
    """What someone would have written to get this state."""
    part = {}
    for name, field in shape.items():
        value = state.get(name)
        if field.settable and value:
            if field.children is not None:
                items = [settable_part(field.children, item) for item in (value if field.many else [value])]
                value = items if field.many else items[0]
            part[name] = value
    return part


def propose(shape: Shape, prior: Any, config: Any) -> Any:
    """Terraform's own part of a plan: a computed field that the configuration leaves out keeps its value."""
    if not (isinstance(prior, dict) and isinstance(config, dict)):
        return config
    return {name: _propose_field(field, prior.get(name), config[name]) for name, field in shape.items()}


def _propose_field(field: Field, prior: Any, config: Any) -> Any:
    if config is None:
        return prior if field.computed else None
    if not (field.block and field.children and prior):
        return config
    children = field.children
    if not isinstance(config, list):
        return propose(children, prior, config)
    if field.kind == "set":
        return [next((old for old in prior if propose(children, old, new) == old), new) for new in config]
    return [propose(children, old, new) for old, new in zip(prior, config, strict=False)] + config[len(prior) :]
