"""Nobody gets in without today's login, and nothing shuts the operator out."""

import pytest
from aetcd import rpc
from aetcd.rpc import auth_pb2, rpc_pb2

from tests.sim import certificates
from tests.sim.changes import AUTH, CLOSED_WINDOW, OPEN, USERS
from tests.sim.sources import plain
from tests.sim.stories.verbs import (
    end_of_restore,
    etcdctl,
    events,
    exactly_until,
    has_every_write,
    leader,
    long_case,
    next_event,
    pass_time_without_the_operator,
    pods,
    put_certificates,
    record,
    restore,
    says,
    start,
    start_with_backup,
    take_node_away,
)
from tests.sim.user import S3

NO_AUTH = {"enableAuth": None, "rootPasswordSecret": None, "users": None}
READS_LESS = [USERS[0] | {"permissions": [{"prefix": "/app/public/", "access": "Read"}]}]


def logs_in(sim, name, password):
    leader(sim)
    return sim.client.call(rpc.AuthenticateRequest(name=name, password=password)) is not None


def processes(sim):
    return set(sim.world.raft.servers)


def first_served(sim):
    """The state of the next data, before any member has served it."""
    before = processes(sim)
    epoch = record(sim).epoch
    exactly_until(sim, lambda: record(sim).epoch != epoch)
    sim.faults.hide_members(60)
    sim.until(lambda: processes(sim) - before)
    return next(iter(processes(sim) - before)).state


def test_a_new_cluster_has_its_login_and_its_users_before_it_serves(sim):
    sim.user.apply(security=OPEN | AUTH | {"users": USERS})
    state = first_served(sim)
    assert state.auth and state.users.keys() == {"root", "app"}
    assert logs_in(sim, "root", "the-root-password") and logs_in(sim, "app", "the-app-password")


def test_a_new_cluster_with_a_login_restarts_no_member(sim):
    start(sim, security={"enableAuth": True, "users": [{"name": "tenant"}]})
    assert not events(sim, "EndingWatches", "Restart", "SetAuth", "UserUpdated")
    assert not sim.user.secret("main-operator-login")


@pytest.mark.parametrize("had_auth", [False, True])
def test_restored_data_has_todays_login_and_users_before_it_serves(sim, had_auth):
    gone = {"name": "gone", "passwordSecret": "app", "permissions": [{"prefix": "/", "access": "Read"}]}
    start_with_backup(sim, security=OPEN | (AUTH | {"users": [*USERS, gone]} if had_auth else {}))
    backup = sim.user.status.backup.last_name
    sim.user.put_secret("app", {"password": "the-new-password"})
    sim.user.edit(security=AUTH | {"users": READS_LESS})
    sim.settle()
    sim.user.request("restore", backup)
    state = first_served(sim)
    assert state.auth and state.users.keys() == {"root", "app"}
    assert [permission.key for permission in state.roles["etcd-operator:app"]] == [b"/app/public/"]
    assert logs_in(sim, "app", "the-new-password") and not logs_in(sim, "app", "the-app-password")


def test_a_mistake_elsewhere_in_the_spec_does_not_keep_authentication_off(sim):
    start(sim, security=OPEN)
    sim.user.edit(security=AUTH, options={"data-dir": "/data"})
    sim.until(lambda: leader(sim).state.auth, within=10)


@pytest.mark.parametrize("by_hand", [False, True], ids=["turned on", "turned off by hand"])
def test_watches_from_before_authentication_end_before_status_says_that_it_is_on(sim, by_hand):
    start(sim, security=OPEN | (AUTH if by_hand else {}), maintenance=CLOSED_WINDOW)
    before = processes(sim)
    sim.faults.disable_auth() if by_hand else sim.user.edit(security=AUTH)
    next_event(sim, "EndingWatches", within=15)
    sim.reaches("Synchronized", "AwaitingWindow")
    assert leader(sim).state.auth and "Watches from before" in sim.user.condition("Secured").message
    sim.user.edit(maintenance=None)
    sim.settle()
    assert not before & processes(sim) and "Watches" not in sim.user.condition("Secured").message


def test_the_watches_of_a_user_that_loses_a_right_end_before_status_says_so(sim):
    start(sim, security=AUTH | {"users": USERS})
    before = processes(sim)
    sim.user.edit(security={"users": READS_LESS})
    sim.reaches("UsersReady", "EndingWatches")
    sim.faults.kill_controller("cluster")
    sim.reaches("UsersReady", "Synchronized")
    assert not before & processes(sim)


def test_more_rights_restart_no_member(sim):
    start(sim, security=AUTH | {"users": READS_LESS})
    before = processes(sim)
    sim.user.edit(security={"users": USERS})
    next_event(sim, "UserUpdated")
    sim.settle()
    assert processes(sim) == before


def test_a_join_says_that_authentication_is_off_and_turns_it_on_after_the_cutover(sim):
    source = plain(sim.world, sim.user)
    sim.run(8)
    sim.user.apply(bootstrap={"join": source}, security=AUTH)
    sim.reaches("Synchronized", "AwaitingCutover")
    assert "Any client can read" in sim.user.condition("Secured").message
    sim.user.request("cutover", "yes")
    sim.until(lambda: leader(sim).state.auth)


def test_authentication_stays_on_for_a_root_without_a_password(sim):
    start(sim)
    etcdctl(sim, rpc_pb2.AuthUserAddRequest(name="root", options=auth_pb2.UserAddOptions(no_password=True)))
    etcdctl(sim, rpc_pb2.AuthUserGrantRoleRequest(user="root", role="root"))
    etcdctl(sim, rpc_pb2.AuthEnableRequest())
    revision = leader(sim).state.auth_revision
    sim.user.edit(security=AUTH, backup={"s3": S3, "continuous": {}})
    says(sim, "without a password")
    sim.until(lambda: sim.user.status.backup.archived_revision)
    assert leader(sim).state.auth_revision == revision
    sim.user.edit(security={"enableAuth": False})
    sim.settle()
    sim.user.edit(security=AUTH)
    sim.settle()
    assert logs_in(sim, "root", "the-root-password")


def test_the_commit_that_turned_authentication_on_can_be_reverted_while_the_operator_is_down(sim):
    start(sim, security=OPEN | AUTH)
    sim.user.edit(security=NO_AUTH)
    sim.user.delete("Secret", "root")
    pass_time_without_the_operator(sim, 5)
    sim.settle()
    assert not leader(sim).state.auth and not sim.user.secret("main-operator-login")


def test_the_members_keep_tls_for_as_long_as_root_has_no_other_login(sim):
    put_certificates(sim)
    start(sim, security={"enableAuth": True, "tls": certificates.TLS | {"enabled": False}})
    sim.user.edit(security={"tls": dict.fromkeys(certificates.TLS)})
    says(sim, "root logs in by its certificate alone")
    for pod in pods(sim):
        sim.faults.delete_pod(pod)
    sim.user.edit(security=AUTH)
    sim.run(10)
    sim.settle()
    assert not pods(sim)[0].server.certificate and logs_in(sim, "root", "the-root-password")


def change_password(sim, password):
    sim.user.put_secret("root", {"password": password})


def test_the_password_can_change_during_a_pause_and_a_restart_and_its_secret_can_be_missing(sim):
    start_with_backup(sim, security=OPEN | AUTH)
    sim.user.edit(paused=True)
    for password in ("second", "third"):
        change_password(sim, password)
        pass_time_without_the_operator(sim, 5)
        sim.run(5)
    sim.user.edit(paused=None)
    sim.settle()
    assert logs_in(sim, "root", "third") and sim.user.secret("main-operator-login") == {"passwords": b"third"}
    sim.user.delete("Secret", "root")
    pass_time_without_the_operator(sim, 5)
    says(sim, "Secret 'root' does not exist")
    sim.faults.lose_disk(sim.faults.pod(1))
    next_event(sim, "Promote")
    assert has_every_write(sim)


@pytest.mark.parametrize("moment", [long_case("RestoreRequested"), "Restoring", long_case("EpochBegun")])
def test_the_password_can_change_during_a_restore(sim, moment):
    start_with_backup(sim, security=OPEN | AUTH)
    change_password(sim, "second")
    sim.user.request("restore", "latest")
    next_event(sim, moment)
    change_password(sim, "third")
    pass_time_without_the_operator(sim, 2)
    assert end_of_restore(sim).phase == "Succeeded"
    sim.settle()
    assert logs_in(sim, "root", "third")


def test_the_password_can_change_while_there_is_no_etcdcluster(sim):
    start(sim, security=OPEN | AUTH)
    sim.user.delete()
    sim.run(10)
    change_password(sim, "second")
    sim.user.apply()
    sim.settle()
    assert logs_in(sim, "root", "second")


def test_a_spec_that_is_too_large_changes_no_user(sim):
    start(sim, replicas=1, security=AUTH)
    permissions = [{"prefix": f"/{number}/" + "x" * 1000, "access": "Read"} for number in range(64)]
    sim.user.edit(security={"users": [{"name": f"user-{n}", "permissions": permissions} for n in range(5)]})
    assert "256 KiB" in sim.reaches("UsersReady", "InvalidSpec")
    assert leader(sim).state.users.keys() == {"root"}


def test_no_key_is_left_behind_by_a_cluster_that_is_deleted_in_a_restore(sim):
    start_with_backup(sim)
    sim.user.request("restore", "latest")
    next_event(sim, "Restoring")
    sim.user.delete()
    sim.run(10)
    assert not sim.user.secret("main-restore")
    sim.user.apply()
    assert end_of_restore(sim).phase == "Succeeded"
    assert restore(sim, sim.user.status.restore.undo).phase == "Succeeded"


@pytest.mark.parametrize("had_auth", [False, True])
def test_a_survivor_that_has_missed_a_change_of_the_login_gets_todays(sim, had_auth):
    start(sim, security=OPEN | (AUTH if had_auth else {}))
    take_node_away(sim, 2)
    sim.until(lambda: len(processes(sim)) == 2)
    change_password(sim, "second")
    sim.user.edit(security=AUTH, labels={"look": "now"})
    sim.until(lambda: logs_in(sim, "root", "second"))
    sim.run(15)
    for ordinal in (0, 1):
        sim.faults.lose_disk(sim.faults.pod(ordinal))
    sim.until(lambda: not processes(sim))
    sim.faults.end()
    sim.reaches("Ready", "QuorumLost")
    sim.user.request("restore", "survivor")
    assert first_served(sim).auth and logs_in(sim, "root", "second")
    sim.settle()


def test_a_password_that_the_spec_drops_logs_in_no_more(sim):
    start(sim, replicas=1, security=AUTH)
    sim.user.edit(security={"rootPasswordSecret": None})
    sim.settle()
    assert not logs_in(sim, "root", "the-root-password") and not sim.user.secret("main-operator-login")


def test_a_new_cluster_does_not_get_the_password_of_an_earlier_one(sim):
    start(sim, replicas=1, security=AUTH)
    sim.user.delete_everything()
    sim.run(10)
    sim.user.apply(security={"rootPasswordSecret": None})
    assert first_served(sim).auth and not logs_in(sim, "root", "the-root-password")


def test_the_members_keep_tls_for_authentication_that_a_restore_has_brought_back(sim):
    start_with_backup(sim, replicas=1, security={"enableAuth": True})
    backup = sim.user.status.backup.last_name
    sim.user.edit(security=None)
    sim.settle()
    assert restore(sim, backup).phase == "Succeeded"
    sim.user.edit(security=OPEN)
    says(sim, "root logs in by its certificate alone")
    assert pods(sim)[0].server.certificate


def test_users_are_not_ready_while_watches_from_before_authentication_may_be_open(sim):
    start(sim, replicas=1, maintenance=CLOSED_WINDOW)
    sim.user.edit(security=AUTH | {"users": USERS})
    sim.reaches("UsersReady", "EndingWatches")
