"""Values as Hydra's command line wants them."""

import json
import re

_PLAIN = re.compile(r"[A-Za-z/][\w/.-]*", re.ASCII)
_KEYWORDS = ("null", "true", "false", "inf", "nan")


def spell(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):  # inside a list
        return "{" + ",".join(f"{key}:{spell(inner)}" for key, inner in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    # Inside quotes, backslashes are special only before a quote.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + (r"\"" if found[2] else ""), value) + '"'


def argument(key: str, value: object) -> str:
    return key if key.startswith("~") else f"{key}={spell(value)}"
