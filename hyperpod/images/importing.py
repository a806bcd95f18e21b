"""Finding the image that `--image` means, and importing it from its registry, as an ordinary job, if need be."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hyperpod.errors import HyperPodError, UsageError
from hyperpod.images.reference import DOCKER_HUB, Reference, check_name, parse_reference
from hyperpod.images.store import Store, read_store
from hyperpod.jobs.client import JobClient
from hyperpod.jobs.job import Job
from hyperpod.jobs.spec import JobSpec, Script
from hyperpod.jobs.survey import Survey

NGC = "nvcr.io"
_SCRIPT = Script("import.sh", '#!/bin/sh\nexec /usr/bin/python3 -I "$HP_RUN_DIR/hp.pyz" import "$1"\n')
_CPUS = 8  # for unpacking and squashing; on a small node, all that it has
_LOGIN_ADVICE = {
    NGC: "for a private image, store your key with `hp secret set NGC_API_KEY`",
    DOCKER_HUB: "for a private image, store DOCKERHUB_USERNAME and DOCKERHUB_TOKEN with `hp secret set`",
}


def login_for(reference: Reference, secrets: Sequence[str]) -> tuple[dict[str, Any] | None, list[str]]:
    """How to log in, and the secrets that takes. A password is a recipe for enroot to evaluate, never a value."""
    hosts = [reference.registry]
    if region := reference.ecr_region:
        return {"hosts": hosts, "user": "AWS", "password": f"$(aws ecr get-login-password --region {region})"}, []
    if reference.registry == NGC and "NGC_API_KEY" in secrets:
        login = {"hosts": [*hosts, "authn.nvidia.com"], "user": "$oauthtoken", "password": "$NGC_API_KEY"}
        return login, ["NGC_API_KEY"]
    pair = ["DOCKERHUB_USERNAME", "DOCKERHUB_TOKEN"]
    if reference.registry == DOCKER_HUB and set(pair) <= set(secrets):
        return {"hosts": [*hosts, "auth.docker.io"], "user_from": pair[0], "password": f"${pair[1]}"}, pair
    return None, []


def import_spec(reference: Reference, path: str, replace: bool, survey: Survey) -> JobSpec:
    login, secrets = login_for(reference, survey.secrets)
    request = {
        **reference._asdict(),
        "reference": str(reference),
        "uri": reference.enroot_uri,
        "is_ecr": bool(reference.ecr_region),
        "login": login,
        "path": path,
        "replace": replace,
    }
    return JobSpec(
        command=[json.dumps(request)],
        script=_SCRIPT,
        name=f"import-{Path(path).stem}",
        cpus=min([_CPUS, *(node.cpus for node in survey.nodes if node.usable)]),
        secrets=secrets,
        launch="once",
    )


def choose_name(store: Store, reference: Reference, name: str | None) -> str:
    if name is None:
        return store.name_for(reference)
    if (taken := store.named(check_name(name))) and taken.reference != str(reference):
        origin = taken.reference or "an image that was saved here"
        raise HyperPodError(f"the name {name} is taken by {origin}", f"choose another, or run `hp image rm {name}`")
    return name


def import_image(
    client: JobClient, reference: Reference, name: str | None = None, refresh: bool = False, dry_run: bool = False
) -> str:
    """The image's path on the cluster, once it is there. `refresh` fetches a tag again that may have moved."""
    store = read_store(client, for_writing=not dry_run)
    name = choose_name(store, reference, name)
    path = store.path_of(name)
    if store.named(name) and not refresh:
        return path
    if dry_run:
        client.say(f"would import {reference} as {path}")
        return path
    spec = import_spec(reference, path, refresh, client.survey())
    under_way = [status.id for status in client.jobs(last=0) if status.name == spec.name and not status.ended]
    job = client.job(under_way[0]) if under_way else client.submit(spec)
    client.say(f"importing {reference} as {name}, in job {job.id}")
    _follow_import(client, job, reference)
    if read_store(client).require(name).reference != str(reference):
        raise HyperPodError(f"another image took the name {name} meanwhile", "run the command again")
    return path


def _follow_import(client: JobClient, job: Job, reference: Reference) -> None:
    log = ""
    for piece in job.follow():
        log += piece
        client.say(piece.rstrip("\n"))
    if (status := job.wait()).exit_status:
        raise HyperPodError(f"{reference} was not imported: {status}", _advice(log, reference))


def _advice(log: str, reference: Reference) -> str:
    if "error code: 404" in log:
        return "check the image's name and tag"
    if reference.ecr_region and "error code: 40" in log:
        return "check the name, and that the repository's policy lets the workers' role pull"
    if "error code: 40" in log:
        return "check the name; " + _LOGIN_ADVICE.get(reference.registry, "to log in, use enroot's .credentials file")
    return "the cause is in the lines above"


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
