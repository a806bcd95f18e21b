import os
import subprocess

import pytest

from hyperpod.access.keys import choose_key
from hyperpod.access.openssh import socket_folder
from hyperpod.errors import HyperPodError


@pytest.fixture
def pair(tmp_path):
    private = tmp_path / "my keys" / "id work"
    private.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "a b", "-f", private], check=True)
    public = private.with_name("id work.pub")
    return private, public, " ".join(public.read_text().split()[:2])


def test_either_half_names_the_pair(pair):
    private, public, key = pair
    assert choose_key(private) == choose_key(public) == (private, key)


@pytest.mark.parametrize("content", ["", "ssh-ed25519 AAAAofanotherkey\n", None])
def test_the_private_key_is_believed_over_a_bad_public_file(pair, content):
    private, public, key = pair
    public.unlink() if content is None else public.write_text(content)
    assert choose_key(private).public == key


def test_a_private_key_saved_as_the_public_one_is_never_sent(pair):
    private, public, key = pair
    private.replace(public)
    assert choose_key(public) == (public, key)


def test_a_public_key_alone_is_left_to_the_agent_however_it_was_saved(pair):
    private, public, key = pair
    private.unlink()
    public.write_bytes(f"\ufeff{key} a b  \r\n\r\n".encode())
    chosen = choose_key(public)
    assert chosen.public == chosen.file.read_text().strip() == key


@pytest.mark.parametrize(("content", "message"), [("", "holds no SSH key"), (None, "neither a key file nor")])
def test_what_is_no_key_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "key.pub").write_text(content)
    with pytest.raises(HyperPodError, match=message):
        choose_key(tmp_path / "key.pub")


def test_our_own_key_is_made_once_and_is_private():
    key = choose_key(None)
    assert choose_key(None) == key
    assert key.file.stat().st_mode & 0o077 == 0


def test_sockets_fit_however_long_the_home_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HP_HOME", str(tmp_path / ("é" * 60)))
    assert len(os.fsencode(socket_folder() / f"{'c' * 12}-{'d' * 10}.{'t' * 16}")) < 104
