"""A shell in a container on a worker, whose changes may be kept as a new image."""

import os
from dataclasses import replace
from pathlib import PurePosixPath

from hyperpod.errors import HyperPodError
from hyperpod.images.importing import resolve_image
from hyperpod.images.reference import check_name
from hyperpod.images.store import Store, read_store
from hyperpod.jobs import directives
from hyperpod.jobs.checks import check_job
from hyperpod.jobs.client import JobClient
from hyperpod.jobs.containers import ONLY_INSIDE, container_options
from hyperpod.jobs.placement import place
from hyperpod.jobs.spec import Container, JobSpec
from hyperpod.jobs.survey import Survey
from hyperpod.wording import size_text

# On the cluster, so that a dropped connection does not lose the work. mksquashfs writes its magic number last.
RUN_THEN_PUBLISH = """
partial=$1 image=$2
shift 2
trap : HUP
"$@"
status=$?
if [ "$(head -c 4 "$partial" 2>/dev/null)" = hsqs ]; then
    chmod 644 "$partial" && rm -f "${image%.sqsh}.json" && mv -f "$partial" "$image" &&
        echo "saved $(basename "$image" .sqsh)" >&2 && exit $status
    echo "hp: the container is in $partial" >&2
else
    rm -f "$partial"
    echo "hp: the container was not saved" >&2
fi
exit $((status ? status : 1))
"""


def srun_command(spec: JobSpec, container: Container, survey: Survey, tty: bool, save_to: str | None) -> list[str]:
    home_is_shared = PurePosixPath(survey.home).is_relative_to(survey.shared)
    folders = [survey.shared] if home_is_shared else [survey.shared, survey.home]
    options = place(spec, directives.of_spec(spec), survey).directives | {"job-name": "shell", "ntasks": "1"}
    # As root, mounting the home would hide /root, and what is installed there would be lost.
    options |= container_options({"no-container-mount-home": None}, container, folders, survey.home)
    options |= ({"container-save": save_to} if save_to else {}) | ({"pty": None} if tty else {})
    home = ["env", "HOME=/root"] if container.root else []
    return ["srun", *directives.as_words(options), *ONLY_INSIDE, *home, *spec.command]


def shell_command(
    client: JobClient, spec: JobSpec, tty: bool, save: str | None, overwrite: bool, dry_run: bool
) -> list[str]:
    """What to run on the cluster, with the user's terminal attached."""
    assert spec.container
    check_job(spec)
    target = save and _save_target(read_store(client, not dry_run), save, client.connection.user, overwrite)
    container = replace(spec.container, image=resolve_image(client, spec.container.image, dry_run))
    if not target:
        return srun_command(spec, container, client.survey(), tty, None)
    _check_room(read_store(client), container.image)
    partial = f"{PurePosixPath(target).parent}/.{save}.{os.urandom(4).hex()}.partial"
    srun = srun_command(spec, container, client.survey(), tty, partial)
    return ["sh", "-c", RUN_THEN_PUBLISH, "sh", partial, target, *srun]


def _save_target(store: Store, name: str, user: str, overwrite: bool) -> str:
    if taken := store.named(check_name(name)):
        if taken.owner != user:
            raise HyperPodError(f"the image {name} belongs to {taken.owner}", "save under another name")
        if not overwrite:
            raise HyperPodError(f"there is already an image {name}", "save under another name, or pass --overwrite")
    return store.path_of(name)


def _check_room(store: Store, path: str) -> None:
    if (image := store.named(path)) and image.size > store.free:
        raise HyperPodError(
            f"saving needs over {size_text(image.size)} in {store.folder}, which has {size_text(store.free)} free",
            "remove images with `hp image rm`",
        )
