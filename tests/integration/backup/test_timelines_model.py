"""Random lives of clusters that share a bucket, on real etcd, against a plain record of what each of them served.

Every point is exact or refused, and one that a single healthy writer covered is never refused.
"""

import asyncio
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

import pytest
from aetcd import rpc
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from backup.catalog.location import Location
from backup.catalog.resolution import resolve
from backup.catalog.retention import Policy, prune
from backup.catalog.succession import Identity
from backup.errors import BackupRefused, ChoiceNeeded
from backup.format.bolt import Database
from backup.restore.planning import plan_for
from backup.restore.seed import build, history
from backup.store.s3.bucket import S3Store
from backup.store.s3.downloads import DOWNLOADS
from common.api.cluster import Cluster
from common.api.spec import Retention
from common.etcd.members import FENCE, FENCE_POST
from common.system import CLOCK
from tests.support.backup_loop import BackupLoop
from tests.support.etcd import etcd_cluster


@dataclass
class Moment:
    """What a cluster served at one time."""

    time: datetime
    revision: int
    keys: dict
    covered: bool
    """A healthy writer was watching, and nothing has happened since that may put this out of reach."""
    abandoned: bool = False
    """The volumes were put back to before it."""


@dataclass
class Site:
    member: object
    loop: BackupLoop
    served: list
    """Also what the clusters served that it takes the place of, or descends from."""
    watched: bool = True
    copy: tuple | None = None

    @property
    def keys(self):
        return {kv.key: kv.value for kv in self.member.contents()}

    @property
    def record(self):
        return self.loop.raw["status"]["record"]


sites = st.integers(0, 2)


class Lives(RuleBasedStateMachine):
    def __init__(self, minio, monkeypatch, directory):
        super().__init__()
        self.monkeypatch, self.directory = monkeypatch, Path(tempfile.mkdtemp(dir=directory))
        self.store, self.numbers, self.running = S3Store(minio.new_bucket()), count(1), ExitStack()
        self.events = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.events.run_forever)
        self.thread.start()
        self.sites, self.contested = [], set()
        """The folders in which two clusters have written side by side."""
        self.add(self.new_member(), "team/main/", [], {"epoch": "1-first", "lineage": "first"})

    def teardown(self):
        try:
            for site in self.sites:
                self.assert_points(site, site.served)
        finally:
            for site in self.sites:
                self.wait(site.loop.stop())
            self.running.close()
            self.events.call_soon_threadsafe(self.events.stop)
            self.thread.join()

    # What happens to a cluster

    @rule(
        index=sites,
        key=st.sampled_from([b"a", b"b", b"c"]),
        times=st.sampled_from([1, 1, 3, 60]),
        deletes=st.booleans(),
    )
    def write(self, index, key, times, deletes):
        site = self.site(index)
        for _ in range(times):
            site.member.put(key, b"%d" % next(self.numbers))
        if deletes:
            site.member.delete(key)
        self.note(site)

    @rule(index=sites)
    def compact(self, index):
        site = self.site(index)
        self.write(index, b"before a compaction", 1, False)
        site.member.compact(site.member.revision())

    @rule(index=sites)
    def back_up(self, index):
        self.wait(self.watch(self.site(index)).loop.back_up())

    @rule(index=sites)
    def stop_or_start_the_controller(self, index):
        site = self.site(index)
        if not site.watched:
            self.watch(site)
            return
        self.wait(site.loop.stop())
        site.watched = False

    @rule(index=sites)
    def restart_and_copy_the_volume(self, index):
        site = self.site(index)
        site.copy = (site.member.copy_volume(), site.member.revision(), dict(site.record))
        self.note(site)

    @precondition(lambda self: any(site.copy for site in self.sites))
    @rule(writes=st.sampled_from([0, 1, 70]), compacts=st.booleans())
    def put_the_volume_back(self, writes, compacts):
        site = next(site for site in self.sites if site.copy)
        self.wait(site.loop.stop())
        put_back, revision, site.loop.raw["status"]["record"] = site.copy
        site.copy = None
        put_back()
        for moment in site.served:
            moment.abandoned |= moment.revision > revision
        for _ in range(writes):
            site.member.put(b"a", b"%d" % next(self.numbers))
        if writes and compacts:
            site.member.compact(site.member.revision())
        self.watch(site)

    @rule(index=sites, choice=st.integers(0, 99))
    def restore(self, index, choice):
        site = self.watch(self.site(index))
        moment = site.served[choice % len(site.served)]
        if not (plan := self.plan(site, moment.time.isoformat())):
            return
        before, seal = site.keys, self.wait(site.loop.seal("restore"))
        self.replace_data(site.member, plan)
        epoch = f"{int(site.record['epoch'].partition('-')[0]) + 1}-{next(self.numbers)}"
        site.loop.raw["status"]["record"] = site.record | {"epoch": epoch, "began": self.beginning(plan)}
        self.watch(site)
        assert site.keys == moment.keys
        assert self.contents(self.plan(site, seal.point)) == before

    @rule(index=sites)
    def hibernate_and_wake(self, index):
        site = self.watch(self.site(index))
        before, seal = site.keys, self.wait(site.loop.seal("hibernation"))
        site.member.restart()
        for alarm in (FENCE_POST, FENCE):
            site.member.maintenance.Alarm(
                rpc.AlarmRequest(action="DEACTIVATE", memberID=alarm.member_id, alarm=alarm.kind)
            )
        assert self.contents(self.plan(self.watch(site), seal.point)) == before

    @rule(index=sites)
    def make_the_object_again(self, index):
        site = self.watch(self.site(index))
        self.wait(site.loop.stop())
        self.sites.remove(site)
        successor = self.add(site.member, site.loop.location.root, site.served, site.record)
        successor.copy = site.copy

    @precondition(lambda self: len(self.sites) < 3)
    @rule(index=sites)
    def rehearse_on_a_copy_of_the_volume(self, index):
        site, member = self.watch(self.site(index)), self.new_member()
        site.member.restart(lambda: member.restart(lambda: self.copy_data(site.member, member)))
        self.contested.add(site.loop.location.root)
        self.add(member, site.loop.location.root, [replace(m, covered=False) for m in site.served], site.record)
        assert self.watch(site).loop.condition.reason == "SecondWriter"

    @rule(index=sites, how=st.sampled_from(["rebuild", "move", "clone"]))
    def start_from_the_backups(self, index, how):
        site = self.watch(self.site(index))
        source, keys, served = site.loop.location, site.keys, [replace(moment) for moment in site.served]
        live = [other for other in self.sites if other.loop.location.root == source.root]
        for other in live:
            self.watch(other)
        try:
            state = resolve("latest", source.catalog(), Identity(), CLOCK.now())
        except ChoiceNeeded:
            assert source.root in self.contested
            return
        assert len(live) == 1, "a rebuild has chosen between two writers"
        if how != "clone" or len(self.sites) == 3:
            self.wait(site.loop.stop())
            self.sites.remove(site)
            site.member.kill()
        name = f"n{next(self.numbers)}"
        root = source.root if how == "rebuild" else f"{name}/main/"
        plan, member = plan_for(state, source, "id", "3.6"), self.new_member()
        self.replace_data(member, plan)
        began = self.beginning(plan) | {"folder": "" if how == "rebuild" else source.url, "ownFolder": self.place(site)}
        assert self.add(member, root, served, {"epoch": f"1-{name}", "lineage": name, "began": began}).keys == keys

    @rule(index=sites, days=st.sampled_from([0, 2, 45]))
    def prune(self, index, days):
        site = self.watch(self.site(index))
        catalog, identity = site.loop.location.catalog(), Identity.of(Cluster(site.loop.raw))
        prune(catalog, identity, Policy(Retention(keep_last=1), timedelta(days=1)), CLOCK.now() + timedelta(days=days))
        for moment in (moment for other in self.sites for moment in other.served) if days else ():
            moment.covered = False
        for other in self.sites:
            assert self.contents(self.plan(self.watch(other), "latest")) == other.keys

    @rule(index=sites)
    def check(self, index):
        site = self.site(index)
        self.assert_points(site, site.served[-4:])

    # The oracle

    def assert_points(self, site, moments):
        assert self.contents(self.plan(self.watch(site), "latest")) == site.keys
        for moment in list(moments):
            by_time = self.plan(site, moment.time.isoformat(), moment.covered)
            assert not by_time or self.contents(by_time) == moment.keys, moment
            live = [m.keys for m in site.served if m.revision == moment.revision and not m.abandoned]
            if live and (
                by_revision := self.plan(site, f"rev:{moment.revision}", moment.covered and not moment.abandoned)
            ):
                assert self.contents(by_revision) == live[-1], moment

    def plan(self, site, point, covered=False):
        """None if it is refused."""
        try:
            return self.wait(site.loop.plan(point))
        except ChoiceNeeded as choice:
            assert point.startswith("rev:") and choice.options[0].point.startswith(f"{point} --timeline="), choice
        except BackupRefused:
            if covered and site.loop.location.root not in self.contested:
                raise
        return None

    def contents(self, plan):
        with history(plan, self.directory, DOWNLOADS) as (_, changes):
            found = {kv.key: kv for kv in changes}
        return {key: kv.value for key, kv in found.items() if kv.version}

    # The means

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.events).result()

    def site(self, index):
        return self.sites[index % len(self.sites)]

    def place(self, site):
        return Cluster(site.loop.raw).spec.backup.s3.place

    def new_member(self):
        return self.running.enter_context(etcd_cluster(self.directory / f"etcd-{next(self.numbers)}"))[0]

    def add(self, member, root, served, record):
        loop = BackupLoop(self.monkeypatch, [member], Location(self.store, root), continuous=True)
        loop.raw["metadata"]["uid"] = f"uid-{next(self.numbers)}"
        loop.raw["spec"]["backup"]["retention"] = {"keepLast": 1000}
        loop.raw["status"]["record"] |= record
        self.sites.append(Site(member, loop, served))
        return self.watch(self.sites[-1])

    def watch(self, site):
        """Lets its controller do all that is due."""
        site.watched = True
        self.wait(site.loop.relist())
        self.wait(site.loop.until(lambda: site.loop.status.recoverable_from and site.loop.is_archiving, 20))
        self.note(site)
        return site

    def note(self, site):
        if site.watched:
            self.wait(site.loop.archive())  # a change has the time at which the log saw it
        moment = Moment(CLOCK.now(), site.member.revision(), site.keys, site.watched)
        if not site.served or (site.served[-1].revision, site.served[-1].covered) != (moment.revision, site.watched):
            site.served.append(moment)

    def beginning(self, plan):
        return {
            "source": "backup",
            "time": CLOCK.now(),
            "folder": plan.folder,
            "timeline": plan.timeline,
            "revision": plan.revision,
        }

    def copy_data(self, original, member):
        shutil.rmtree(member.data_dir)
        shutil.copytree(original.data_dir, member.data_dir)

    def replace_data(self, member, plan):
        """Each restore gets a stretch of revisions of its own."""
        build(plan, snapshot := self.directory / f"snapshot-{next(self.numbers)}", DOWNLOADS)
        with snapshot.open("rb") as file:
            revision = int.from_bytes(Database(file).last_key(b"key")[:8])
        restore = [member.binaries / "etcdutl", "snapshot", "restore", snapshot, f"--data-dir={member.data_dir}"]
        restore += [f"--name={member.name}", f"--initial-cluster={member.name}={member.peer_url}", "--mark-compacted"]
        restore += [f"--initial-advertise-peer-urls={member.peer_url}"]
        restore += [f"--bump-revision={next(self.numbers) * 10**6 - revision}"]
        member.restart(
            lambda: (shutil.rmtree(member.data_dir), subprocess.run(restore, check=True, capture_output=True))
        )


@pytest.mark.long
def test_every_point_is_exact_or_refused(minio, monkeypatch, tmp_path):
    limits = settings(
        max_examples=int(os.environ.get("EXAMPLES", 5)),
        stateful_step_count=14,
        derandomize="EXAMPLES" not in os.environ,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # real processes do not replay exactly
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Lives(minio, monkeypatch, tmp_path), settings=limits)
