import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.portable.hostlist import compress, expand

names = st.builds(str.__add__, st.sampled_from(["n", "ip-10-0-1-", "a1b"]), st.text("0189", max_size=3))


@given(st.lists(names, max_size=30))
def test_a_compressed_list_expands_to_the_same_hosts_once_each(hosts):
    assert sorted(expand(compress(hosts))) == sorted(set(hosts))


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", []),
        ("ip-10-0-1-[9-11,40],gpu", ["ip-10-0-1-9", "ip-10-0-1-10", "ip-10-0-1-11", "ip-10-0-1-40", "gpu"]),
        ("n[08-10]", ["n08", "n09", "n10"]),
        ("r[1-2]n[1-2]", ["r1n1", "r1n2", "r2n1", "r2n2"]),
        ("a, b c,", ["a", "b", "c"]),
    ],
)
def test_lists_expand_as_slurm_expands_them(text, hosts):
    assert expand(text) == hosts


def test_runs_are_joined():
    assert compress(["n10", "n9", "n8", "n12", "login"]) == "login,n[8-10,12]"


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[a]", "n;reboot", "n[0-999999999]"])
def test_malformed_and_absurd_lists_are_refused(text):
    with pytest.raises(ValueError, match=r"host|backwards"):
        expand(text)
