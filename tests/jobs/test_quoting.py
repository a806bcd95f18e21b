import os
import re
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from hyperpod.jobs.directives import of_script
from hyperpod.jobs.quoting import directive, quote, shell_text, word
from hyperpod.jobs.spec import Script

TRICKY = [*"'\"\\$`{}!*?~#;&|<>() \t\n\r\x01\x7f%=-é😀\udcff", "$(id)", "\n#PBS -q x", "\r\n", "{lr}", "a"]
texts = st.lists(st.sampled_from(TRICKY), max_size=8).map("".join)
many = st.lists(texts, min_size=20, max_size=20)


def bash(code, **env):
    """Runs it as a job does: printed by `declare -f`, and read again by another bash."""
    script = f'task() {{\nprintf "%s\\0" {code}\n}}\nbash -c "$(declare -f task); task"'
    output = subprocess.run(["bash"], input=os.fsencode(script), env=os.environ | env, capture_output=True, check=True)
    return os.fsdecode(output.stdout).split("\0")[:-1]


@settings(max_examples=10)
@given(many)
def test_arguments_arrive_as_they_were(arguments):
    line = " ".join(map(quote, arguments))
    assert bash(line) == arguments
    assert "\r" not in line
    assert "\n#" not in line


@settings(max_examples=10)
@given(many, texts)
def test_a_sweeps_value_stays_text_inside_any_argument(arguments, value):
    """But for `${lr}`, which is Hydra's."""
    line = " ".join(word(argument, {"lr": "V"}) for argument in arguments)
    assert bash(line, V=value) == [re.sub(r"(?<!\$)\{lr\}", lambda _: value, text) for text in arguments]


@settings(max_examples=10)
@given(texts)
def test_a_sweeps_value_stays_text_whatever_quotes_it_stands_in(value):
    line = shell_text("""a{lr} "it's {lr}" 'x"{lr}' "${lr}" {other} # don't\nprintf '%s\\0' {lr}""", {"lr": "V"})
    assert bash(line, V=value, lr="own") == [f"a{value}", f"it's {value}", f'x"{value}', "own", "{other}", value]


@given(texts.filter(str.isprintable))
def test_a_directive_reads_back_the_same(value):
    assert of_script(Script("s", directive("comment", value))) == {"comment": value}
