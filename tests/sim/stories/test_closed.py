"""A cluster is closed by default, and its certificates look after themselves."""

import base64
from datetime import timedelta

import pytest
from cryptography import x509

from controllers.cluster.security.certificates.leaves import user_secret
from tests.sim import certificates
from tests.sim.changes import AUTH, CLOSED_WINDOW, OPEN, USERS
from tests.sim.sources import aenix, plain
from tests.sim.stories.verbs import (
    EMPTY_DIR,
    PERSISTENT,
    events,
    has_every_write,
    long_case,
    next_event,
    pass_time_without_the_operator,
    pods,
    put_certificates,
    replace_record,
    restore,
    says,
    serves_again,
    start,
    start_with_backup,
)
from tests.sim.world.etcd import tls
from tests.sim.world.kubernetes.api import Refusal

ISSUED = ["main-client", "main-operator-peer", "main-operator-server"]


def certificate(sim, name):
    return x509.load_pem_x509_certificate(sim.user.secret(name)["tls.crt"])


def trusted(sim, name):
    return x509.load_pem_x509_certificates(sim.user.secret(name)["ca.crt"])


def all_serve(sim, ca, host=""):
    now = sim.world.clock.now()
    return all(tls.accepts(ca, pod.server.certificate, tls.SERVER, now, host) for pod in pods(sim))


def uids(sim):
    return {pod.uid for pod in pods(sim)}


def warnings(sim):
    return {event["reason"] for event in sim.world.api.list("Event") if event["type"] == "Warning"} - {
        "QuorumInOneZone"
    }


def rotate(sim):
    sim.user.request_anew("rotate-ca")
    sim.settle(900)


def test_a_spec_that_says_nothing_gives_a_closed_cluster_without_a_warning(sim):
    start(sim)
    assert sim.user.condition("Secured").status == "True"
    assert sim.user.secret(sim.user.status.binding.name).keys() == {"endpoints", "ca.crt", "tls.crt", "tls.key"}
    assert sim.user.secret("main-client")["endpoints"] == b"https://main.team.svc:2379"
    assert sim.client.access and not sim.client.refusals and not warnings(sim)
    assert "main-ca" not in str(sim.world.api.list("Pod"))


def test_enabled_false_opts_out(sim):
    start(sim, security=OPEN)
    assert sim.promises.knock(pods(sim)[0].server)
    assert sim.user.condition("Secured").reason == "Disabled"
    assert not (sim.user.secret("main-ca") or sim.user.status.binding or warnings(sim))


def test_named_secrets_win_and_only_the_peer_side_is_filled_in(sim):
    put_certificates(sim)
    start(sim, security={"tls": {"serverSecret": "server", "clientSecret": "client"}})
    assert pods(sim)[0].server.certificate == sim.user.secret("server")["tls.crt"]
    assert sim.user.status.certificates.secrets == ["main-operator-peer"] and not sim.user.status.binding


def test_no_certificate_of_a_client_or_of_the_server_is_a_peers(sim):
    start(sim, security=AUTH | {"users": [*USERS, {"name": "Tenant A"}]})
    clients = set(sim.user.status.certificates.secrets) - {"main-operator-peer"}
    assert len(clients) == 4
    server = pods(sim)[0].server
    assert all(server.admits_client(sim.user.secret(name)["tls.crt"]) for name in clients)
    assert not any(server.admits_peer(sim.user.secret(name)["tls.crt"]) for name in clients)
    assert {tls.common_name(sim.user.secret(name)["tls.crt"]) for name in clients} == {"", "root", "Tenant A"}


def test_a_user_that_is_removed_loses_its_secret(sim):
    start(sim, security=AUTH | {"users": USERS})
    assert sim.user.secret("main-user-app")
    sim.user.edit(security={"users": None})
    sim.settle()
    assert sim.user.status.certificates.secrets == ISSUED and not sim.user.secret("main-user-app")


@pytest.mark.long
def test_a_stranger_gets_no_key_through_a_restore_a_healing_and_a_rotation(sim):
    start_with_backup(sim, security=AUTH | {"users": USERS})
    assert restore(sim).phase == "Succeeded"
    sim.settle()
    sim.faults.lose_disk(sim.faults.pod(1))
    next_event(sim, "Promote")
    rotate(sim)
    assert sim.promises.knocks > 500 and not sim.client.refusals


def test_years_pass_and_no_certificate_expires_and_no_member_restarts(sim):
    start(sim, replicas=1, security=AUTH | {"users": USERS})
    before = uids(sim)
    for _ in range(14):
        sim.world.skip(timedelta(days=130))
        sim.run(160)
        for name in sim.user.status.certificates.secrets:
            assert certificate(sim, name).not_valid_after_utc > sim.world.clock.now() + timedelta(days=240)
    sim.settle()
    assert uids(sim) == before and not sim.client.refusals and not warnings(sim)


def test_etcd_runs_and_restarts_for_months_without_the_operator(sim):
    start(sim)
    sim.world.skip(timedelta(days=120))
    for deployment in sim.world.operator.values():
        deployment.stop()
    sim.world.skip(timedelta(days=240))
    sim.faults.delete_pod(sim.faults.pod(0))
    sim.run(20)
    assert len(sim.client.endpoints()) == 3 and not sim.client.refusals


def test_certificates_that_expired_while_the_operator_was_away_are_renewed(sim):
    start(sim)
    sim.world.skip(timedelta(days=400))
    pass_time_without_the_operator(sim, 10)
    sim.settle()
    serves_again(sim)


@pytest.mark.parametrize(
    ("storage", "reloads_its_ca"),
    [
        long_case(EMPTY_DIR, True, id="emptyDir-any client"),
        pytest.param(PERSISTENT, False, id="PVC-kube-apiserver"),
        long_case(PERSISTENT, True, id="PVC-any client"),
        long_case(EMPTY_DIR, False, id="emptyDir-kube-apiserver"),
    ],
)
def test_one_request_rotates_the_ca_and_no_client_is_refused(sim, storage, reloads_its_ca):
    start(sim, storage=storage)
    sim.client.reloads_its_ca = reloads_its_ca
    old = sim.user.secret("main-client")
    sim.user.request("rotate-ca", "now")
    sim.until(lambda: "clients can drop the old CA" in sim.user.condition("CertificatesReady").message)
    assert all_serve(sim, sim.user.secret("main-ca")["tls.crt"])
    sim.settle(900)
    assert all(trusted(sim, name) == [certificate(sim, "main-ca")] for name in ISSUED)
    assert not any(pod.server.admits_client(old["tls.crt"]) for pod in pods(sim))
    assert not sim.client.refusals and has_every_write(sim) and not warnings(sim)


def test_a_rotation_waits_for_the_window_and_runs_once(sim):
    start(sim, maintenance=CLOSED_WINDOW)
    before = certificate(sim, "main-client")
    sim.user.request("rotate-ca", "now")
    sim.run(400)
    assert "must restart" in sim.user.condition("CertificatesReady").message
    assert certificate(sim, "main-client") == before
    authority = certificate(sim, "main-ca")
    sim.user.delete()
    sim.run(10)
    sim.user.apply()
    sim.settle()
    assert certificate(sim, "main-ca") == authority and has_every_write(sim)


def test_a_ca_of_the_user_is_rotated_by_writing_its_secret_and_never_by_the_operator(sim):
    sim.user.apply(security={"tls": {"caSecret": "own"}})
    assert "Secret 'own' does not exist" in sim.reaches("Synchronized", "BadCertificate")
    sim.user.put_secret("own", certificates.authority(1))
    sim.settle()
    rotate(sim)
    assert events(sim, "RequestRefused") and not sim.user.secret("main-ca")
    sim.user.put_secret("own", certificates.authority(2))
    sim.reaches("CertificatesReady", "Trusting")
    sim.settle(900)
    assert trusted(sim, "main-client") == [certificate(sim, "own")] and not sim.client.refusals


def test_a_deleted_ca_or_certificate_costs_no_client(sim):
    start(sim)
    sim.user.delete("Secret", "main-operator-server")
    sim.until(lambda: sim.user.secret("main-operator-server"))
    sim.user.delete("Secret", "main-ca")
    sim.reaches("CertificatesReady", "Trusting")
    sim.settle(900)
    assert not sim.client.refusals


def test_when_every_secret_is_lost_the_members_keep_their_certificates_until_the_user_acts(sim):
    start(sim)
    for name in ("main-ca", *ISSUED):
        sim.user.delete("Secret", name)
    assert "delete all member Pods" in sim.reaches("CertificatesReady", "UntrustedCA")
    sim.run(200)
    assert sim.client.is_served and not sim.client.refusals
    for pod in pods(sim):
        sim.faults.delete_pod(pod)
    sim.run(10)
    sim.settle()
    assert has_every_write(sim)


@pytest.mark.parametrize("when_deleted", ["Retain", "Delete"])
def test_the_ca_outlives_the_cluster_as_the_volumes_do_and_no_certificate_does(sim, when_deleted):
    start(sim, storage={"whenDeleted": when_deleted})
    sim.user.delete()
    sim.run(20)
    assert bool(sim.user.secret("main-ca")) == (when_deleted == "Retain")
    assert not any(map(sim.user.secret, ISSUED))


def test_a_secret_of_someone_else_is_not_overwritten(sim):
    sim.user.put_secret("main-client", {"mine": "yes"})
    sim.user.apply()
    assert "main-client exists" in sim.reaches("CertificatesReady", "InvalidSpec")
    assert sim.user.secret("main-client") == {"mine": b"yes"}
    sim.user.delete("Secret", "main-client")
    sim.settle()


def test_extra_names_are_served_without_a_restart_and_a_wrong_one_is_named(sim):
    start(sim)
    before = uids(sim)
    sim.user.edit(security={"tls": {"extraNames": ["https://ETCD.example.com:2379/", "no name"]}})
    assert "extraNames[1]" in sim.reaches("CertificatesReady", "InvalidSpec")
    sim.run(5)
    assert all_serve(sim, sim.client.access.ca, "etcd.example.com")
    assert uids(sim) == before


def start_as_an_earlier_release_did(sim):
    start(sim, security=OPEN)
    sim.user.edit(security=None)
    sim.settle()


def test_a_cluster_that_exists_stays_as_it_is_and_is_told_both_ways(sim):
    start(sim, security=OPEN)
    before = uids(sim)
    sim.user.edit(security=None)
    message = sim.reaches("Secured", "Open")
    assert "tls.enabled and allowPlaintext to true" in message and "tls.enabled: false" in message
    sim.settle()
    assert uids(sim) == before and not sim.user.secret("main-ca")

    sim.user.edit(security={"tls": {"enabled": True, "allowPlaintext": True}})
    sim.settle()
    assert "Remove spec.security.tls.allowPlaintext" in sim.user.condition("Secured").message
    sim.user.edit(security=None)
    sim.settle()
    assert sim.user.condition("Secured").status == "True" and has_every_write(sim)

    sim.user.edit(security=OPEN)
    sim.settle()
    sim.until(lambda: not any(map(sim.user.secret, ISSUED)))
    assert sim.promises.knock(pods(sim)[0].server)


@pytest.mark.parametrize("loses_its_record", [long_case(False), True])
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_cluster_that_is_applied_again_over_its_volumes_is_no_new_one(sim, is_closed, loses_its_record):
    start(sim) if is_closed else start_as_an_earlier_release_did(sim)
    sim.user.delete()
    sim.run(10)
    if loses_its_record:
        replace_record(sim, None)
    sim.user.apply()
    sim.settle()
    assert sim.user.condition("Secured").status == str(is_closed) and has_every_write(sim)


def test_an_adopted_cluster_stays_as_it_is_and_its_peers_never_talk_in_the_clear_on_the_way_to_tls(sim):
    aenix(sim.world, sim.user)
    sim.user.request("adopt", "yes")
    says(sim, "What runs equals the spec")
    assert sim.user.condition("Secured").status == "False" and not sim.user.secret("main-ca")
    listening = set()
    sim.client.on_turn.append(lambda: listening.update(s.flags["listen-peer-urls"] for s in sim.world.raft.servers))
    sim.user.edit(security={"tls": {"enabled": True}})
    sim.reaches("Secured", "Closed")
    assert listening == {"https://0.0.0.0:2380"} and has_every_write(sim)


def test_a_join_gets_tls_only_after_its_cutover(sim):
    source = plain(sim.world, sim.user)
    sim.run(8)
    sim.user.apply(bootstrap={"join": source}, security={"tls": {"enabled": True}})
    sim.reaches("Synchronized", "AwaitingCutover")
    assert "before the cutover" in sim.user.condition("Secured").message and not sim.user.secret("main-ca")
    sim.user.request("cutover", "yes")
    sim.reaches("Secured", "Closed")


def test_named_secrets_take_the_place_of_issued_ones_only_when_no_member_would_refuse_them(sim):
    put_certificates(sim)
    start(sim)
    before = uids(sim)
    sim.user.edit(security={"tls": certificates.TLS})
    says(sim, "set replicas to 0 and then back")
    assert uids(sim) == before and sim.user.condition("Ready").status == "True"
    sim.user.edit(replicas=0)
    sim.settle()
    sim.user.edit(replicas=3)
    sim.settle()
    assert pods(sim)[0].server.certificate == sim.user.secret("server")["tls.crt"] and has_every_write(sim)


def test_status_says_when_every_member_serves_a_certificate_that_the_user_has_renewed(sim):
    put_certificates(sim)
    start(sim, security={"tls": certificates.TLS})
    sim.user.put_secret("server", certificates.secrets()["peer"])
    sim.user.edit(labels={"renewed": "now"})
    sim.until(lambda: sim.user.cluster.condition("CertificatesReady").observed_generation == 2)
    sim.reaches("CertificatesReady", "Current")
    assert {pod.server.certificate for pod in pods(sim)} == {sim.user.secret("server")["tls.crt"]}


def test_a_ca_of_someone_else_is_used_only_if_the_spec_names_it(sim):
    sim.user.put_secret("main-ca", certificates.authority(1))
    sim.user.apply()
    assert "name it in spec.security.tls.caSecret" in sim.reaches("CertificatesReady", "InvalidSpec")
    sim.user.edit(security={"tls": {"caSecret": "main-ca"}})
    sim.settle()


def test_no_user_gets_a_certificate_that_a_named_peer_secret_would_let_talk_raft(sim):
    put_certificates(sim)
    sim.user.put_secret("own", certificates.authority(1234))
    named = {"caSecret": "own", "peerSecret": "peer"}
    sim.user.apply(security={"enableAuth": True, "users": [{"name": "app"}], "tls": named})
    assert "peer-cert-allowed-cn" in sim.reaches("CertificatesReady", "InvalidSpec")
    sim.run(20)
    assert not sim.user.secret("main-user-app")
    sim.user.edit(options={"peer-cert-allowed-cn": "peer"})
    sim.settle()
    assert not pods(sim)[0].server.admits_peer(sim.user.secret("main-user-app")["tls.crt"])


def test_no_user_has_the_name_of_any_peer_or_the_secret_of_another(sim):
    names = ["etcd-peer-0123456789ab", "A", user_secret("main", "A").removeprefix("main-user-")]
    sim.user.apply(replicas=1, security={"enableAuth": True, "users": [{"name": name} for name in names]})
    assert "users[2].name" in sim.reaches("CertificatesReady", "InvalidSpec")
    assert "users[0].name" in sim.reaches("UsersReady", "InvalidSpec")
    assert sim.user.status.certificates.secrets == [*ISSUED, user_secret("main", "A")]


def test_a_user_gets_its_secret_only_once_authentication_is_on(sim):
    start(sim, replicas=1)
    sim.user.edit(paused=True, security=AUTH | {"users": USERS})
    sim.run(70)
    assert not sim.user.secret("main-user-app")
    sim.user.edit(paused=None)
    sim.until(lambda: sim.user.secret("main-user-app"))


def test_an_oversized_bundle_is_neither_parsed_nor_copied(sim):
    start(sim, replicas=1, security=AUTH | {"users": USERS})
    found = sim.world.api.get("Secret", "team", "main-client")
    bundle = base64.b64encode(certificates.authority(1)["tls.crt"].encode() * 100).decode()
    sim.world.api.patch(found, {"data": {"ca.crt": bundle}})
    sim.run(70)
    assert trusted(sim, "main-client") == trusted(sim, "main-user-app") == [certificate(sim, "main-ca")]


def test_the_clients_of_a_single_member_get_their_time_in_a_rotation(sim):
    start(sim, replicas=1)
    rotate(sim)
    sim.run(100)
    assert not sim.client.refusals


def test_a_secret_that_cannot_be_written_holds_up_no_other_renewal(sim):
    def webhook(_, body):
        if body["metadata"]["name"] == "main-user-app":
            raise Refusal(422, "field is immutable")
        return body

    start(sim, replicas=1, security=AUTH | {"users": USERS})
    before = certificate(sim, "main-operator-server")
    sim.world.api.webhooks.append(webhook)
    sim.world.skip(timedelta(days=200))
    sim.reaches("CertificatesReady", "ObjectRefused")
    assert certificate(sim, "main-operator-server") != before


def test_the_ca_is_not_replaced_while_the_spec_says_whom_to_trust(sim):
    start(sim, replicas=1, security={"tls": {"peerTrustedCASecret": "main-ca"}})
    before = certificate(sim, "main-ca")
    rotate(sim)
    assert events(sim, "RequestRefused") and certificate(sim, "main-ca") == before


def test_a_closed_cluster_can_be_applied_again_without_tls(sim):
    start(sim)
    sim.user.delete()
    sim.run(10)
    sim.user.apply(security=OPEN)
    sim.settle()
    assert sim.user.condition("Secured").reason == "Disabled" and has_every_write(sim)


def test_data_with_peer_tls_and_no_record_waits_for_a_spec_with_tls(sim):
    start(sim)
    sim.user.delete()
    sim.run(10)
    replace_record(sim, None)
    sim.user.apply(security=OPEN)
    says(sim, "members that use peer TLS")
    sim.user.edit(security=None)
    sim.settle()
    assert has_every_write(sim)


def test_an_adopted_cluster_that_has_lost_its_record_is_not_closed_unasked(sim):
    aenix(sim.world, sim.user)
    sim.user.request("adopt", "yes")
    says(sim, "What runs equals the spec")
    sim.user.delete()
    sim.run(10)
    replace_record(sim, None)
    sim.user.apply()
    sim.settle()
    assert not pods(sim)[0].server.certificate and has_every_write(sim)


def test_a_cluster_on_empty_dirs_leaves_no_secret_behind(sim):
    start(sim, replicas=1, storage={"persistence": False}, security=AUTH)
    sim.user.delete()
    sim.run(10)
    assert not (sim.user.secret("main-ca") or sim.user.secret("main-operator-login"))
