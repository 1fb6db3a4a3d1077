"""MariaDB, which holds every service's database."""

from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.supervisor import Supervisor


def start(lab: Lab, supervisor: Supervisor) -> None:
    options = [
        "--no-defaults",
        f"--datadir={lab.folder('data')}/mariadb",
        "--skip-name-resolve",
        "--innodb-log-file-size=16M",
        "--innodb-flush-log-at-trx-commit=0",
    ]
    supervisor.set_up("mariadb", ["mariadb-install-db", *options, "--skip-test-db", "--force"])
    # Every database, whatever LAB_WITH says: a later `up` may add a service while this runs.
    databases = ["keystone", "glance", "placement", "neutron", "heat", "cinder"]
    databases += ["nova", "nova_api", "nova_cell0"]
    statements = [
        *(f"CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8;\n" for name in databases),
        f"GRANT ALL ON *.* TO lab@'{ADDRESS}' IDENTIFIED BY '{lab.passwords['service']}';\n",
    ]
    command = [
        "mariadbd",
        *options,
        f"--user={lab.directory.owner()}",
        f"--bind-address={ADDRESS}",
        f"--port={lab.ports['mariadb']}",
        "--socket=mariadb.sock",
        "--debug-no-sync",
        "--max-connections=500",
        f"--init-file={lab.write('etc/init.sql', ''.join(statements))}",
    ]
    supervisor.start("mariadb", command)
