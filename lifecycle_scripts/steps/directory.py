"""Logins from LDAP or Active Directory, through SSSD and always over TLS."""

import glob
import re
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.programs import run

from ..host import ensure_file, wait_for
from ..node import Node
from ..settings import INSTALLED, MOUNT, Ldap
from ..systemd import module_command, start, systemctl, write_units
from .ssh import SERVER_FILE, configure_server

SSSD_CONF = Path("/etc/sssd/sssd.conf")
NSSWITCH = Path("/etc/nsswitch.conf")
PAM = Path("/etc/pam.d")
FIRST_LOGINS = (PAM / "sshd", PAM / "su")  # `hp ssh` installs its key through su
PUBLIC_AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")
KEYS_FILE = SERVER_FILE.with_name("11-hyperpod-kit-directory.conf")
KEYS_COMMAND = "AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\nAuthorizedKeysCommandUser nobody\n"
INSTANCE_CONNECT = "ssh.service.d/ec2-instance-connect.conf"  # its own keys command would win over ours
HEADER = "# Written by hyperpod-kit\n"
PACKAGES = {
    "sssd-ldap": "/usr/lib/*/sssd/libsss_ldap.so",
    "libnss-sss": "/usr/lib/*/libnss_sss.so.2",
    "libpam-sss": "/usr/lib/*/security/pam_sss.so",
}
# First in the file: further down, pam_env has read variables that the user chose.
MAKE_HOME = f"""\
session [success=1 default=ignore] pam_localuser.so
session optional pam_exec.so {module_command("steps.homes")}
"""


def join_directory(node: Node) -> None:
    if not (ldap := node.settings.ldap):
        return _leave()
    from ..ldap import check_bind  # TLS and HTTP are slow to import, and most clusters need neither
    from ..secrets_manager import read_login

    _, password = read_login(ldap.bind_secret)
    certificate = INSTALLED / ldap.certificate if ldap.certificate else PUBLIC_AUTHORITIES
    try:
        check_bind(ldap.uri, ldap.bind_dn, password, certificate)
    except OSError as error:  # SSSD keeps trying, so an outage need not cost a node
        node.warn(f"cannot reach {ldap.uri} ({error}); its users cannot log in until it answers")
    install_missing(node)
    ensure_file(SSSD_CONF, sssd_conf(ldap, node.role, password, certificate), 0o600)
    ensure_file(NSSWITCH, re.sub(r"(?m)^(passwd|group):(?!.*\bsss\b)[^#\n]*", r"\g<0> sss ", read_file(NSSWITCH)))
    if not re.search(r"(?m)^[^#\n]*pam_sss", read_file(PAM / "common-account")):
        raise HyperPodError(f"{PAM}/common-account does not use pam_sss, so allow_groups would admit everyone")
    for file in FIRST_LOGINS:
        ensure_file(file, MAKE_HOME + read_file(file).replace(MAKE_HOME, ""))
    start("sssd", restart=True)  # it may hold an older certificate
    if Path("/lib/systemd/system", INSTANCE_CONNECT).exists() and write_units({INSTANCE_CONNECT: HEADER}):
        systemctl("try-restart", "ssh")  # open sessions carry on
    return configure_server(KEYS_FILE, KEYS_COMMAND)


def install_missing(node: Node, seconds: float = 600) -> None:
    """The one download that a node may make. Nothing that the image has is upgraded or downgraded by name."""
    if not (missing := [package for package, pattern in PACKAGES.items() if not glob.glob(pattern)]):
        return
    node.say(f"the image lacks {', '.join(missing)}; installing")
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-y", "-o", "DPkg::Lock::Timeout=120"]

    def install() -> None:
        try:
            run([*apt, "update"])
        except HyperPodError as error:  # one broken repository must not stop us from using the others
            node.say(str(error))
        run([*apt, "install", "--no-install-recommends", "--no-remove", *missing])

    wait_for("apt to install SSSD", install, seconds)


def sssd_conf(ldap: Ldap, role: str, password: str, certificate: Path) -> str:
    is_ad, groups = ldap.schema == "ad", ldap.allow_groups.get(role)
    domain = {
        "id_provider": "ldap",
        "ldap_uri": ldap.uri,
        "ldap_search_base": ldap.search_base,
        "ldap_schema": ldap.schema,
        "ldap_default_bind_dn": ldap.bind_dn,
        "ldap_default_authtok": password,
        "ldap_id_use_start_tls": not ldap.uri.startswith("ldaps:"),
        "ldap_tls_reqcert": "demand",
        "ldap_tls_cacert": certificate,
        "ldap_referrals": False,
        "ldap_id_mapping": is_ad,  # from the SID, and so the same on every node
        "case_sensitive": not is_ad,
        "ldap_user_ssh_public_key": "altSecurityIdentities" if is_ad else "sshPublicKey",
        "override_homedir": f"{MOUNT}/%u",
        "default_shell": "/bin/bash",
        "access_provider": "simple" if groups else "deny" if ldap.allow_groups else "permit",
        **({"simple_allow_groups": ", ".join(groups)} if groups else {}),
    }
    lines = "".join(f"{name} = {value}\n" for name, value in domain.items())
    return f"{HEADER}[sssd]\nservices = nss, pam, ssh\ndomains = directory\n\n[domain/directory]\n{lines}"


def _leave() -> None:
    if read_file(SSSD_CONF).startswith(HEADER):
        configure_server(KEYS_FILE, "")
        for file in FIRST_LOGINS:
            ensure_file(file, read_file(file).replace(MAKE_HOME, ""))
        systemctl("disable", "--now", "sssd")
        SSSD_CONF.unlink()
