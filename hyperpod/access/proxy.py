"""What ssh runs as its ProxyCommand, and as its KnownHostsCommand.

    python -m hyperpod.access.proxy CLUSTER REGION ACCOUNT PROFILE IDENTITY HOST USER [REASON OFFERED-KEY]

These arguments are stored in users' SSH entries. HOST is such as `llama` or `llama_workers_2`.
"""

import os
import sys

from hyperpod.access.keys import choose_key
from hyperpod.access.tunnel import Login, check_user, enrol, locate, open_tunnel
from hyperpod.aws.session import reported
from hyperpod.errors import HyperPodError
from hyperpod.target import Target


def selector_of(host: str) -> str | None:
    """No cluster or group has an underscore in its name."""
    return "/".join(host.split("_")[1:]) or None


def serve(name: str, region: str, account: str, profile: str, identity: str, host: str, user: str, *check: str) -> None:
    if check and check[0] != "HOSTNAME":
        return
    target, selector = Target(name, region, profile or None), selector_of(host)
    roster, node = locate(target, selector)
    if roster.account != account:
        raise HyperPodError(
            f"this host is {name!r} in account {account}, but your credentials are for account {roster.account}",
            "switch credentials, or run `hp ssh-config --profile NAME` to tie the host to a profile",
        )
    login = Login(roster, node, check_user(user), choose_key(identity or None))
    if not check:
        session = open_tunnel(target, selector, login)[1]
        os.execve(session.argv[0], session.argv, session.env)
    if not login.host_keys.exists() or check[1] not in login.host_keys.read_text().split():
        enrol(target, login)  # re-imaging changes a node's keys; only SSM is believed about the new ones
    print(login.host_keys.read_text(), end="")


if __name__ == "__main__":
    with reported():
        serve(*sys.argv[1:])
