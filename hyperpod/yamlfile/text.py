"""Reading and writing the small text files that people edit."""

from pathlib import Path

from hyperpod.errors import Finding, FindingsError

MAX_BYTES = 4 * 2**20


def refusal(message: str, fix: str, where: object) -> FindingsError:
    return FindingsError([Finding.error(message, fix, str(where))])


def read_text(path: Path) -> str:
    """The file without its byte-order mark, Windows line ends and trailing blanks."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(f"cannot read it: {error.strerror}", "check the path", path) from None
    if len(raw) > MAX_BYTES:
        raise refusal(f"the file is larger than {MAX_BYTES >> 20} MiB", "check that this is the right file", path)
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise refusal("this is not UTF-8 text", "save the file as UTF-8", f"{path}:{line}") from None
    return tidy(text)


def tidy(text: str) -> str:
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    return "".join(line.rstrip(" \t") + "\n" for line in lines)
