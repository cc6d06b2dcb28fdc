"""When the backup controller acts, and what it says."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from backup.restore.plan import Download, RestorePlan, VerifyResult
from common.api.cluster import Cluster
from common.api.spec import Backup
from common.api.status import BackupStatus
from common.cron import parse_schedule
from common.digest import digest
from common.errors import SpecError
from common.etcd.members import Alarm, MemberState, Peer
from common.etcd.target import Probe
from common.etcd.versions import DEFAULT
from controllers.backup_schedule.jobs.outcome import result_of
from controllers.backup_schedule.jobs.pod import pod_template
from controllers.backup_schedule.members import ranked
from controllers.backup_schedule.pacing import next_slot
from controllers.backup_schedule.snapshots import status
from controllers.backup_schedule.snapshots.plan import needed_backup
from controllers.backup_schedule.snapshots.state import BackupConfig, CatalogSummary, LogState, ObservedState
from tests.support.catalogs import at, backup, catalog
from tests.support.contexts import PLAN

HOURLY = BackupConfig.of(Backup(s3={"bucket": "b"}, schedule="@hourly"))
LOCK = {"mode": "Governance", "duration": "720h"}
OWN = replace(catalog(backup(0, 1)).timelines["1"], stored=True)
HELD = CatalogSummary(OWN, backup(0, 1), True, at(0.001))


def cluster(request="", /, record=None, spec=None, **backups):
    metadata = {"name": "main", "namespace": "team", "uid": "1", "annotations": {"etcd.aenix.io/backup": request}}
    record = {"epoch": "1", "lineage": "a", "settled": True} | (record or {})
    return Cluster(
        {"metadata": metadata, "spec": spec or {}, "status": {"record": record, "backup": backups, "ready": True}}
    )


def state(seen, now, summary=HELD, config=HOURLY, **more):
    return ObservedState(now, seen, config, summary, **more)


def need(seen, summary, now):
    return needed_backup(state(seen, now, summary))


def run(schedule, times):
    """The times at which a controller that looks at these times takes a backup."""
    config, due, taken = BackupConfig(schedule, HOURLY.policies, None, ""), None, []
    for now in times:
        seen = cluster(nextTime=(due := next_slot(schedule, due, now)))
        if need(seen, HELD, now):
            taken.append(now)
            due = status.newest_backup(
                state(seen, now, CatalogSummary(OWN, backup(0, 1, time=now)), config), "key"
            ).next_time
    return taken


def test_a_backup_is_taken_before_a_point_would_be_locked_longer_than_its_base():
    def reason(locked_until, now, **spec):
        config = BackupConfig.of(Backup(s3={"bucket": "b", "objectLock": LOCK}, **spec))
        summary = replace(HELD, newest=backup(0, 1, locked_until=locked_until))
        needed = needed_backup(state(cluster(), now, summary, config, log=LogState() if spec else None))
        return needed and needed.why

    day = 24 * 60
    assert [reason(until, at(9 * day)) for until in (None, at(day))] == ["lock", None]
    assert [reason(at(31 * day), at(now), continuous={}) for now in (day - 1, day + 1)] == [None, "lock"]


def test_a_lock_keeps_the_log_as_long_as_itself_and_one_shorter_than_the_window_is_named():
    s3 = {"bucket": "b", "objectLock": LOCK}
    fine, short = (BackupConfig.of(Backup(s3=s3, continuous={"window": window})) for window in ("30d", "40d"))
    assert (fine.policies[""].window, fine.fault) == (timedelta(days=31), "")
    assert short.policies[""].window == timedelta(days=40)
    assert short.fault.startswith("spec.backup.s3.objectLock.duration")


def test_three_missed_slots_make_one_run():
    assert run(HOURLY.schedule, map(at, (1, 60, 61, 250, 251, 299, 300))) == [at(60), at(250), at(300)]


@pytest.mark.parametrize("start", [datetime(2026, 3, 27, tzinfo=UTC), datetime(2026, 10, 23, tzinfo=UTC)])
def test_one_run_a_day_across_a_clock_change(start):
    schedule = parse_schedule("30 2 * * *", "Europe/Berlin", "spec.backup")
    taken = run(schedule, (start + timedelta(minutes=15 * n) for n in range(4 * 96)))
    assert [time.astimezone(schedule.zone).day for time in taken] == [start.day + n for n in range(4)]


def test_a_changed_schedule_applies_at_once():
    assert next_slot(HOURLY.schedule, at(24 * 60), at(1)) == at(60)
    assert next_slot(HOURLY.schedule, at(-7), at(1)) == at(60)


@pytest.mark.parametrize(
    ("seen", "reason"),
    [
        (cluster(), None),
        (cluster("now"), "request"),
        (cluster("now", handled=[digest("now")]), None),
        (cluster(record={"backupFor": "v3.7"}), "upgrade"),
        (cluster(record={"backupFor": "v3.7"}, takenFor="v3.7"), None),
        (cluster("now", record={"seal": {"id": "1", "since": at(0)}}), None),
        (cluster("now", record={"asleep": True}), None),
        (cluster("now", record={"swap": {"epoch": "2", "source": "backup", "since": at(0)}}), None),
    ],
)
def test_why_a_backup_is_needed(seen, reason):
    needed = need(seen, HELD, at(1))
    assert (needed and needed.why) == reason


def test_data_that_has_no_open_timeline_with_a_backup_gets_one_at_once():
    restored = cluster(record={"epoch": "2", "restore": {"id": "1", "point": "latest", "phase": "Succeeded"}})
    assert need(restored, replace(HELD, timeline=None), at(1)).why == "restore"
    assert need(cluster(), replace(HELD, timeline=replace(OWN, stored=False)), at(1)).why == "timeline"


def test_a_new_cluster_is_told_of_the_backups_in_its_folder_and_of_each_way_on():
    new = cluster(record={"epoch": ""}, spec={"backup": {"s3": {"bucket": "b"}}})
    found = status.condition(state(new, at(1), CatalogSummary(has_backups=True)), BackupStatus())
    assert (found.holds, found.reason) == (False, "BackupsExist")
    assert '{"restore":{"point":"latest"}}' in found.message and '{"empty":true}' in found.message
    assert not status._empty_folder(state(new, at(1), CatalogSummary(has_backups=True)), "")
    assert not status._empty_folder(state(new, at(1), CatalogSummary()), "S3 answers 403")
    assert status._empty_folder(state(new, at(1), CatalogSummary()), "") == new.spec.backup.s3.place


def test_v2_keys_are_named():
    assert status.condition(state(cluster(), at(1), serves_v2=True), BackupStatus(last_name="b")).reason == "V2Keys"


def test_a_new_cluster_waits_for_its_first_slot():
    assert need(cluster(), CatalogSummary(), at(1)) is None


def test_a_backup_that_was_never_reported_settles_all_that_it_was_taken_for():
    seen = cluster("now", {"backupFor": "v3.7"}, nextTime=at(60), lastError="403")
    taken = backup(61, 5, answers=need(seen, HELD, at(61)).answers)
    after = seen.status.backup | status.newest_backup(state(seen, at(62), CatalogSummary(OWN, taken)), "key")
    assert (after.request, after.taken_for, after.next_time, after.last_error) == ("now", "v3.7", at(120), "")
    assert need(cluster("now", {"backupFor": "v3.7"}, **after.dump()), HELD, at(62)) is None


def test_overdue_is_judged_by_the_schedule():
    known = BackupStatus(next_time=at(60), last_name="weeks old")
    conditions = [status.condition(state(cluster(), at(minute)), known) for minute in (59, 69, 71)]
    assert [(c.holds, c.reason) for c in conditions] == [(True, "BackedUp"), (True, "BackedUp"), (False, "Overdue")]
    assert status.condition(state(cluster(), at(59)), BackupStatus()).holds is None


def test_the_window_is_written_at_most_once_a_minute():
    def window(seen, archived, written, now):
        log = LogState(stored_time=archived)
        return status.window(state(seen, now, config=replace(HOURLY, interval=10), log=log), written)

    patch = window(cluster(), at(5), None, at(5))
    assert (patch.recoverable_from, patch.recoverable_until) == (at(1 / 60), at(5))
    seen = cluster(recoverableFrom=at(1 / 60))
    assert not window(seen, at(5.9), at(5), at(5.9)).model_fields_set
    assert window(seen, at(5.9), at(5), at(6)).recoverable_until == at(5.9)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"continuous": {"interval": "0s"}}, "continuous.interval"),
        ({"continuous": {"window": "1s"}}, "continuous.window"),
    ],
)
def test_a_bad_spec_names_its_field(spec, field):
    with pytest.raises(SpecError, match=f"spec.backup.{field}"):
        BackupConfig.of(Backup.model_validate({"s3": {"bucket": "b"}} | spec))


@pytest.mark.parametrize("spec", [{"schedule": "0 0 30 2 *"}, {"timeZone": "Mars/Olympus"}])
def test_a_bad_schedule_is_named_and_stops_only_itself(spec):
    config = BackupConfig.of(
        Backup.model_validate({"s3": {"bucket": "b"}, "schedule": "@daily", "continuous": {}} | spec)
    )
    assert config.fault.startswith(f"spec.backup.{next(iter(spec))}") and config.interval and not config.schedule


def test_a_job_inherits_and_merges_but_is_never_taken_for_a_member():
    template = {"metadata": {"labels": {"app.kubernetes.io/name": "etcd", "team": "a"}}}
    template["spec"] = {"containers": [{"name": "prove", "resources": {"limits": {"memory": "1Gi"}}}]}
    seen = cluster(spec={"jobPodTemplate": template, "podTemplate": {"spec": {"tolerations": [{"key": "etcd"}]}}})
    labels = seen.selector | {"app.kubernetes.io/name": "etcd-job", "etcd.aenix.io/job": "drill"}
    pod = pod_template(seen, PLAN, "image", {"name": "main-drill", "labels": labels})
    assert pod["metadata"]["labels"] == labels | {"team": "a", "sidecar.istio.io/inject": "false"}
    assert pod["spec"]["tolerations"][2:] == [{"key": "etcd"}]  # after the two that take it off a dead node
    assert set(pod["spec"]["containers"][0]["resources"]) == {"requests", "limits"}


@pytest.mark.parametrize("choice", [{}, {"sidecar.istio.io/inject": "true"}, {"sidecar.istio.io/inject": "false"}])
def test_a_job_is_inside_a_mesh_if_the_members_are(choice):
    labels = cluster().selector | {"etcd.aenix.io/job": "drill"}
    pod = pod_template(cluster(), PLAN, "image", {"name": "plan", "labels": labels}, {"labels": choice | {"other": ""}})
    assert pod["metadata"]["labels"] == labels | choice and "linkerd.io/inject" not in pod["metadata"]["annotations"]


def test_only_a_result_on_this_very_plan_counts():
    plan = RestorePlan(id="1", minor="3.6", snapshot=Download(key="key"))

    def outcome(message):
        state = {"terminated": {"reason": "OOMKilled", "message": message}}
        pod = {"status": {"containerStatuses": [{"name": "prove", "state": state}]}}
        return result_of({"metadata": {"name": "job"}}, pod, plan)

    assert outcome(VerifyResult(plan=plan.digest, checksum="sum").dump().decode()).checksum == "sum"
    for inconclusive in (outcome(VerifyResult(plan="earlier", checksum="sum").dump().decode()), outcome("")):
        assert inconclusive.error and not inconclusive.final and not inconclusive.checksum


def test_which_member_gives_the_snapshot():
    def probe(name, id, peers=None, cluster_id=0xABC, **state):
        return Probe(name, None, MemberState(id, cluster_id, DEFAULT, leader_id=1, **state), peers)

    probes = [
        probe("behind", 3, revision=5),
        probe("leader", 1, peers=()),
        probe("ahead", 4, revision=9),
        probe("follower", 2, peers=()),
        probe("learner", 5, learner=True),
        probe("corrupt", 6, peers=(), alarms={Alarm(6, "CORRUPT")}),
        probe("stranger", 7, cluster_id=0xDEF, revision=99),
        Probe("silent"),
    ]
    found = ranked(Cluster({"status": {"clusterID": "abc"}}), probes)
    assert [probe.name for probe in found] == ["follower", "leader", "ahead", "behind"]


def test_a_source_that_has_lost_the_joined_members_gives_no_snapshot():
    record = {"epoch": "1", "join": {"clusterID": "abc"}, "voters": [0]}
    cluster = Cluster({"metadata": {"name": "main", "namespace": "team"}, "status": {"record": record}})
    theirs, ours = (
        Peer(1, "old", "http://old:2380", False),
        Peer(2, "main-0", cluster.declared_members[0].peer_url, False),
    )
    state = MemberState(1, 0xABC, DEFAULT, leader_id=1)
    assert ranked(cluster, [Probe("old", None, state, (theirs, ours))])
    assert not ranked(cluster, [Probe("old", None, state, (theirs,))])


def test_constant_changes_to_users_make_few_backups_and_the_first_at_once():
    taken = []
    for time in (at(seconds / 60) for seconds in range(2 * 3600)):
        if CatalogSummary(for_auth=tuple(taken[-16:])).may_follow_auth(time):
            taken.append(time)
    assert taken[:3] == [at(0), at(2 / 60), at(6 / 60)] and sum(time > at(60) for time in taken) <= 12
