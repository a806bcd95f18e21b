"""The one reader of YAML. What an unquoted value means depends on the type that the schema wants there.

| Wanted                 | `2`  | `1e3`  | `3.10` | `08` | `no`  | `true` | `12:00:00` |
|------------------------|------|--------|--------|------|-------|--------|------------|
| text                   | text | text   | text   | text | text  | text   | text       |
| a number or a boolean  | 2    | 1000.0 | 3.1    | text | False | True   | text       |
| anything (no schema)   | 2    | 1000.0 | 3.1    | text | text  | True   | text       |

Text where a number is wanted then fails the schema, so nothing changes its meaning silently.
A schema gives its choices as a list under `type`, which never has text beside a number or a boolean.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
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

    def convert(node: Node, name: str, wanted: Schema) -> Any:
        if schema and "$ref" in wanted:
            wanted = schema["$defs"][wanted["$ref"].removeprefix("#/$defs/")]
        if isinstance(node.value, str):
            return _scalar(node.value, wanted) if node.plain else node.value
        if isinstance(node.value, list):
            lines.update((f"{name}[{index}]", item.line) for index, item in enumerate(node.value))
            return [convert(item, f"{name}[{index}]", wanted.get("items", {})) for index, item in enumerate(node.value)]
        prefix = f"{name}." if name else ""
        lines.update((prefix + key, entry[0].line) for key, entry in node.value.items())
        return {key: convert(entry[1], prefix + key, _property(wanted, key)) for key, entry in node.value.items()}

    repeated = [key for key, entry in root.value.items() if entry[0].repeated] if isinstance(root.value, dict) else []
    return Document(source, convert(root, "", schema or {}), lines, tuple(findings), repeated)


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


def _property(wanted: Schema, key: str) -> Schema:
    return wanted.get("properties", {}).get(key) or wanted.get("additionalProperties") or {}


def _scalar(text: str, wanted: Schema) -> Any:
    named = wanted.get("type", "string" if "enum" in wanted else ())
    types, word = {named} if isinstance(named, str) else set(named), text.lower()
    if text in _NULLS:
        return None
    if word in _BOOLEANS and ("boolean" in types if types else word in ("true", "false")):
        return _BOOLEANS[word]
    if _INTEGER.fullmatch(text) and (not types or types & {"integer", "number"}):
        return int(text)
    if _DECIMAL.fullmatch(text) and (not types or "number" in types) and math.isfinite(float(text)):
        return float(text)
    return text
