"""The scratch etcd talks to nobody."""

import select
import socket
import sys

import pytest
from aetcd import rpc

from backup.restore.scratch import ScratchError, binary, free_ports, scratch_etcd
from tests.support.etcd import etcd_cluster

# As etcd does, it serves before it handles signals, and tells systemd when it does.
_SLOW_TO_HANDLE_SIGNALS = """
import http.server, os, pathlib, signal, socket, sys, threading, time

flags = dict(flag.split("=", 1) for flag in sys.argv[1:])

class Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

def stop(*_):
    {on_stop}
    os._exit(0)

port = int(flags["--listen-client-urls"].rpartition(":")[2])
threading.Thread(target=http.server.HTTPServer(("127.0.0.1", port), Healthy).serve_forever).start()
time.sleep(0.5)
signal.signal(signal.SIGTERM, stop)
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"].replace("@", "\\0"))
"""


@pytest.fixture
def install_etcd(tmp_path, monkeypatch):
    def install(minor, script):
        (program := tmp_path / minor / "etcd").parent.mkdir()
        program.write_text(script)
        program.chmod(0o755)
        monkeypatch.setenv("ETCD_OPERATOR_BINARIES", str(tmp_path))

    return install


@pytest.mark.parametrize(("minor", "scheme"), [("3.5", "http"), ("3.6", "https"), ("3.7", "http")])
def test_it_never_dials_the_peers_that_its_data_names(tmp_path, monkeypatch, minor, scheme):
    """They may be the members of a live cluster, from which the data was copied."""
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as peer:
        with etcd_cluster(tmp_path, minor) as (member,):
            member.put(b"key")
            # This address leads to loopback, but etcd takes it for another host's.
            request = rpc.MemberAddRequest(peerURLs=[f"{scheme}://0.0.0.0:{peer.getsockname()[1]}"], isLearner=True)
            rpc.ClusterStub(member.channel).MemberAdd(request)
            assert select.select([peer], [], [], 30)[0]
            member.put(b"after it")
        while select.select([peer], [], [], 0)[0]:
            peer.accept()[0].close()
        with scratch_etcd(minor, member.data_dir, "--force-new-cluster"):
            pass
        assert not select.select([peer], [], [], 0)[0]


@pytest.mark.parametrize("minor", ["3.5", "3.6", "3.7"])
def test_it_starts_on_a_kernel_with_39_address_bits(tmp_path, install_etcd, minor):
    install_etcd(minor, f'#!/bin/sh\nulimit -v {2**39 // 1024}\nexec {binary(minor, "etcd")} "$@"\n')
    with scratch_etcd(minor, tmp_path / "data"):
        assert (tmp_path / "data/member/snap/db").exists()


def test_one_that_is_killed_blames_the_memory_and_not_its_last_warning(tmp_path, install_etcd):
    install_etcd("3.6", "#!/bin/sh\necho a harmless warning; kill -9 $$\n")
    with pytest.raises(ScratchError, match="for lack of memory"), scratch_etcd("3.6", tmp_path / "data"):
        pass


def test_it_is_not_stopped_before_it_can_flush_its_database(tmp_path, install_etcd):
    flush = 'pathlib.Path(flags["--data-dir"]).write_text("flushed")'
    install_etcd("3.6", f"#!{sys.executable}{_SLOW_TO_HANDLE_SIGNALS.format(on_stop=flush)}")
    with scratch_etcd("3.6", tmp_path / "data"):
        pass
    assert (tmp_path / "data").read_text() == "flushed"


def test_one_that_is_killed_while_it_stops_is_an_error(tmp_path, install_etcd):
    die = "os.kill(os.getpid(), signal.SIGKILL)"
    install_etcd("3.6", f"#!{sys.executable}{_SLOW_TO_HANDLE_SIGNALS.format(on_stop=die)}")
    with pytest.raises(ScratchError, match="did not stop cleanly"), scratch_etcd("3.6", tmp_path / "data"):
        pass


def test_a_free_port_is_not_given_out_again_before_its_server_starts():
    ports = [free_ports(1)[0] for _ in range(500)]
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[-1])).close()
