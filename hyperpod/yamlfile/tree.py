"""YAML text as a tree of positioned nodes. Scalars are still text here; yamlfile gives them their meaning."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from hyperpod.errors import Finding
from hyperpod.yamlfile.text import refusal

MAX_DEPTH = 50
MAX_VALUES = 200_000  # with aliases expanded

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TOO_DEEP = (f"values are nested more than {MAX_DEPTH} deep", "flatten them")
_QUOTE = "put the value in quotes"


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, tuple[Node, Node]]"  # a mapping holds each key's node, then its value's
    line: int  # from 1
    column: int  # from 0
    plain: bool = False  # an unquoted scalar, which may be a number, a boolean or null
    flow: bool = False  # a collection in brackets or braces
    repeated: bool = False  # a key that is given again further down
    size: int = 1
    depth: int = 1


class _Composer:
    """PyYAML's own composer lets a duplicate key win and has no limits, so this one reads its events."""

    def __init__(self, text: str, source: str) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=_PARSER)
        self.source = source
        self.anchors: dict[str, Node] = {}
        self.findings: list[Finding] = []
        self.values = 0

    def document(self) -> Node:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        nodes = (self.node(next(self.events), 1) for _ in starts)
        filled = (node for node in nodes if node.value != "")
        first = next(filled, Node("", 1, 0, plain=True))
        if second := next(filled, None):
            raise self.refusal("a second YAML document starts here", "remove the `---` line above", second.line)
        return first

    def node(self, event: Any, level: int) -> Node:
        line = event.start_mark.line + 1
        alias = isinstance(event, yaml.AliasEvent)
        if alias and event.anchor not in self.anchors:
            raise self.refusal(f"*{event.anchor} refers to no finished &{event.anchor} above it", _QUOTE, line)
        node = self.anchors[event.anchor] if alias else Node("", line, event.start_mark.column)
        self.values += node.size
        if self.values > MAX_VALUES:
            raise self.refusal(f"there are more than {MAX_VALUES:,} values, counting aliases", "use fewer", line)
        if level + node.depth - 1 > MAX_DEPTH:
            raise self.refusal(*_TOO_DEEP, line)
        if not alias:
            self.fill(node, event, level)
        return node

    def fill(self, node: Node, event: Any, level: int) -> None:
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.refusal(f"YAML reads a leading `!` as a tag ({event.tag})", _QUOTE, node.line)
        if isinstance(event, yaml.ScalarEvent):
            node.value, node.plain = event.value, not event.style and event.tag is None
        else:
            children = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(inner, level + 1))
            node.value = self.mapping(children) if isinstance(event, yaml.MappingStartEvent) else children
            node.flow = bool(event.flow_style)
            node.size += sum(child.size for child in children)
            node.depth += max((child.depth for child in children), default=0)
        if event.anchor:
            self.anchors[event.anchor] = node

    def mapping(self, children: list[Node]) -> dict[str, tuple[Node, Node]]:
        entries: dict[str, tuple[Node, Node]] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self.refusal("YAML reads these brackets or braces as a key", _QUOTE, key.line)
            if key.value in entries:
                message = f"{key.value!r} is given twice, here and on line {entries[key.value][0].line}"
                self.findings.append(Finding.error(message, "keep one of them", f"{self.source}:{key.line}"))
                entries[key.value][0].repeated = True
            entries.setdefault(key.value, (key, value))
        if "<<" in entries and entries["<<"][0].plain:
            key, merged = entries.pop("<<")
            for base in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(base.value, dict):
                    raise self.refusal("`<<` merges only mappings", "give it an alias of one", key.line)
                entries |= {name: entry for name, entry in base.value.items() if name not in entries}
        return entries

    def refusal(self, message: str, fix: str, line: int) -> Exception:
        return refusal(message, fix, f"{self.source}:{line}")


def compose(text: str, source: str) -> tuple[Node, list[Finding]]:
    """The tree and any duplicate keys. Raises FindingsError for text that has no tree."""
    composer = _Composer(text, source)
    try:
        return composer.document(), composer.findings
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = text.count("\n", 0, max(text.find(character), 0)) + 1
        message = f"the control character {character!r} is not allowed"
        raise composer.refusal(message, "remove it, and save the file as UTF-8", line) from None
    except yaml.MarkedYAMLError as error:
        raise composer.refusal(*_syntax_problem(error, text.split("\n"))) from None


def _syntax_problem(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[str, str, int]:
    problem = error.problem or ""
    unclosed = "end of stream" in problem or "expected ':'" in problem
    mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    if "nesting depth" in problem:  # libyaml's own limit, which it can meet while looking ahead
        return *_TOO_DEEP, index + 1
    indent = lines[index][: len(lines[index]) - len(lines[index].lstrip())]
    if "\t" in indent:
        return "this line is indented with a tab, which YAML forbids", "indent with spaces", index + 1
    for number, line in enumerate(lines[: index + 1], start=1):  # what copying from a web page or a chat leaves
        if odd := re.search(r"(?:^ *|:)([^\S \t])", line):
            return f"YAML does not take {odd[1]!r} for a space", "type an ordinary space in its place", number
        if line.startswith("```"):
            return "this line is Markdown's code fence, not YAML", "remove it", number
    opened = f", in what starts on line {error.context_mark.line + 1}" if error.context_mark and not unclosed else ""
    fix = "check the indentation and the space after each colon; quote a value that holds `: ` or starts with a symbol"
    return f"this is not valid YAML: {problem}{opened}", fix, index + 1


Schema = Mapping[str, Any]

Key = tuple[str | int, ...]


def key_name(key: Iterable[str | int]) -> str:
    """A key as findings name it: groups[1].type"""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")
