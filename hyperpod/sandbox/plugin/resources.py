"""One resource type's life, in Terraform's calls and with the defaults that pulumi-aws adds."""

import base64
import hashlib
import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from hyperpod.sandbox.plugin.shapes import Kind
from hyperpod.sandbox.plugin.terraform import Terraform, accepted, decode, encode, problems
from hyperpod.sandbox.plugin.values import (
    Values,
    is_asset,
    propose,
    reveal,
    secret,
    settable_part,
    to_pulumi,
    to_terraform,
)

STATE_KEY = "__terraform"
TIMEOUTS_KEY = "e2bfb730-ecaa-11e6-8f88-34363bc7c4c0"  # where the provider's SDK keeps them in its private data
NAME_INPUTS = {"aws_s3_bucket": "bucket", "aws_db_instance": "identifier"}
LOWER_CASE_NAMES = {"aws_s3_bucket", "aws_db_instance", "aws_db_subnet_group"}
DESCRIBED = {"aws_security_group", "aws_db_subnet_group", "aws_db_parameter_group"}


class State(NamedTuple):
    values: Values | None = None
    private: bytes = b""

    @classmethod
    def stored_in(cls, outputs: Values) -> "State":
        packed = reveal(outputs.get(STATE_KEY))
        return cls(*msgpack.unpackb(zlib.decompress(base64.b64decode(packed)))) if packed else cls()


def with_timeout(private: bytes, operation: str, seconds: float) -> bytes:
    """As under the real plugin, a custom time-out counts only for the types that have time-outs of their own."""
    data = json.loads(private or "null") or {}
    if not seconds or TIMEOUTS_KEY not in data:
        return private
    data[TIMEOUTS_KEY][operation] = int(seconds * 1e9)
    return json.dumps(data).encode()


class Resource:
    def __init__(self, terraform: Terraform, kind: Kind, urn: str, program_folder: Path) -> None:
        self._terraform, self._type, self._shape = terraform, kind.name, kind.shape
        self._logical_name = urn.split("::", 3)[-1]
        self._program_folder = program_folder
        self._name_input = NAME_INPUTS.get(kind.name, "name")

    def _call(self, method: str, **fields: object) -> Any:
        return self._terraform.call(method, type_name=self._type, **fields)

    def _config(self, inputs: Values) -> Values:
        revealed = reveal(inputs)
        return to_terraform(self._shape, {k: self._asset_file(v) if is_asset(v) else v for k, v in revealed.items()})

    def _asset_file(self, asset: Values) -> str:
        # Diff is sent an asset's hash alone, so the file's name must follow from that. Check has made the file.
        file = Path(f"asset-{asset['hash']}")
        if not file.exists() and ("path" in asset or "text" in asset):
            source = self._program_folder / asset["path"] if asset.get("path") else None
            draft = file.with_suffix(f".{id(self)}")
            draft.write_bytes(source.read_bytes() if source else asset.get("text", "").encode())
            draft.replace(file)
        return str(file)

    def _pulumi_name(self, attribute: str) -> str:
        return (self._shape[attribute].pulumi_name if attribute in self._shape else None) or attribute

    def with_defaults(self, old: Values, new: Values, seed: bytes) -> Values:
        defaults = {"description": "Managed by Pulumi"} if self._type in DESCRIBED else {}
        name = self._shape.get(self._name_input)
        if self._type == "aws_s3_object":
            defaults["key"] = self._logical_name
        elif name and name.settable and f"{self._name_input}Prefix" not in new:
            stem = self._logical_name.lower() if self._type in LOWER_CASE_NAMES else self._logical_name
            joint = "" if self._type == "aws_db_instance" else "-"
            defaults[self._name_input] = (
                old.get(self._name_input) or stem + joint + hashlib.sha256(seed).hexdigest()[:7]
            )
        defaulted = sorted(defaults.keys() - new.keys())
        return {**defaults, **new, "__defaults": defaulted}

    def check(self, inputs: Values) -> list[tuple[str, str]]:
        reply = self._call("ValidateResourceTypeConfig", config=encode(self._config(inputs)))
        return [(self._pulumi_name(attribute), text) for attribute, text in problems(reply)]

    def _plan(self, prior: State, config: Values) -> Any:
        reply = self._call(
            "PlanResourceChange",
            prior_state=encode(prior.values),
            prior_private=prior.private,
            config=encode(config),
            proposed_new_state=encode(propose(self._shape, prior.values, config)),
        )
        return accepted(reply)

    def diff(self, prior: State, inputs: Values) -> tuple[set[str], set[str]]:
        """The inputs that change, and those of them that need a new resource."""
        plan = self._plan(prior, self._config(inputs))
        before, after = prior.values or {}, decode(plan.planned_state)
        # The provider's SDK does not tell null from empty.
        changed = {name for name in self._shape if (before.get(name) or None) != (after.get(name) or None)}
        replaced = changed & {path.steps[0].attribute_name for path in plan.requires_replace}
        return set(map(self._pulumi_name, changed)), set(map(self._pulumi_name, replaced))

    def has_fixed_name(self, inputs: Values) -> bool:
        """Then the old resource must go before its replacement can take the name."""
        return self._name_input in inputs and self._name_input not in inputs.get("__defaults", [])

    def preview(self, prior: State, inputs: Values) -> Values:
        outputs: Values = to_pulumi(self._shape, decode(self._plan(prior, self._config(inputs)).planned_state))
        return outputs

    def apply(self, prior: State, inputs: Values, timeout: float) -> tuple[State, list[str]]:
        """The new state, and the errors: a resource can exist and have failed."""
        config = self._config(inputs)
        plan = self._plan(prior, config)
        reply = self._call(
            "ApplyResourceChange",
            prior_state=encode(prior.values),
            config=encode(config),
            planned_state=plan.planned_state,
            planned_private=with_timeout(plan.planned_private, "update" if prior.values else "create", timeout),
        )
        return State(decode(reply.new_state), reply.private), [text for _, text in problems(reply)]

    def delete(self, prior: State, timeout: float) -> None:
        reply = self._call(
            "ApplyResourceChange",
            prior_state=encode(prior.values),
            config=encode(None),
            planned_state=encode(None),
            planned_private=with_timeout(prior.private, "delete", timeout),
        )
        accepted(reply)

    def read(self, resource_id: str, prior: State) -> State:
        if prior.values is None:
            found = accepted(self._call("ImportResourceState", id=resource_id)).imported_resources[0]
            prior = State(decode(found.state), found.private)
        reply = accepted(self._call("ReadResource", current_state=encode(prior.values), private=prior.private))
        return State(decode(reply.new_state), reply.private)

    def imported_inputs(self, values: Values) -> Values:
        inputs: Values = to_pulumi(self._shape, settable_part(self._shape, values))
        # A live resource has values for inputs that exclude each other, such as a zone's name and its id.
        while refused := [name for name, _ in self.check(inputs) if name in inputs]:
            del inputs[max(refused)]
        return inputs

    def outputs(self, state: State, inputs: Values) -> Values:
        outputs: Values = to_pulumi(self._shape, state.values)
        for name, value in inputs.items():
            if is_asset(value):
                outputs[name] = value
            elif name in outputs and reveal(value) != value:
                outputs[name] = secret(reveal(outputs[name]))
        packed = base64.b64encode(zlib.compress(msgpack.packb(state))).decode()
        return {**outputs, STATE_KEY: packed if reveal(outputs) == outputs else secret(packed)}
