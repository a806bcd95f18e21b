import re
import runpy
from pathlib import Path

import pytest
import typer

from hyperpod.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
HP = typer.main.get_command(app)


def test_the_command_reference_is_what_make_docs_writes(capsys):
    runpy.run_path(str(ROOT / "scripts/write-command-reference"))
    assert capsys.readouterr().out == (ROOT / "docs/commands.md").read_text()


def unknown_words(line):
    """The first command or the options in a documented line that the CLI does not have."""
    words, command = re.split(r" -- | [|>;&#]", re.sub(r"'.*?'|\".*?\"", "x", line))[0].split()[1:], HP
    while words and hasattr(command, "commands") and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        name = words.pop(0)
        if (command := command.get_command(typer.Context(command), name)) is None:
            return [name]
    known = {"--help", *(name for option in command.params for name in (*option.opts, *option.secondary_opts))}
    return [word for word in words if word.startswith("--") and word.partition("=")[0] not in known]


def test_the_check_of_documented_commands_can_fail():
    assert [unknown_words(line) for line in ("hp job sumbit x", "hp down --force", "hp up")] == [
        ["sumbit"],
        ["--force"],
        [],
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_documented_command_and_link_exists(page):
    text = page.read_text()
    lines = re.findall(r"^ *(hp .*)", text, re.MULTILINE) + re.findall(r"`(hp [^`\n]*)`", text)
    assert {line: unknown for line in lines if (unknown := unknown_words(line))} == {}
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
