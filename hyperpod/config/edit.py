"""Changing a count in a cluster file, and no other byte of it."""

import re
from collections.abc import Iterator
from contextlib import suppress

from hyperpod.config.load import cluster_schema
from hyperpod.errors import FindingsError, HyperPodError
from hyperpod.yamlfile.document import parse_document
from hyperpod.yamlfile.text import tidy
from hyperpod.yamlfile.tree import Node, compose


def with_count(text: str, source: str, group: str, count: int) -> str:
    """`text` is a valid cluster file. An edit counts only if reading it back shows exactly the wanted change."""
    document = parse_document(text, source, cluster_schema())
    index = [entry["name"] for entry in document.data["groups"]].index(group)
    if document.data["groups"][index].get("count", 1) == count:
        return text
    document.data["groups"][index]["count"] = count
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text.removeprefix(mark))
    groups = _entries(compose(tidy(text), source)[0])["groups"][1].value
    assert isinstance(groups, list)
    for number, line in _edits(groups[index], lines, count):
        edited = mark + "".join([*lines[: number - 1], line, *lines[number:]])
        with suppress(FindingsError):
            again = parse_document(edited, source, cluster_schema())
            if again.data == document.data and not again.findings:
                return edited
    raise HyperPodError(
        f"{document.where(f'groups[{index}]')}: the count of {group!r} is shared with another group by a YAML alias",
        "give each group a `count:` of its own",
    )


def _entries(node: Node) -> dict[str, tuple[Node, Node]]:
    assert isinstance(node.value, dict)
    return node.value


def _edits(group: Node, lines: list[str], count: int) -> Iterator[tuple[int, str]]:
    """Ways to write the count, best first: a line's number and what replaces it."""
    entries = _entries(group)
    if "count" in entries:
        value = entries["count"][1]
        line = lines[value.line - 1]
        if old := re.compile(r"[-+]?\d+( +(?=#))?").match(line, value.column):
            new = f"{count} ".ljust(len(old[0])) if old[1] else str(count)  # a comment keeps its column
            yield value.line, line[: old.start()] + new + line[old.end() :]
    newline = next((line[len(line.rstrip("\r\n")) :] for line in lines), "") or "\n"
    for key, value in (entries[name] for name in ("type", "role", "name")):
        if group.flow:
            line = lines[key.line - 1]
            yield key.line, f"{line[: key.column]}count: {count}, {line[key.column :]}"
        else:
            line, added = lines[value.line - 1], f"{' ' * key.column}count: {count}"
            yield value.line, line + added + newline if line.endswith(("\r", "\n")) else line + newline + added
