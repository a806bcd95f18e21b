"""Secrets travel on SSH's stdin into a private folder on the cluster, which no link to S3 may cover."""

from pathlib import PurePosixPath

from hyperpod.access.connection import Connection
from hyperpod.aws.session import is_denied
from hyperpod.errors import HyperPodError, UsageError
from hyperpod.jobs.checks import check_variable
from hyperpod.onnode.jobs import secrets as stored
from hyperpod.progress import Say, note
from hyperpod.storage import live_links

LONGEST = 64 * 1024


def store_secret(connection: Connection, folder: str, name: str, value: str, say: Say) -> None:
    check_variable(name, "a secret")
    if not value or "\0" in value or len(value) > LONGEST:
        raise UsageError(f"a secret is text of 1 to {LONGEST:,} characters, without NUL")
    for link in _linked_paths(connection, say):
        if PurePosixPath(folder).is_relative_to(link):
            raise HyperPodError(
                f"secrets are kept in {folder}, and {link} is linked to S3, so they would reach the bucket",
                "link narrower folders, such as /dataset and /results",
            )
    connection.call(stored.store, name=name, value=value)


def _linked_paths(connection: Connection, say: Say) -> list[str]:
    try:
        return [link.path for link in live_links(connection.target) if link.export or link.problem]
    except Exception as error:
        if not is_denied(error):
            raise
    # Someone who may only log in cannot ask FSx. A cluster file that links a home is refused when it is read.
    if connection.target.config is None:
        note(say, "you may not list this cluster's S3 links, so check that none covers your home folder")
    return []
