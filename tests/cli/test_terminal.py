"""What rich draws, read from a real terminal of 80 columns."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress


def on_terminal(program):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")} | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", program], stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        output = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                output += chunk
    return re.split(r"[\r\n]+", re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output.decode()))


def test_the_bar_shows_share_counts_and_rate_and_lets_a_line_through():
    lines = on_terminal("""
import sys, time
from hyperpod.cli.output import metered
with metered() as progress:
    progress.begin("Sending", 1_000_000, 2**40)
    progress.files, progress.size, progress.began = 250_000, 2**38, progress.began - 204_800
    while sys.stderr is sys.__stderr__:  # until the bar is up
        time.sleep(0.01)
    progress.say("[a] warning")
    time.sleep(0.3)
""")
    assert any(re.match(r"Sending .* 25% 250,000/1,000,000  1\.3 MiB/s", line) for line in lines), lines
    assert "[a] warning" in lines


def test_a_table_fits_the_terminal_and_keeps_every_character_of_a_name():
    rows = [(1, "[red]:fire:" + "x" * 100), (2, None)]
    lines = on_terminal(f"from hyperpod.cli.output import print_table; print_table(('id', 'name'), {rows})")
    assert max(map(len, lines)) <= 80
    assert "".join("".join(lines).split()) == "IDNAME1" + rows[0][1] + "2-"


def test_an_id_is_never_split_however_narrow_the_terminal():
    for name in ("n" * 30, "n" * 70):
        rows = [(name, "i-0302066dc0eed5eac", "word " * 20)]
        lines = on_terminal(f"from hyperpod.cli.output import print_table; print_table(('a', 'b', 'c'), {rows})")
        assert any(f"{name}  i-0302066dc0eed5eac" in line for line in lines), lines
