import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts.settings import User
from hyperpod.lifecycle_scripts.steps import folders
from hyperpod.lifecycle_scripts.steps.accounts import parse_table, with_users
from hyperpod.lifecycle_scripts.steps.homes import make_home

ME = os.getuid(), os.getgid()
IMAGE = {
    "passwd": parse_table("ubuntu:x:1000:1000::/home/ubuntu:/bin/bash\nssm-user:x:1001:1001::/home/s:/bin/sh\n"),
    "group": parse_table("ubuntu:x:1000:\ndocker:x:1500:\n"),
    "shadow": parse_table("ubuntu:!:19000:0:99999:7:::\n"),
    "gshadow": parse_table("ubuntu:!::\n"),
}


def user(name, uid):
    return User(name, uid, f"/fsx/{name}", [])


def test_a_user_gets_one_number_for_uid_and_gid_and_only_ubuntu_gets_docker():
    tables = with_users(IMAGE, [user("ana", 2001)])
    assert ":".join(tables["passwd"]["ana"]) == "ana:x:2001:2001:hyperpod-kit user:/fsx/ana:/bin/bash"
    assert tables["group"]["ana"][2] == "2001"
    assert tables["passwd"]["ubuntu"][5] == "/fsx/ubuntu"
    assert tables["group"]["docker"][3] == "ubuntu"


@pytest.mark.parametrize(
    ("new", "holder"),
    [(user("ana", 1001), "user ssm-user"), (user("ana", 1500), "group docker"), (user("docker", 2001), "group docker")],
)
def test_a_clash_with_the_image_is_refused(new, holder):
    with pytest.raises(HyperPodError, match=holder):
        with_users(IMAGE, [new])


def test_after_any_edits_an_old_node_lets_in_the_same_users_as_a_new_one():
    def active(tables):
        names = [name for name, fields in tables["shadow"].items() if not fields[7]]
        return {name: [table[name] for table in tables.values()] for name in names}

    chance, old = random.Random(31), IMAGE
    for _ in range(200):
        count = chance.randint(0, 4)
        users = list(map(user, chance.sample("abcde", count), chance.sample(range(2001, 2006), count)))
        old = with_users(old, users)
        assert active(old) == active(with_users(IMAGE, users))
        assert with_users(old, users) == old
        assert len({fields[2] for fields in old["passwd"].values()}) == len(old["passwd"])


def test_sixteen_nodes_at_once_leave_one_matching_key_pair(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: make_home(tmp_path / "ana", *ME), range(16)))
    key = tmp_path / "ana/.ssh/id_ed25519"
    assert sorted(os.listdir(key.parent)) == ["id_ed25519", "id_ed25519.pub"]
    assert subprocess.check_output(["ssh-keygen", "-y", "-f", key]) == key.with_suffix(".pub").read_bytes()


def test_an_existing_home_keeps_its_files(tmp_path):
    (tmp_path / ".bashrc").write_text("mine")
    make_home(tmp_path, *ME)
    assert sorted(os.listdir(tmp_path)) == [".bashrc", ".ssh"]
    assert (tmp_path / ".bashrc").read_text() == "mine"


def test_someone_elses_folder_is_not_taken_for_a_home(tmp_path):
    (tmp_path / "results").touch()
    with pytest.raises(HyperPodError, match="left as it is"):
        make_home(tmp_path, ME[0] + 1, ME[1])
    assert os.listdir(tmp_path) == ["results"]


@pytest.mark.parametrize(("is_ours", "opened"), [(True, ["/dataset", "/results"]), (False, ["/results"])])
def test_on_an_existing_file_system_only_a_missing_folder_is_opened(tmp_path, monkeypatch, node, is_ours, opened):
    (tmp_path / "dataset").mkdir()
    mended = []
    monkeypatch.setattr(folders, "MOUNT", tmp_path)
    monkeypatch.setattr(folders, "mend", mended.extend)
    monkeypatch.setattr(folders, "every_minute", lambda *_, **__: None)
    node.settings = node.settings._replace(shared_folders=["/dataset", "/results"], fsx_is_ours=is_ours)
    folders.share_folders(node)
    assert mended == opened
    assert (tmp_path / "results").is_dir()
