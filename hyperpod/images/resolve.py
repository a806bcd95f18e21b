"""What `--image` means: a path on the cluster, the name of an imported image, or a reference to import."""

from hyperpod.errors import UsageError
from hyperpod.images.importing import import_image
from hyperpod.images.reference import Reference, parse_reference
from hyperpod.images.store import read_store
from hyperpod.jobs.client import JobClient


def resolve_image(client: JobClient, image: str, dry_run: bool = False) -> str:
    """The absolute path of its squashfs file. Pyxis would take anything else for a name on Docker Hub."""
    found = _find(client, image)
    return found if isinstance(found, str) else import_image(client, found, dry_run=dry_run)


def future_path(client: JobClient, image: str) -> str:
    """What `resolve_image` will return, without waiting for an import."""
    if isinstance(found := _find(client, image), str):
        return found
    store = read_store(client)
    return store.path_of(store.name_for(found))


def _find(client: JobClient, image: str) -> str | Reference:
    if image.startswith("/"):
        return image
    if not set(image) & set("/:#@"):  # a misspelt name must not run some stranger's image from Docker Hub
        fix = f"see `hp image list`; for Docker Hub's image of that name, write {image}:latest"
        return read_store(client).require(image, "give its absolute path" if image.endswith(".sqsh") else fix).path
    if image.endswith(".sqsh") or image.startswith((".", "~")):
        raise UsageError(f"{image} is a relative path", "give its absolute path on the cluster")
    return parse_reference(image)
