"""The one reader of YAML. What an unquoted value means depends on the type that the schema wants there.

| Wanted                 | `2`  | `1e3`  | `3.10` | `08` | `no`  | `true` | `12:00:00` |
|------------------------|------|--------|--------|------|-------|--------|------------|
| text only              | text | text   | text   | text | text  | text   | text       |
| text or other scalars  | 2    | text   | text   | text | text  | True   | text       |
| a number or a boolean  | 2    | 1000.0 | 3.1    | text | False | True   | text       |
| anything (no schema)   | 2    | 1000.0 | 3.1    | text | text  | True   | text       |

Text where a number is wanted then fails the schema, so nothing changes its meaning silently.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from hyperpod.errors import Finding, refuse_errors
from hyperpod.yamlfile.text import read_text, tidy
from hyperpod.yamlfile.tree import Node, Schema, compose

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Document:
    source: str
    data: Any
    lines: Mapping[str, int] = field(default_factory=dict)  # by key_name
    findings: tuple[Finding, ...] = ()  # of keys given twice
    repeated: Collection[str] = ()  # those among them that are at the top

    def where(self, key: str) -> str:
        """`file:line` of a key such as groups[1].type or, if it is absent, of its nearest parent."""
        while key and key not in self.lines:
            key = key[: max(key.rfind("."), key.rfind("["), 0)]
        return f"{self.source}:{self.lines[key]}" if key in self.lines else self.source

    def locate(self, finding: Finding) -> Finding:
        """The finding with its line in place of its key."""
        return finding._replace(where=self.where(finding.where))


def parse_document(text: str, source: str, schema: Schema | None = None) -> Document:
    root, findings = compose(tidy(text), source)
    lines = {"": root.line}

    def convert(node: Node, name: str, wanted: list[Schema]) -> Any:
        wanted = [branch for one in wanted for branch in _branches(one, schema or {})]
        if isinstance(node.value, str):
            return _scalar(node.value, _types(wanted)) if node.plain else node.value
        if isinstance(node.value, list):
            items = [one["items"] for one in wanted if "items" in one]
            lines.update((f"{name}[{index}]", item.line) for index, item in enumerate(node.value))
            return [convert(item, f"{name}[{index}]", items) for index, item in enumerate(node.value)]
        prefix = f"{name}." if name else ""
        lines.update((prefix + key, entry[0].line) for key, entry in node.value.items())
        return {key: convert(entry[1], prefix + key, _property(wanted, key)) for key, entry in node.value.items()}

    repeated = [key for key, entry in root.value.items() if entry[0].repeated] if isinstance(root.value, dict) else []
    return Document(source, convert(root, "", [schema] if schema else []), lines, tuple(findings), repeated)


def read_document(path: Path, schema: Schema | None = None) -> Document:
    """The file's data and lines, not yet checked against the schema."""
    return parse_document(read_text(path), str(path), schema)


def check_document(document: Document, schema: Schema) -> list[Finding]:
    from hyperpod.yamlfile.schema import schema_problems  # a login does without jsonschema

    problems = (document.locate(problem.finding) for problem in schema_problems(document.data, schema))
    return in_file_order([*document.findings, *problems])


def read_checked(path: Path, schema: Schema) -> Document:
    """Raises FindingsError with every way in which it breaks the schema."""
    document = read_document(path, schema)
    refuse_errors(check_document(document, schema))
    return document


def in_file_order(findings: Iterable[Finding]) -> list[Finding]:
    def place(finding: Finding) -> tuple[str, int]:
        source, _, line = finding.where.rpartition(":")
        return (source, int(line)) if line.isdecimal() else (finding.where, 0)

    return sorted(dict.fromkeys(findings), key=place)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


# PyYAML follows YAML 1.1, where 1e3 is text. Quote it, or we would read it back as a number.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"{_DECIMAL.pattern}$"), list("-+.0123456789"))


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)


def _branches(schema: Schema | bool, root: Schema) -> Iterator[Schema]:
    if isinstance(schema, bool):
        return
    yield schema
    if "$ref" in schema:
        target = root
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        yield from _branches(target, root)
    for word in ("anyOf", "oneOf", "allOf"):
        for branch in schema.get(word, ()):
            yield from _branches(branch, root)


def _property(wanted: list[Schema], key: str) -> list[Schema]:
    found = []
    for one in wanted:
        named = [one["properties"][key]] if key in one.get("properties", ()) else []
        named += [inner for pattern, inner in one.get("patternProperties", {}).items() if re.search(pattern, key)]
        found += named or [one.get("additionalProperties", True)]
    return found


def _types(wanted: list[Schema]) -> set[str]:
    types: set[str] = set()
    for one in wanted:
        named = one.get("type", ())
        types.update([named] if isinstance(named, str) else named)
        types.update({str: "string", bool: "boolean"}.get(type(choice), "number") for choice in one.get("enum", ()))
    return types


def _scalar(text: str, types: set[str]) -> Any:
    if text in _NULLS:
        return None
    exact = "string" in types  # then a value changes type only if it would be printed back as it was written
    if not types or "boolean" in types:
        word = text if exact else text.lower()
        if word in ("true", "false") or (types and not exact and word in _BOOLEANS):
            return _BOOLEANS[word]
    number: float | None = None
    if _INTEGER.fullmatch(text) and (not types or types & {"integer", "number"}):
        number = int(text)
    elif _DECIMAL.fullmatch(text) and (not types or "number" in types) and math.isfinite(float(text)):
        number = float(text)
    return text if number is None or (exact and str(number) != text) else number
