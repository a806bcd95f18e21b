from urllib.parse import parse_qsl, quote_plus
from xml.sax.saxutils import escape

from hypothesis import given
from hypothesis import strategies as st

from hyperpod.portable.s3 import S3Url
from hyperpod.s3 import listing
from hyperpod.s3.client import Reply

NAMES = st.text("019af/ +%&é日", min_size=1, max_size=5) | st.integers(0, 3000).map("{:04}".format)


def answer(keys, query, page):
    """S3's ListObjectsV2, from its documentation."""
    asked = dict(parse_qsl(query[1:]))
    after = asked.get("continuation-token") or asked.get("start-after", "")
    left = [key for key in keys if key.startswith(asked["prefix"]) and key.encode() > after.encode()]
    rows = "".join(
        f"<Contents><Key>{quote_plus(key, safe='/')}</Key><LastModified>1970-01-01T00:01:00.000Z</LastModified>"
        "<ETag>&quot;e-2&quot;</ETag><Size>7</Size></Contents>"
        for key in left[:page]
    )
    token = f"<NextContinuationToken>{escape(left[page - 1])}</NextContinuationToken>" if left[page:] else ""
    return Reply({}, f"<ListBucketResult><Prefix>p/</Prefix>{token}{rows}</ListBucketResult>".encode())


def list_in_rounds(names, expected, page):
    keys, found, rounds = sorted(["o", "p0", *(f"p/{name}" for name in names)], key=str.encode), [], 0
    waiting = [(task, next(task)) for task in listing.list_ranges(S3Url("b", "p/"), found.extend, "", expected)]
    while waiting:
        rounds, asking, waiting = rounds + 1, waiting, []
        for task, request in asking:
            try:
                waiting.append((task, task.send(answer(keys, request.query, page))))
            except StopIteration as end:
                waiting += [(further, next(further)) for further in end.value]
    return sorted(found), rounds


@given(st.sets(NAMES, max_size=30), st.sets(NAMES, max_size=4), st.integers(1, 5))
def test_every_key_is_found_once_whatever_was_expected(names, cuts, page):
    expected = [cut for cut in sorted(cuts) for _ in range(listing.PAGE)]
    assert list_in_rounds(names, expected, page)[0] == [(name, 7, "e-2", 60) for name in sorted(names)]


def test_numbered_names_take_few_round_trips_without_a_hint():
    found, rounds = list_in_rounds([f"shard-{number:05}" for number in range(600)], (), page=10)
    assert len(found) == 600
    assert rounds <= 4
