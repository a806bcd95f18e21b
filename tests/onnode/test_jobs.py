import http.server
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.errors import HyperPodError
from hyperpod.onnode.jobs import ledger, notice, secrets, states
from hyperpod.onnode.jobs.streams import masked
from hyperpod.onnode.jobs.warning import warn_processes
from hyperpod.portable.slurm import Slurm, SlurmError


@given(st.lists(st.sampled_from(["tok", "en", "token", "t", "token-2", "-2", "\n"])), st.integers(1, 7))
def test_a_secret_is_masked_wherever_the_output_is_cut(pieces, size):
    text = "".join(pieces).encode()
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    assert b"".join(masked(chunks, ["token", "token-2"])) == text.replace(b"token-2", b"***").replace(b"token", b"***")


def test_output_that_cannot_begin_a_secret_is_not_held_back():
    assert next(masked(iter([b"step 1\r"]), ["token"])) == b"step 1\r"


def test_no_write_to_the_ledger_is_lost_among_many_at_once(tmp_path):
    keys = [f"c{number}" for number in range(32)]
    (tmp_path / "sweep.json").write_text(json.dumps({"name": "s", "configurations": {key: {} for key in [*keys, "z"]}}))
    events = [{"job": "7_0", "configuration": key, "state": ("done", "failed")[n % 2]} for n, key in enumerate(keys)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda event: ledger.note(tmp_path, event), events))
    assert ledger.in_words(json.loads((tmp_path / "ledger.json").read_text())) == "16 done, 16 failed, 1 waiting"


def test_a_record_cut_short_by_a_crash_costs_no_other(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"version": 1, "job": "1"}\n{"version": 1, "jo')
    states.append(path, [{"job": "2"}])
    assert [entry["job"] for entry in states.newest_first(path)] == ["2", "1"]


@pytest.fixture
def forgetful_slurm(monkeypatch, tmp_path):
    """Accounting is off, and job 7 has left the queue."""

    def slurm(argv, timeout=None):
        raise SlurmError("Invalid job id specified" if argv[0] == "squeue" else "accounting storage is disabled")

    monkeypatch.setattr(states, "Slurm", lambda: Slurm(slurm))
    return {"id": "7", "name": "train", "events": str(tmp_path), "submission": str(tmp_path)}


@pytest.mark.parametrize(
    ("events", "expected"),
    [([], 1), ([{}], 1), ([{}, {"status": 0}], 0), ([{"status": 3}], 3), ([{"status": 143, "ending": "TIMEOUT"}], 124)],
)
def test_without_accounting_the_jobs_own_record_answers(forgetful_slurm, tmp_path, events, expected):
    states.append(tmp_path / "events.jsonl", [*({"job": "7", **event} for event in events), {"job": "70", "status": 9}])
    assert states.summarize("7", states.look_up({"7": forgetful_slurm})["7"])["exit_status"] == expected


@pytest.fixture
def webhook(forgetful_slurm, monkeypatch, tmp_path):
    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if code := server.answers.pop(0):
                self.send_response(code)
                self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        monkeypatch.setattr(secrets, "secrets_folder", lambda: tmp_path / "secrets")
        secrets.store("HOOK", f"http://127.0.0.1:{server.server_port}/s3cr3t")
        receipt = {
            "name": "<!all>",
            "jobs": [forgetful_slurm],
            "ledger": None,
            "notice": {"cluster": "c", "secret": "HOOK"},
        }
        (tmp_path / "run.json").write_text(json.dumps(receipt))
        states.append(tmp_path / "events.jsonl", [{"job": "7", "status": 3}])
        yield server
        server.shutdown()


def test_of_many_who_try_one_posts(webhook, tmp_path):
    webhook.answers = [200]
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(notice.deliver, [tmp_path] * 4)) == 1
    assert webhook.posts == [{"text": f"Job &lt;!all&gt; (7) on c failed with exit status 3\nResults: {tmp_path}"}]


def test_a_busy_webhook_is_tried_again_even_by_a_later_attempt(webhook, tmp_path):
    webhook.answers = [503, 429, 200]
    with pytest.raises(notice.NotDelivered):
        notice.deliver(tmp_path, pauses=(0,))
    assert notice.deliver(tmp_path)


def test_a_topic_that_this_node_cannot_reach_is_left_to_the_notices_job(webhook, tmp_path, monkeypatch):
    receipt = json.loads((tmp_path / "run.json").read_text())
    receipt["notice"]["topic"] = "arn:aws:sns:us-west-2:123456789012:jobs"
    (tmp_path / "run.json").write_text(json.dumps(receipt))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(notice.NotDelivered, match="there is no aws"):
        notice.deliver(tmp_path)
    assert not (tmp_path / notice.CLAIM).exists()


def test_a_post_that_may_have_arrived_is_not_repeated(webhook, tmp_path):
    webhook.answers = [None]
    with pytest.raises(HyperPodError, match="may have the notice") as caught:
        notice.deliver(tmp_path)
    assert (notice.deliver(tmp_path), len(webhook.posts), "s3cr3t" in str(caught.value)) == (False, 1, False)


def test_the_warning_spares_shells_that_it_would_kill():
    worker = f"{sys.executable} -Sc 'import signal as s; s.signal(10, print); print(flush=True); s.pause()'"
    command = ["bash", "-c", f"trap 'echo cleaned' EXIT; {worker}; echo survived"]
    with subprocess.Popen(command, env={"SLURM_JOB_ID": "987654321"}, stdout=subprocess.PIPE, text=True) as shell:
        shell.stdout.readline()
        assert warn_processes("987654321") == 1
        assert shell.stdout.read().endswith("survived\ncleaned\n")
