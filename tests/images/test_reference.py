import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.errors import HyperPodError, UsageError
from hyperpod.images.importing import choose_name, login_for
from hyperpod.images.reference import check_name, parse_reference
from hyperpod.images.store import Image, Store

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "uri", "name"),
    [
        ("python", "registry-1.docker.io#library/python:latest", "python-latest"),
        ("python:3.12", "registry-1.docker.io#library/python:3.12", "python-3.12"),
        ("docker.io/python:3.12 ", "registry-1.docker.io#library/python:3.12", "python-3.12"),
        ("pytorch/pytorch:2.4", "registry-1.docker.io#pytorch/pytorch:2.4", "pytorch-2.4"),
        ("nvcr.io/nvidia/pytorch:25.01-py3", "nvcr.io#nvidia/pytorch:25.01-py3", "pytorch-25.01-py3"),
        ("docker://nvcr.io#nvidia/nemo:1", "nvcr.io#nvidia/nemo:1", "nemo-1"),
        (f"{ECR}/team/model:v1", f"{ECR}#team/model:v1", "model-v1"),
        ("registry:5000/model", "registry:5000#model:latest", "model-latest"),
        (f"ghcr.io/a/b:1@{DIGEST}", f"ghcr.io#a/b:{DIGEST}", "b-abababababab"),
    ],
)
def test_every_spelling_becomes_a_uri_that_old_enroot_reads(text, uri, name):
    reference = parse_reference(text)
    assert (reference.enroot_uri, reference.short_name) == (f"docker://{uri}", name)


@pytest.mark.parametrize("text", ["", "Python:3", "a b", "a:b:c", "a/../b", "a;id", "$(id)", "-o", "https://a.io/b"])
def test_what_is_not_a_reference_is_refused(text):
    with pytest.raises(UsageError, match="not an image reference"):
        parse_reference(text)


def test_a_password_in_a_reference_is_not_repeated():
    with pytest.raises(UsageError) as refusal:
        parse_reference("docker://me:hunter2@nvcr.io#a/b")
    assert "hunter2" not in str(refusal.value)


@given(
    registry=st.sampled_from(["", "docker.io/", "nvcr.io#", "host:5000/", f"{ECR}/"]),
    parts=st.lists(st.sampled_from(["a", "library", "b_c-d", "x" * 100]), min_size=1, max_size=3),
    version=st.sampled_from(["", ":1", ":V1.0-x", f"@{DIGEST}"]),
)
def test_a_reference_reads_back_as_itself_and_has_a_valid_name(registry, parts, version):
    reference = parse_reference(registry + "/".join(parts) + version)
    assert parse_reference(str(reference)) == reference
    assert check_name(reference.short_name)


def store_of(**references):
    images = [Image(name, f"/fsx/images/{name}.sqsh", 1, 1, "ubuntu", origin) for name, origin in references.items()]
    return Store("/fsx/images", 0, images)


def test_an_image_keeps_its_name_and_a_namesake_from_elsewhere_gets_another():
    store = store_of(**{"pytorch-1": "nvcr.io/nvidia/pytorch:1", "mine": "docker.io/library/python:3"})
    assert choose_name(store, parse_reference("nvcr.io#nvidia/pytorch:1"), None) == "pytorch-1"
    assert choose_name(store, parse_reference("python:3"), None) == "mine"
    assert choose_name(store, parse_reference("pytorch/pytorch:1"), None).startswith("pytorch-1-")


def test_an_import_never_takes_the_name_of_a_saved_image():
    with pytest.raises(HyperPodError, match="taken by an image that was saved here"):
        choose_name(store_of(mine=None), parse_reference("python:3"), "mine")


@pytest.mark.parametrize(
    ("text", "stored", "password", "used"),
    [
        (f"{ECR}/a", [], "$(aws ecr get-login-password --region eu-west-1)", []),
        ("nvcr.io/a/b", ["NGC_API_KEY"], "$NGC_API_KEY", ["NGC_API_KEY"]),
        ("nvcr.io/a/b", [], None, []),
        (
            "a/b",
            ["DOCKERHUB_TOKEN", "DOCKERHUB_USERNAME"],
            "$DOCKERHUB_TOKEN",
            ["DOCKERHUB_USERNAME", "DOCKERHUB_TOKEN"],
        ),
        ("ghcr.io/a/b", ["NGC_API_KEY", "DOCKERHUB_TOKEN", "DOCKERHUB_USERNAME"], None, []),
        (f"{ECR}.example.com/a", [], None, []),
    ],
)
def test_each_registry_gets_its_own_login_and_no_other(text, stored, password, used):
    login, secrets = login_for(parse_reference(text), stored)
    assert (login and login["password"], secrets) == (password, used)
