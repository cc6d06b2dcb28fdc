"""The scratch etcd talks to nobody."""

import select
import socket

import pytest
from aetcd import rpc

from backup.restore.scratch import ScratchError, binary, free_ports, scratch_etcd
from tests.support.etcd import etcd_cluster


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
def test_it_starts_on_a_kernel_with_39_address_bits(tmp_path, monkeypatch, minor):
    (program := tmp_path / minor / "etcd").parent.mkdir()
    program.write_text(f'#!/bin/sh\nulimit -v {2**39 // 1024}\nexec {binary(minor, "etcd")} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("ETCD_OPERATOR_BINARIES", str(tmp_path))
    with scratch_etcd(minor, tmp_path / "data"):
        assert (tmp_path / "data/member/snap/db").exists()


def test_one_that_is_killed_blames_the_memory_and_not_its_last_warning(tmp_path, monkeypatch):
    (program := tmp_path / "3.6/etcd").parent.mkdir()
    program.write_text("#!/bin/sh\necho a harmless warning; kill -9 $$\n")
    program.chmod(0o755)
    monkeypatch.setenv("ETCD_OPERATOR_BINARIES", str(tmp_path))
    with pytest.raises(ScratchError, match="for lack of memory"), scratch_etcd("3.6", tmp_path / "data"):
        pass


def test_a_free_port_is_not_given_out_again_before_its_server_starts():
    ports = [free_ports(1)[0] for _ in range(500)]
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[-1])).close()
