"""JSON Schema's complaints as sentences with a fix.

A schema may give `x-fix` beside a pattern or limit: what to tell someone who breaks it. A `writeOnly` value, which
may be a secret, is never shown.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError, validators

from hyperpod.errors import Finding
from hyperpod.portable.batches import as_list
from hyperpod.wording import closest, suggestion
from hyperpod.yamlfile.tree import Key, Schema, key_name

_KINDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "keys with values",
    "null": "empty",
}
_BOUNDS = {
    "minimum": "be at least {}",
    "maximum": "be at most {}",
    "exclusiveMinimum": "be more than {}",
    "minLength": "have {} or more characters",
    "maxLength": "have at most {} characters",
    "minItems": "have {} or more entries",
    "maxItems": "have at most {} entries",
    "minProperties": "have {} or more entries",
    "maxProperties": "have at most {} entries",
    "uniqueItems": "not repeat an entry",
}


class Problem(NamedTuple):
    key: Key
    finding: Finding  # its `where` is the key's name


def _whole_pattern(_: Any, pattern: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """In JSON Schema `$` is the end of the text; Python's would let a final newline through."""
    if isinstance(value, str) and not re.search(re.sub(r"(?<!\\)\$$", r"\\Z", pattern), value):
        yield ValidationError("no match")


_TYPES = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)  # not 2.0
_Validator = validators.extend(Draft202012Validator, {"pattern": _whole_pattern}, type_checker=_TYPES)  # type: ignore[no-untyped-call]


def schema_problems(data: Any, schema: Schema) -> list[Problem]:
    errors = _Validator(schema).iter_errors(data)
    first: dict[Key, Problem] = {}
    for problem in (problem for error in errors for problem in _problems(error)):
        first.setdefault(problem.key, problem)
    return list(first.values())


def _problems(error: ValidationError) -> Iterator[Problem]:
    key: Key = tuple(error.absolute_path)
    schema: Any = error.schema
    value: Any = error.instance
    known = schema.get("properties", {})
    if error.validator == "additionalProperties":
        for name in (name for name in value if name not in known):
            fix = suggestion(name, known, f"remove it; the keys here are {', '.join(known)}")
            yield _problem((*key, name), f"unknown key {name!r}" + (f" in {key_name(key)}" if key else ""), fix)
    elif error.validator == "required":
        misspelt = {closest(name, known) for name in value if name not in known}
        for name in schema["required"]:
            if name not in value and (name not in misspelt or schema.get("additionalProperties") is not False):
                about = known.get(name, {}).get("description", "")
                fix = f"add `{name}:`" + (f". {about}" if about else "")
                yield _problem((*key, name), f"{key_name(key) or 'the file'} has no {name!r}", fix)
    elif "propertyNames" in error.absolute_schema_path:
        must, fix = _requirement(error)
        yield _problem((*key, value), f"the key {_show(value)} in {key_name(key) or 'the file'} {must}", fix)
    elif not key and value is None:
        yield _problem(key, "the file is empty", "check that it was saved")
    else:
        must, fix = _requirement(error)
        shown = "" if schema.get("writeOnly") else f": it is {_show(value)}"
        yield _problem(key, f"{key_name(key) or 'the file'} {must}{shown}", fix)


def _requirement(error: ValidationError) -> tuple[str, str]:
    schema: Any = error.schema
    wanted: Any = error.validator_value
    advice = schema.get("x-fix", "")
    if error.validator == "type":
        return _wrong_kind(error.instance, as_list(wanted))
    if error.validator == "enum":
        choices = [str(choice) for choice in wanted]
        fix = suggestion(str(error.instance), choices if isinstance(wanted[0], str) else (), advice or "choose one")
        return f"must be one of {', '.join(choices)}", fix
    if error.validator in _BOUNDS:
        return "must " + _BOUNDS[str(error.validator)].format(wanted), advice or "change it to fit"
    if error.validator == "pattern":
        return "is not in the right form", advice or f"make it match {wanted}"
    return "is not allowed here", advice or error.message[:200]


def _wrong_kind(value: Any, kinds: list[str]) -> tuple[str, str]:
    wanted = " or ".join(dict.fromkeys(_KINDS[kind] for kind in kinds))
    if value is None:
        fix = "give it a value, or remove it"
    elif isinstance(value, str) and {"integer", "number"} & set(kinds):
        fix = "write plain digits, with no quotes, units, separators or leading zeros"
    elif isinstance(value, str) and "boolean" in kinds:
        fix = "write true or false, without quotes"
    elif "array" in kinds:
        fix = "start each entry with `- `, or write [a, b]"
    elif "object" in kinds:
        fix = "write `key: value` lines, with a space after each colon"
    else:
        fix = "put it in quotes" if "string" in kinds else f"write {wanted}"
    return f"must be {wanted}", fix


def _problem(key: Key, message: str, fix: str) -> Problem:
    return Problem(key, Finding.error(message, fix, key_name(key)))


def _show(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"a {'list' if isinstance(value, list) else 'mapping'} of {len(value)}"
    shown = "empty" if value is None else repr(value)
    return shown if len(shown) <= 70 else f"{shown[:66]}..."
