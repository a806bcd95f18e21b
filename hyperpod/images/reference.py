"""An image in a registry, however Docker, enroot or pyxis users spell it."""

import re
from typing import NamedTuple

from hyperpod.errors import UsageError

DOCKER_HUB = "registry-1.docker.io"
LONGEST_NAME = 80
_HUB_ALIASES = ("", "docker.io", "index.docker.io")
_PART = r"[a-z0-9][a-z0-9._-]*"
_REFERENCE = re.compile(
    r"(?:docker://)?(?:(?P<registry>[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::\d+)?|[a-z0-9-]+:\d+)[/#])?"
    rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)
_ECR = re.compile(r"\d{12}\.dkr\.ecr(?:-fips)?\.(?P<region>[a-z0-9-]+)\.amazonaws\.com(\.cn)?")


class Reference(NamedTuple):
    registry: str
    repository: str
    version: str  # a tag, or a digest

    def __str__(self) -> str:
        registry = "docker.io" if self.registry == DOCKER_HUB else self.registry
        return f"{registry}/{self.repository}{'@' if ':' in self.version else ':'}{self.version}"

    @property
    def enroot_uri(self) -> str:
        """Before 4.0 enroot needs the `#`, and takes a digest only in the place of a tag."""
        return f"docker://{self.registry}#{self.repository}:{self.version}"

    @property
    def ecr_region(self) -> str | None:
        return found["region"] if (found := _ECR.fullmatch(self.registry)) else None

    @property
    def short_name(self) -> str:
        version = self.version.partition(":")[2][:12] or self.version
        return f"{self.repository.rpartition('/')[2]}-{version}"[: LONGEST_NAME - 7]


def parse_reference(text: str) -> Reference:
    if len(text) > 500 or not (parts := _REFERENCE.fullmatch(text.strip())):
        shown = text.rpartition("@")[2] if "@sha256" not in text else text  # what precedes an @ may be a password
        raise UsageError(
            f"{shown[:200]!r} is not an image reference",
            "write it in lower case as for `docker pull`, such as python:3.12 or nvcr.io/nvidia/pytorch:25.01-py3",
        )
    registry, repository = parts["registry"] or "", parts["repository"]
    if registry in (*_HUB_ALIASES, DOCKER_HUB):
        registry, repository = DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
    return Reference(registry, repository, parts["digest"] or parts["tag"] or "latest")


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+-]*", name, re.ASCII) or len(name) > LONGEST_NAME or name.endswith(".sqsh"):
        fix = f"use up to {LONGEST_NAME} letters, digits, `.`, `_` and `-`, with no .sqsh at the end"
        raise UsageError(f"{name[:100]!r} cannot name an image", fix)
    return name
