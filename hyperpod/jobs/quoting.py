"""Users' text as bash words and #SBATCH values. Whatever it holds, it stays text."""

import re
import shlex
from collections.abc import Mapping

from hyperpod.errors import UsageError

# sbatch refuses a script with \r\n in it, and reads #PBS and #BSUB lines even inside quotes.
_NEEDS_ESCAPES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]|\n#")
PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.-]+)\}")
_SHELL_PIECE = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|(?<!\S)#[^\n]*|""" + PLACEHOLDER.pattern, re.DOTALL)


def quote(text: str) -> str:
    if not _NEEDS_ESCAPES.search(text):
        return shlex.quote(text)
    data = text.encode(errors="surrogateescape")
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}" for byte in data)
    return f"$'{''.join(escaped)}'"


def word(text: str, variables: Mapping[str, str]) -> str:
    """One bash word, in which `{key}` becomes the value of that key's variable."""
    pieces, start = [], 0
    for match in PLACEHOLDER.finditer(text):
        if match[1] in variables:
            pieces += [quote(text[start : match.start()]), f'"${variables[match[1]]}"']
            start = match.end()
    return "".join(piece for piece in (*pieces, quote(text[start:])) if piece != "''") or "''"


def shell_text(text: str, variables: Mapping[str, str]) -> str:
    """Text for bash, in which `{key}` becomes a reference to its variable, quoted to suit its place."""

    def fill(piece: re.Match[str]) -> str:
        form = {"'": "'\"${%s}\"'", '"': "${%s}", "{": '"${%s}"'}.get(piece[0][0])
        if form is None:
            return piece[0]
        return PLACEHOLDER.sub(lambda key: form % variables[key[1]] if key[1] in variables else key[0], piece[0])

    return _SHELL_PIECE.sub(fill, text)


def directive(name: str, value: str | None) -> str:
    if value is None:
        return f"#SBATCH --{name}"
    if re.search(r"[\x00-\x1f]", value):
        raise UsageError(f"{value[:100]!r} cannot be a job's {name}", "leave out line breaks and tabs")
    if not re.fullmatch(r"[^\s\"'\\#]+", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH --{name}={value}"
