"""Pyxis, loaded exactly once. Only the controller's plugstack.conf counts: the other nodes fetch it."""

import glob
from collections.abc import Iterator
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.portable.slurm import Slurm

from ..host import ensure_file
from ..node import Node
from .slurm import SLURM_ETC

PLUGIN = "spank_pyxis.so"
PLUGIN_FOLDERS = ("/usr/local/lib/slurm", "/opt/slurm/lib/slurm", "/usr/lib/*/slurm")
PLUGSTACK = SLURM_ETC / "plugstack.conf"


def find_plugin() -> str:
    """The one that the image already loads, or else one in the usual places."""
    loaded = [line.split()[1] for line in expanded(PLUGSTACK) if _loads_pyxis(line) and "/" in line.split()[1]]
    places = [*loaded, *(f"{folder}/{PLUGIN}" for folder in PLUGIN_FOLDERS)]
    return next((path for place in places for path in glob.glob(place)), "")


def load_once(node: Node) -> None:
    before = read_file(PLUGSTACK)
    lines = list(expanded(PLUGSTACK))
    ensure_file(PLUGSTACK, with_pyxis(lines, find_plugin()))
    if find_plugin() and (problem := _problem()):
        # Without the plugin, container flags are refused. With a broken one, so is every job.
        ensure_file(PLUGSTACK, with_pyxis(lines, ""))
        node.report.lacks.append("pyxis")
        node.warn(f"pyxis does not load, so container jobs will be refused: {problem}")
    node.slurm_changed |= read_file(PLUGSTACK) != before


def _problem() -> str:
    try:
        return "" if Slurm().has_pyxis() else "srun has no --container-image"
    except HyperPodError as error:
        return " ".join(error.message.split())[-300:]


def expanded(file: Path, depth: int = 0) -> Iterator[str]:
    """The file's lines with no wildcard, which the other nodes cannot follow, and with pyxis's lines brought in."""
    for line in read_file(file).splitlines():
        words = line.partition("#")[0].split()
        matches = sorted(glob.glob(str(file.parent / words[1]))) if len(words) == 2 and words[0] == "include" else []
        if not matches or depth > 8:
            yield line
            continue
        for match in matches:
            inner = list(expanded(Path(match), depth + 1))
            yield from inner if any(map(_loads_pyxis, inner)) else [f"include {match}"]


def with_pyxis(lines: list[str], plugin: str) -> str:
    """`required`, never `optional`: a node that cannot load it must refuse the job, not run it on the host."""
    options = next((line.partition("#")[0].split()[2:] for line in lines if _loads_pyxis(line)), [])
    entry = [" ".join(["required", plugin, *options])] if plugin else []
    return "".join(f"{line}\n" for line in [*(line for line in lines if not _loads_pyxis(line)), *entry])


def _loads_pyxis(line: str) -> bool:
    return any(word.endswith(PLUGIN) for word in line.partition("#")[0].split()[1:2])
