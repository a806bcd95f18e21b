"""Pyxis's options. Where a worker has not loaded it, srun ignores them and runs the command on the host."""

from collections.abc import Iterable

from hyperpod.jobs.directives import Directives
from hyperpod.jobs.spec import Container

_MARK = "/.hp-container"
PROOF_MOUNT = f"/dev/null:{_MARK}"
REQUIRE_CONTAINER = f"test -e {_MARK} || {{ echo hp: pyxis did not start the container >&2; exit 1; }}"
ONLY_INSIDE = ("sh", "-c", f'{REQUIRE_CONTAINER}; exec "$@"', "sh")  # goes before a command


def container_options(own: Directives, container: Container | None, folders: Iterable[str], cwd: str) -> Directives:
    """`own` are those that the user gave. The folders keep their paths inside."""
    options, mounts = dict(own), [f"{path}:{path}" for path in folders]
    if container:
        options |= {"container-image": container.image, f"{'' if container.root else 'no-'}container-remap-root": None}
        options |= {} if "container-readonly" in own else {"container-writable": None}  # stock enroot's is read-only
        options |= {"container-name": container.name} if container.name else {}
        mounts += container.mounts
    mounts += filter(None, (own.get("container-mounts"), PROOF_MOUNT))
    return {"container-workdir": cwd} | options | {"container-mounts": ",".join(mounts)} if options else {}
