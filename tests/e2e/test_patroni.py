"""Real Patroni keeps a PostgreSQL primary and its standby across a restore of the etcd that it elects in."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from aetcd import rpc

from backup.restore.scratch import free_ports
from tests.support.node import wait
from tests.support.patroni import patroni, postgresql

pytestmark = pytest.mark.long
# PostgreSQL refuses to run as root, and another user could not read the cache.
AS_A_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
FILES = (("cacert", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key"))


class Database:
    def __init__(self, name, directory, etcd):
        self.name = name
        self.port, api_port = free_ports(2)
        self.log = directory / f"{name}.log"
        self.config = directory / f"{name}.yaml"
        settings = {
            "scope": "shop",
            "name": name,
            "etcd3": {"hosts": [etcd], "protocol": "https"} | {field: str(directory / file) for field, file in FILES},
            "restapi": {"listen": f"127.0.0.1:{api_port}", "connect_address": f"127.0.0.1:{api_port}"},
            "bootstrap": {"dcs": {"ttl": 30, "loop_wait": 2, "retry_timeout": 10}},
            "postgresql": {
                "listen": f"127.0.0.1:{self.port}",
                "connect_address": f"127.0.0.1:{self.port}",
                "data_dir": str(directory / name),
                "bin_dir": str(postgresql()),
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "standby"}},
                "parameters": {"unix_socket_directories": ""},
                "pg_hba": ["host all all 127.0.0.1/32 trust", "host replication all 127.0.0.1/32 trust"],
            },
        }
        self.config.write_text(json.dumps(settings))

    @contextmanager
    def running(self):
        with self.log.open("w") as log:
            command = [*AS_A_USER, sys.executable, "-m", "patroni", self.config]
            process = subprocess.Popen(command, env=environment(), stdout=log, stderr=log)
        try:
            yield self
        finally:
            process.terminate()
            process.wait()
            print(self.log.read_text())

    def sql(self, statement):
        """The rows, or None if it fails."""
        address = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        done = subprocess.run([postgresql() / "psql", "-XAtc", statement, address], capture_output=True, text=True)
        return None if done.returncode else done.stdout.split()

    def take_over(self):
        """The old primary hands over through a key in etcd, so this needs both watches."""
        command = [sys.executable, patroni() / "bin/patronictl", "-c", self.config, "switchover", "--force"]
        call = [*command, f"--candidate={self.name}"]
        wait(lambda: "Successfully" in subprocess.run(call, env=environment(), capture_output=True, text=True).stdout)


def environment():
    return os.environ | {"PYTHONPATH": str(patroni())}


def leads(cluster, database):
    found = cluster.call(rpc.KVStub, "Range", rpc.RangeRequest(key=b"/service/shop/leader")).kvs
    has_the_key = [key.value.decode() for key in found] == [database.name]
    return has_the_key and database.sql("select pg_is_in_recovery()") == ["f"]


def write(number, primary, standby):
    wait(lambda: primary.sql(f"insert into orders values ({number})"))
    wait(lambda: str(number) in (standby.sql("select * from orders") or []))
    assert standby.sql("select pg_is_in_recovery()") == ["t"]


def test_patroni_follows_a_restore_to_a_point_with_another_leader(cluster, tmp_path):
    cluster.apply(replicas=1, backup={"s3": cluster.s3()}).settled().write_access(tmp_path)
    first = Database("first", tmp_path, f"{cluster.endpoint().name}:2379")
    second = Database("second", tmp_path, f"{cluster.endpoint().name}:2379")
    with ExitStack() as stack:
        stack.enter_context(first.running())
        wait(lambda: leads(cluster, first) and first.sql("create table orders (number int)"))
        stack.enter_context(second.running())
        write(1, first, second)
        backup = cluster.finished("backup", "now")["lastName"]
        second.take_over()
        write(2, second, first)
        served = cluster.put("last")

        assert cluster.finished("restore", backup)["phase"] == "Succeeded"
        cluster.settled()
        assert served < cluster.put("next") < 10**13
        # The restored key names the first, which is a standby by now. Patroni has to settle that by itself.
        primary = wait(lambda: next((one for one in (first, second) if leads(cluster, one)), None))
        standby = second if primary is first else first
        write(3, primary, standby)
        standby.take_over()
        write(4, standby, primary)
        assert first.sql("select * from orders order by 1") == ["1", "2", "3", "4"]
