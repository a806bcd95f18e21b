import json
import os
import pty
import socket
import subprocess

import pytest

AWKWARD = ["a b", "it's", 'say "hi"', "$HOME", "`id`; echo", "", "*", "-n", "two\nlines", "é"]


def test_first_login_takes_two_sessions_the_next_none_and_a_new_connection_one(cluster, laptop):
    me = laptop(cluster)
    first = me.hp("ssh", "--", "hostname")  # it also ends only if the shared login has let go of these pipes
    assert (first.stdout, first.stderr) == (f"{cluster.machines('login')[0].hostname}\n", "")
    assert me.new_calls().count("StartSession") == 2

    imports = me.hp("ssh", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "hyperpod.access.connection" in imports
    assert "boto" not in imports
    assert "typer" not in imports
    assert me.new_calls() == []

    me.hang_up()
    me.hp("ssh", "--", "true")
    assert me.new_calls() == ["StartSession"]


def test_arguments_stdin_status_and_terminal_pass_through(cluster):
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    assert json.loads(cluster.hp("ssh", "--", "python3", "-c", show, *AWKWARD).stdout) == AWKWARD
    assert cluster.hp("ssh", "--", "echo $USER | tr a-z A-Z").stdout == "UBUNTU\n"
    assert cluster.hp("ssh", "--", "sinfo", "--version").stdout.startswith("slurm")
    every_byte = bytes(range(256)) * 8 + b"\n~.\n"
    assert cluster.hp("ssh", "--", "cat", input=every_byte).stdout == every_byte
    failed = cluster.hp("ssh", "--", "echo no >&2; exit 42", check=False)
    assert (failed.returncode, failed.stdout, failed.stderr) == (42, "", "no\n")
    assert cluster.hp("ssh", "-t", "--", "tty").stdout.startswith("/dev/pts/")

    keyboard, terminal = pty.openpty()
    shell = cluster.sandbox.popen("hp", "ssh", cwd=cluster.folder, stdin=terminal, stdout=terminal, stderr=terminal)
    os.write(keyboard, b"test -t 0 && exit 7\n")
    assert shell.wait(60) == 7
    os.close(keyboard)
    os.close(terminal)


def test_two_first_logins_at_once_install_one_key(cluster, laptop):
    me = laptop(cluster)
    logins = [me.start("ssh", node, "--user", "ana", "--", "id", "-un") for node in ("login", "login", "controller")]
    assert [login.communicate(timeout=90) for login in logins] == [("ana\n", "")] * 3
    key = (me.home / "keys" / "id_ed25519.pub").read_text().split()[1]
    assert cluster.node_exec("login", "cat", "/fsx/ana/.ssh/authorized_keys").stdout.count(key) == 1


def test_a_key_that_only_the_agent_holds_logs_in(cluster, laptop, tmp_path_factory):
    me, agent = laptop(cluster), tmp_path_factory.mktemp("a") / "s"
    me.env["SSH_AUTH_SOCK"] = str(agent)
    with subprocess.Popen(["ssh-agent", "-D", "-a", agent], stdout=subprocess.DEVNULL) as process:
        try:
            me.run("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-C", "work laptop", "-f", "my key")
            cluster.sandbox.wait_for(agent.exists)
            me.run("ssh-add", "my key")
            for half in ("my key", "my key.pub"):
                (me.folder / half).unlink()
            assert me.hp("ssh", "--identity", "work laptop", "--", "id", "-un").stdout == "ubuntu\n"
        finally:
            process.terminate()


def test_logins_heal_after_lost_keys_a_new_image_a_replacement_and_a_new_cluster(foreign, laptop):
    me, worker = laptop(foreign), foreign.create().machine("workers")
    assert me.hp("ssh", "workers", "--", "hostname").stdout.strip() == worker.hostname

    for content in ("", "ssh-ed25519 AAAAother with no line end"):
        worker.run(["sh", "-c", 'printf %s "$0" > ~ubuntu/.ssh/authorized_keys', content])
        me.hang_up()
        me.hp("ssh", "workers", "--", "true")
        lines = worker.run(["sh", "-c", "cat ~ubuntu/.ssh/authorized_keys"]).stdout.splitlines()
        assert lines[:-1] == content.splitlines()

    worker.run(["sh", "-c", "rm -r /etc/ssh/ssh_host_* ~ubuntu/.ssh; ssh-keygen -A; systemctl restart ssh"])
    me.hang_up()
    me.new_calls()
    assert me.hp("ssh", "workers", "--", "true").stderr == ""
    assert me.new_calls().count("StartSession") == 2

    colleague = {"HP_HOME": str(me.folder / "colleague")}  # so that my lookup and my open login are stale
    me.hp("nodes replace", "workers/1", "--force", "--yes", env=colleague)
    foreign.sandbox.wait_for(lambda: foreign.describe()["InstanceGroups"][1]["CurrentCount"])
    assert foreign.machine("workers").instance_id != worker.instance_id
    me.new_calls()
    me.hp("ssh", "workers/1", "--", "true")
    assert me.new_calls().count("StartSession") == 2

    before = me.hp("ssh", "--", "hostname").stdout
    foreign.delete()
    foreign.create(workers=0)
    me.new_calls()
    assert me.hp("ssh", "--", "hostname").stdout.strip() == foreign.machine("head").hostname != before.strip()
    assert me.new_calls().count("StartSession") == 2


def test_a_passphrase_is_asked_for_once_and_the_login_outlives_its_terminal(foreign, laptop):
    me = laptop(foreign.create(workers=0))
    me.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "open sesame", "-f", "locked")
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    login = me.start("ssh", "-i", "locked", "--", "true", preexec_fn=lambda: os.login_tty(0), **streams)
    os.close(terminal)
    shown = b""
    while b"passphrase" not in shown:
        shown += os.read(keyboard, 1000)
    os.write(keyboard, b"open sesame\n")
    assert login.wait(60) == 0
    os.close(keyboard)
    assert me.hp("ssh", "-i", "locked", "--", "echo", "again").stdout == "again\n"


def test_a_host_key_that_ssm_does_not_vouch_for_is_refused(foreign, laptop):
    me, head = laptop(foreign), foreign.create(workers=0).machine("head")
    head.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/root/other"])
    head.run(
        ["sh", "-c", "sed -i 's|^HostKey .*|HostKey /root/other|' /etc/ssh/sshd_config.d/*; systemctl restart ssh"]
    )
    refused = me.hp("ssh", "--", "touch", "/tmp/ran", check=False)
    assert refused.returncode == 1
    assert "offered a host key that is not among those it reports over SSM" in refused.stderr
    assert not head.path("/tmp/ran").exists()


@pytest.mark.parametrize(
    ("switches", "arguments", "message"),
    [
        ({"deny": ["ssm:StartSession"]}, [], "AWS denied you ssm:StartSession on login/1"),
        ({"ssm_not_connected": True}, [], "is running but not connected to SSM"),
        ({}, ["--user", "nobody-here"], "there is no user nobody-here"),
    ],
)
def test_a_refusal_is_one_sentence_and_a_fix(cluster, laptop, switches, arguments, message):
    me = laptop(cluster)
    cluster.sandbox.faults(scope=me.key, **switches)
    refused = me.hp("ssh", *arguments, "--", "true", check=False)
    sentence, fix = refused.stderr.splitlines()
    assert (refused.returncode, refused.stdout) == (1, "")
    assert message in sentence
    assert fix.startswith("  fix: ")
    assert not me.ssh_config.exists()


def test_plain_ssh_scp_and_rsync_reach_the_cluster_and_each_node(cluster, laptop):
    me, worker = laptop(cluster), cluster.machines("workers")[1]
    assert me.hp("ssh-config").stdout.splitlines()[0] == "shared"
    config = ["-F", me.ssh_config]
    assert me.run("ssh", *config, "shared_workers_2", "hostname").stdout.strip() == worker.hostname
    (me.folder / "note").write_text(me.key)
    me.run("scp", *config, "note", f"shared_{worker.hostname}:/tmp/{me.key}")
    me.run("rsync", "-e", f"ssh -F {me.ssh_config}", f"shared_{worker.instance_id}:/tmp/{me.key}", "back")
    assert (me.folder / "back").read_text() == me.key
    assert "has no node or group 'nope'" in me.run("ssh", *config, "shared_nope", "true", check=False).stderr


def test_forward_reaches_a_workers_port_on_loopback_and_closes_with_the_command(cluster):
    with cluster.sandbox.popen("hp", "forward", "0:22", "--node", "workers/1", cwd=cluster.folder) as forward:
        try:
            host, port = forward.stdout.readline().strip().removeprefix("http://").split(":")
            with socket.create_connection((host, int(port)), timeout=30) as client:
                assert client.recv(8) == b"SSH-2.0-"
            with socket.socket() as other_address:
                other_address.bind(("127.0.0.2", int(port)))  # taken, were it listening on every address
            assert "cannot open local port" in cluster.hp("forward", f"{port}:22", check=False).stderr
        finally:
            forward.terminate()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))
