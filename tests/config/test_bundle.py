from dataclasses import replace

import pytest

from hyperpod.config.bundle import bundle, node_settings, revisions, users_revision
from hyperpod.config.model import Cluster, Fsx, Group, Hook, Limits, User
from hyperpod.config.render import placeholders

HEAD, GPUS = Group("head", "controller", "ml.c5.xlarge"), Group("gpus", "worker", "ml.g5.xlarge", partition="gpu")
CLUSTER = Cluster("demo", "us-west-2", (HEAD, GPUS))


def hook(path, data, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return Hook(path, **options)


def outdated_roles(changed):
    before = revisions(CLUSTER)
    return [role for role, revision in revisions(changed).items() if revision != before[role]]


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbf#!/bin/sh\r\ntrue\r\n", b"#!/bin/sh \ntrue"])
def test_a_hook_arrives_clean_however_it_was_saved(tmp_path, saved):
    files = bundle(replace(CLUSTER, hooks=(hook(tmp_path / "my hook.sh", saved),)))
    assert files["hooks/01-my_hook.sh"] == b"#!/bin/sh\ntrue\n"


def test_hooks_with_one_name_stay_apart(tmp_path):
    cluster = replace(CLUSTER, hooks=(hook(tmp_path / "a/s.sh", b"a\n"), hook(tmp_path / "b/s.sh", b"b\n")))
    listed = node_settings(cluster, placeholders(cluster))["hooks"]
    assert [bundle(cluster)[entry["file"]] for entry in listed] == [b"a\n", b"b\n"]


def test_a_change_outdates_only_the_roles_that_it_reaches(tmp_path):
    assert outdated_roles(replace(CLUSTER, hooks=(hook(tmp_path / "s", b"x", roles=("worker",)),))) == ["worker"]
    assert outdated_roles(replace(CLUSTER, limits=Limits(idle_minutes=30))) == ["controller"]
    assert outdated_roles(replace(CLUSTER, groups=(HEAD, replace(GPUS, count=9), replace(GPUS, name="more")))) == []


def test_users_have_a_revision_of_their_own():
    cluster = replace(CLUSTER, users=(User("ana", 2001, "/fsx/ana"),))
    assert outdated_roles(cluster) == []
    assert users_revision(cluster) != users_revision(CLUSTER)


def test_results_is_shared_even_without_a_link():
    cluster = replace(CLUSTER, fsx=Fsx(id="fs-0123456789abcdef0", links=()))
    settings = node_settings(cluster, placeholders(cluster))
    assert (settings["shared_folders"], settings["fsx_is_ours"]) == (["/images", "/results"], False)
