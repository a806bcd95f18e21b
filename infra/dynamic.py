"""The base of our dynamic resources.

Users' state names each provider by module and class, and holds its properties. Renaming a class, moving it, or
changing what a stored property means makes `pulumi destroy` fail on a cluster that bills.
"""

import os
import select
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pulumi
from pulumi import dynamic

from hyperpod.aws.session import explain_or_raise
from hyperpod.deployment.identity import Deployment

Props = dict[str, Any]


def say(message: str) -> None:
    """Pulumi shows what a provider writes to stderr, as it is written."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        known = explain_or_raise(error)
        sys.tracebacklimit = 0  # the SDK prints a traceback for every exception
        raise known from None


def _exit_with_engine() -> None:
    """A killed engine leaves its providers running, and one of ours must not go on deleting behind the next `up`."""
    pipe = select.poll()
    pipe.register(sys.stdout, select.POLLHUP)  # wakes when nobody reads our output any more
    pipe.poll()
    os._exit(1)


class Provider(dynamic.ResourceProvider):
    """Stateless, and never replaced: a replacement would run the `delete` of a guard."""

    serialize_as_secret_always = False

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> Props | None:
        """Create (`olds` is empty) or update, and return any outputs."""

    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        return all(olds.get(key) == value for key, value in news.items() if not key.startswith("__"))

    def remove(self, deployment: Deployment, props: Props) -> None:
        pass

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        threading.Thread(target=_exit_with_engine, daemon=True).start()

    def create(self, props: Props) -> dynamic.CreateResult:
        with plain_errors():
            deployment = Deployment(**props["deployment"])
            return dynamic.CreateResult(deployment.name, props | (self.apply(deployment, props, {}) or {}))

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        with plain_errors():
            return dynamic.UpdateResult(_news | (self.apply(Deployment(**_news["deployment"]), _news, _olds) or {}))

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        with plain_errors():
            known = _olds["deployment"] == _news["deployment"] and not pulumi.contains_unknowns(_news)
            return dynamic.DiffResult(not (known and self.is_current(Deployment(**_olds["deployment"]), _news, _olds)))

    def delete(self, _id: str, _props: Props) -> None:
        with plain_errors():
            self.remove(Deployment(**_props["deployment"]), _props)


def declare(
    provider: type[Provider], name: str, props: Mapping[str, pulumi.Input[Any]], opts: pulumi.ResourceOptions
) -> Any:
    """A resource whose type is the provider's name without `Provider`. Each of its props is an output too."""
    kind = provider.__name__.removesuffix("Provider")
    return type(kind, (dynamic.Resource,), {}, module="hyperpod", name=kind)(provider(), name, props, opts)
