"""Nodes that depend on another host: a real slapd, and a real MariaDB in the place of RDS."""

import json

import pytest

from hyperpod.sandbox.nodes.fleet import plain_host
from hyperpod.sandbox.nodes.machine import machines

PASSWORD = "r#ad; 0nly%$x"
CLUSTER = """\
name: services
region: us-west-2
groups:
  - {{name: head, role: controller, type: ml.c5.xlarge}}
  - {{name: door, role: login, type: ml.c5.xlarge}}
  - {{name: gpus, role: worker, type: ml.g6e.12xlarge}}
accounting: rds
ldap:
  uri: ldaps://ldap.example.com
  search_base: dc=example,dc=com
  bind_dn: cn=reader,dc=example,dc=com
  bind_secret: {secret}
  ca_certificate: ca.pem
  allow_groups: {{login: [lab], controller: [admins]}}
"""
SLAPD = f"""\
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
attributetype (1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' SYNTAX 1.3.6.1.4.1.1466.115.121.1.40)
moduleload back_mdb
TLSCertificateFile /srv/cert.pem
TLSCertificateKeyFile /srv/key.pem
database mdb
directory /srv
suffix dc=example,dc=com
rootdn cn=reader,dc=example,dc=com
rootpw "{PASSWORD}"
security ssf=128
require authc
"""
ENTRIES = """\
dn: dc=example,dc=com
objectClass: domain

dn: cn=lab,dc=example,dc=com
objectClass: posixGroup
gidNumber: 7000
memberUid: cy

dn: uid=cy,dc=example,dc=com
objectClass: account
objectClass: posixAccount
objectClass: extensibleObject
cn: cy
uidNumber: 7001
gidNumber: 7000
homeDirectory: /home/cy
sshPublicKey: {key}
"""
SERVE = """\
cd /srv
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
    -subj /CN=ldap.example.com -addext subjectAltName=DNS:ldap.example.com
slapadd -f slapd.conf
systemd-run --property Type=forking slapd -f /srv/slapd.conf -h 'ldap:/// ldaps:///'
"""
RERUN = ["bash", "/opt/hyperpod-kit/on_create.sh"]


@pytest.fixture
def slapd(sandbox, cluster):  # the shared cluster is there so that the sandbox has a place for hosts
    with plain_host(sandbox.folder, "ldap.example.com") as host:
        host.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/root/cy"])
        host.write({"/srv/slapd.conf": SLAPD.encode()})
        host.run(["sh", "-ec", SERVE], input=ENTRIES.format(key=host.path("/root/cy.pub").read_text().strip()))
        yield host


@pytest.mark.full
def test_directory_users_run_jobs_whose_history_outlives_passwords_and_the_controller(sandbox, new_cluster, slapd):
    secrets = sandbox.client("secretsmanager")
    bind = secrets.create_secret(Name="services-ldap", SecretString=PASSWORD)["ARN"]
    cluster = new_cluster(CLUSTER.format(secret=bind), up=False)
    (cluster.folder / "ca.pem").write_bytes(slapd.path("/srv/cert.pem").read_bytes())
    cluster.up()
    (head,), (door,), (worker,) = map(cluster.machines, ("head", "door", "gpus"))

    def as_cy(machine, line, **options):
        ssh = ["ssh", "-i", "/root/cy", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no"]
        return slapd.run([*ssh, f"cy@{machine.address}", f"PATH=$PATH:/opt/slurm/bin; {line}"], **options)

    assert cluster.hp("ssh", "--user", "cy", "door", "--", "pwd").stdout == "/fsx/cy\n"
    assert as_cy(door, "srun sh -c 'id -un; pwd'").stdout.split() == ["cy", "/fsx/cy"]
    assert [as_cy(machine, "true", check=False).returncode for machine in (head, worker)] == [255, 255]
    check_history(sandbox, head, lambda: as_cy(door, "srun printenv SLURM_JOB_ID").stdout.strip())
    check_refusals(secrets, bind, worker)
    copies = ["/var/log", "/opt/hyperpod-kit", "/tmp"]
    for machine in (head, worker):
        assert machine.run(["grep", "-rlFf", "-", *copies], input=PASSWORD, check=False).stdout == ""
    assert PASSWORD not in cluster.run("pulumi", "stack", "export", "--show-secrets").stdout


def check_history(sandbox, head, run_job):
    def history():
        return head.run(["/opt/slurm/bin/sacct", "-anPXD", "-o", "jobid,user,state"], check=False).stdout.split()

    settings = json.loads(head.path("/opt/hyperpod-kit/node_settings.json").read_text())
    name = settings["database_endpoint"].split(".")[0]
    (database,) = [machine for machine in machines(sandbox.folder) if machine.hostname == name]
    secrets, arn = sandbox.client("secretsmanager"), settings["database_secret"]
    login = json.loads(secrets.get_secret_value(SecretId=arn)["SecretString"]) | {"password": "n#w '\\\"$;pass"}
    database.run(["mysql"], input=f"ALTER USER {login['username']} IDENTIFIED BY {json.dumps(login['password'])}")
    secrets.put_secret_value(SecretId=arn, SecretString=json.dumps(login))
    head.run(["systemctl", "restart", "slurmdbd"])
    job = run_job()
    sandbox.wait_for(lambda: f"{job}|cy|COMPLETED" in history())
    assert head.run(["systemctl", "is-active", "mariadb"], check=False).stdout == "inactive\n"

    # What a software update does to the controller: Slurm's state and our configuration are gone.
    before = history()
    lost = "/var/spool/slurmctld/* /opt/slurm/etc/slurmdbd.conf"
    head.run(["sh", "-ec", f"systemctl stop slurmctld slurmdbd; rm -r {lost}; : >/opt/slurm/etc/accounting.conf"])
    head.run(RERUN)
    assert history() == before
    assert head.run(["/opt/slurm/bin/sbatch", "--parsable", "--hold", "--wrap=true"]).stdout == f"{int(job) + 1}\n"


def check_refusals(secrets, bind, worker):
    def last_line():
        return worker.run(RERUN, check=False).stdout.splitlines()[-1]

    settings = worker.path("/opt/hyperpod-kit/node_settings.json")
    settings.write_text(settings.read_text().replace("ldaps://", "ldap://"))
    assert "[setup] done" in last_line()
    assert (
        worker.run(["sh", "-c", "systemctl stop sssd; rm /var/lib/sss/*/*.ldb; systemctl start sssd; id -u cy"]).stdout
        == "7001\n"
    )
    secrets.put_secret_value(SecretId=bind, SecretString="wrong")
    assert "LDAP result 49" in last_line()
    settings.write_text(settings.read_text().replace('"certificate": "ldap-ca.pem"', '"certificate": ""'))
    assert "is not trusted" in last_line()
