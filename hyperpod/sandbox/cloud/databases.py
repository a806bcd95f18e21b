"""RDS: moto keeps the record, and a real MariaDB on a host of its own answers at the endpoint."""

import json
import secrets
from contextlib import ExitStack
from typing import Any

from hyperpod.sandbox.cloud import mock
from hyperpod.sandbox.cloud.calls import Call, Reply
from hyperpod.sandbox.cloud.state import Cloud
from hyperpod.sandbox.nodes.fleet import plain_host

# What RDS gives its master user, which is less than ALL.
_PRIVILEGES = (
    "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, RELOAD, PROCESS, REFERENCES, INDEX, ALTER, SHOW DATABASES, "
    "CREATE TEMPORARY TABLES, LOCK TABLES, EXECUTE, CREATE VIEW, SHOW VIEW, CREATE ROUTINE, ALTER ROUTINE, "
    "CREATE USER, EVENT, TRIGGER"
)


class Rds:
    """Not a `Service`: booting a host must not hold the cloud's lock."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self._hosts: dict[str, ExitStack] = {}

    def create_db_instance(self, call: Call) -> Reply:
        with self.cloud.lock:
            reply = mock.forward(call)
            if reply.status >= 400:
                return reply
            database = mock.backend("rds", call.region).databases[call.params["DBInstanceIdentifier"].lower()]
            # moto gives every database the same id, by which the provider then looks for it.
            shared, database.dbi_resource_id = database.dbi_resource_id, f"db-{secrets.token_hex(13).upper()}"
        if "ManageMasterUserPassword" in call.params and not self.cloud.fleet.why_not:
            self._serve(database)
        return reply._replace(body=reply.body.replace(shared.encode(), database.dbi_resource_id.encode()))

    def _serve(self, database: Any) -> None:
        login = json.loads(database.master_user_secret.secret.secret_string)
        self.cloud.fleet.start()
        stack = self._hosts[database.db_instance_identifier] = ExitStack()
        host = stack.enter_context(plain_host(self.cloud.folder, database.address))
        host.write({"/etc/mysql/mariadb.conf.d/99-rds.cnf": b"[mysqld]\nbind-address=0.0.0.0\nskip-name-resolve\n"})
        host.run(["systemctl", "start", "mariadb"])
        user, password = json.dumps(login["username"]), json.dumps(login["password"])
        host.run(["mysql"], input=f"GRANT {_PRIVILEGES} ON *.* TO {user} IDENTIFIED BY {password} WITH GRANT OPTION")

    def delete_db_instance(self, call: Call) -> Reply:
        with self.cloud.lock:
            reply = mock.forward(call)
        if reply.status < 400 and (stack := self._hosts.pop(call.params["DBInstanceIdentifier"].lower(), None)):
            stack.close()
        return reply
