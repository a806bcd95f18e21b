"""The cluster's images: NAME.sqsh, and beside one that came from a registry a NAME.json that says which."""

import hashlib
from typing import NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.images.reference import Reference
from hyperpod.jobs.client import JobClient
from hyperpod.onnode import images as on_node
from hyperpod.wording import closest


class Image(NamedTuple):
    name: str
    path: str
    size: int
    modified: int  # seconds since 1970
    owner: str
    reference: str | None  # None for one that was saved from a shell, and so exists nowhere else

    @property
    def origin(self) -> str:
        registry = (self.reference or "saved").split("/")[0]
        return "ECR" if ".dkr.ecr" in registry else registry


class Store(NamedTuple):
    folder: str  # where this user's new images go
    free: int  # bytes
    images: list[Image]

    def path_of(self, name: str) -> str:
        return found.path if (found := self.named(name)) else f"{self.folder}/{name}.sqsh"

    def named(self, name: str) -> Image | None:
        return next((image for image in self.images if name in (image.name, f"{image.name}.sqsh", image.path)), None)

    def name_for(self, reference: Reference) -> str:
        """Two registries may each have a `pytorch:latest`."""
        if copies := [image for image in self.images if image.reference == str(reference)]:
            return max(copies, key=lambda image: image.modified).name
        suffix = "-" + hashlib.sha256(str(reference).encode()).hexdigest()[:6]
        return reference.short_name + (suffix if self.named(reference.short_name) else "")

    def require(self, name: str, otherwise: str = "see `hp image list`") -> Image:
        if image := self.named(name):
            return image
        guess = closest(name, (image.name for image in self.images))
        raise HyperPodError(f"there is no image {name}", f"did you mean {guess}?" if guess else otherwise)


def read_store(client: JobClient, for_writing: bool = False) -> Store:
    reply = client.connection.call(on_node.prepare if for_writing else on_node.listing)
    return Store(reply["folder"], reply["free"], [Image(**image) for image in reply["images"]])


def check_unused(client: JobClient, image: Image) -> None:
    if jobs := client.connection.call(on_node.users, image.path):
        fix = f"wait for the end, or run `hp job cancel {' '.join(jobs)}`"
        raise HyperPodError(f"{image.name} is needed by job {', '.join(jobs)}", fix)


def remove_image(client: JobClient, image: Image) -> None:
    client.connection.call(on_node.remove, image.path)
