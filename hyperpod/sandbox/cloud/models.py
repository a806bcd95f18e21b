"""What botocore's models say about a request. botocore itself checks only types and lower bounds."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import botocore.session

_BOTOCORE_NAMES = {"servicequotas": "service-quotas"}
_TYPES: dict[str, Any] = {"structure": dict, "map": dict, "list": list, "string": str, "boolean": bool}
_TYPES |= {"integer": int, "long": int, "float": int | float, "double": int | float}


@cache
def service_model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(_BOTOCORE_NAMES.get(service, service))


def request_problems(service: str, operation: str, params: Any) -> list[str]:
    model = service_model(service)
    if operation not in model.operation_names:
        return [f"{service} has no operation {operation}"]
    shape = model.operation_model(operation).input_shape
    return list(_problems(shape, params, "")) if shape else []


def _problems(shape: Any, value: Any, where: str) -> Iterator[str]:
    if not isinstance(value, _TYPES.get(shape.type_name, object)):
        yield f"Value at '{where}' is not a {shape.type_name}"
        return
    for rule in _broken_rules(shape, value):
        shown = "" if shape.metadata.get("sensitive") else f" '{str(value)[:100]}'"
        yield f"Value{shown} at '{where}' failed to satisfy constraint: Member must {rule}"
    if shape.type_name == "list":
        for number, item in enumerate(value, 1):
            yield from _problems(shape.member, item, f"{where}.{number}")
    elif shape.type_name == "structure" and not shape.is_document_type:
        prefix = f"{where}." if where else ""
        for name in shape.required_members:
            if name not in value:
                yield f"Value null at '{prefix}{name}' failed to satisfy constraint: Member must not be null"
        for name in value.keys() & shape.members.keys():
            yield from _problems(shape.members[name], value[name], prefix + name)


def _broken_rules(shape: Any, value: Any) -> Iterator[str]:
    rules = shape.metadata
    what, size = ("length", len(value)) if isinstance(value, str | list | dict) else ("value", value)
    if "min" in rules and size < rules["min"]:
        yield f"have {what} greater than or equal to {rules['min']}"
    if "max" in rules and size > rules["max"]:
        yield f"have {what} less than or equal to {rules['max']}"
    elif "pattern" in rules and isinstance(value, str) and not _compile(rules["pattern"]).fullmatch(value):
        yield f"satisfy regular expression pattern: {rules['pattern']}"
    if "enum" in rules and value not in rules["enum"]:
        yield f"satisfy enum value set: [{', '.join(rules['enum'])}]"


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    """The patterns are Java's; one that Python cannot read accepts anything."""
    try:
        return re.compile(pattern.replace(r"\p{L}", r"\w").replace(r"\p{Z}", r"\s").replace(r"\p{N}", r"\d"))
    except re.error:
        return re.compile(".*", re.DOTALL)


@cache
def _s3_routes() -> list[tuple[str, int, set[str], set[str], str]]:
    """Method, depth of path, required query keys, required headers and operation; the most specific first."""
    routes = []
    model = service_model("s3")
    for operation in map(model.operation_model, model.operation_names):
        if operation.deprecated or operation.name == "ListDirectoryBuckets":
            continue
        path, _, fixed = operation.http["requestUri"].partition("?")
        shape = operation.input_shape
        places = [shape.members[name].serialization for name in shape.required_members]
        query = {place["name"] for place in places if place.get("location") == "querystring"}
        query |= dict(parse_qsl(fixed, keep_blank_values=True)).keys()
        headers = {place["name"].lower() for place in places if place.get("location") == "header"}
        routes.append((operation.http["method"], path.count("{"), query, headers, operation.name))
    return sorted(routes, key=lambda route: -len(route[2]) - len(route[3]))


def s3_operation(method: str, depth: int, query: Mapping[str, str], headers: Mapping[str, str]) -> str:
    for route_method, route_depth, keys, header_names, operation in _s3_routes():
        if (route_method, route_depth) == (method, depth) and keys <= query.keys() and header_names <= headers.keys():
            return operation
    return "Unknown"


@cache
def instance_types() -> list[str]:
    return list(service_model("sagemaker").shape_for("ClusterInstanceType").enum)
