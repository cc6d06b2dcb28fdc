"""A cluster without data, whose manifest has stood in Git through earlier lives, gets the newest state or a choice."""

import json
import shlex
from dataclasses import dataclass, field, replace
from unittest.mock import AsyncMock, Mock

import pytest

from backup.catalog.location import Location
from backup.catalog.neighbours import elsewhere
from backup.errors import ChoiceNeeded, NoBackup
from backup.restore.planning import plan_for
from backup.store.s3.bucket import S3Store
from backup.store.settings import Settings
from common.api.cluster import Cluster
from common.api.record import Record
from common.backoff import Backoff
from common.digest import digest
from common.etcd.channels import GRPC
from common.etcd.client import Client
from common.etcd.members import FENCE
from common.system import CLOCK
from controllers.backup_schedule.commands import bootstrap_command
from controllers.backup_schedule.jobs.restore import act
from controllers.cluster.plan.swap.restore import request_restore
from tests.support.backup_loop import BackupLoop
from tests.support.backups import back_up
from tests.support.etcd import etcd_cluster
from tests.support.ports import ports

GITOPS = {"point": "latest", "ifMissing": "Empty"}


@dataclass
class Lives:
    """One EtcdCluster after another under the same name, with backups under the prefix of their site."""

    monkeypatch: pytest.MonkeyPatch
    settings: Settings
    loops: list = field(default_factory=list)
    event: AsyncMock = field(default_factory=AsyncMock)

    def s3(self, site):
        where = {"bucket": self.settings.bucket, "endpoint": self.settings.endpoint, "prefix": site}
        return where | {"credentialsSecret": "s3"}

    def copy_of(self, site):
        return {"point": "latest", "s3": self.s3(site)}

    def cluster(self, site, source):
        spec = {"backup": {"s3": self.s3(site)}, "bootstrap": {"restore": source} if source else {}}
        return Cluster({"metadata": {"name": "main", "namespace": "team", "uid": "new"}, "spec": spec})

    async def first_data(self, site="a", source=None, annotation=None):
        ctx = Mock(cluster=self.cluster(site, source), settings=Mock(ambient_s3=""), event=self.event)
        ctx.shared_state = lambda kind: kind()
        ctx.ports = ports(ctx.kube)
        ctx.clock = ctx.ports.clock
        id, key, _ = (part.encode() for part in self.settings.credentials)
        ctx.kube.secret = AsyncMock(return_value={"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": key})
        requested = request_restore(Record(), "id", annotation or source["point"], "", bootstrap=not annotation)
        state, location = await act._find(ctx, requested.record.restore, Backoff(1, 1))
        return plan_for(state, location, "id", "3.6")

    async def offered(self, site, source):
        """The source that each command of the refusal leads to."""
        with pytest.raises(ChoiceNeeded) as refusal:
            await self.first_data(site, source)
        message = refusal.value.explained(lambda point: bootstrap_command(self.cluster(site, source), point))
        commands = (part.rpartition(": kubectl")[2] for part in message.split(" ; "))
        patches = (json.loads(shlex.split(command)[-1])["spec"]["bootstrap"]["restore"] for command in commands)
        return [{key: value for key, value in (source | patch).items() if value} for patch in patches]

    def begin(self, member, site="a", source=None, plan=None, continuous=False):
        location = Location(S3Store(self.settings), f"{site}/team/main/")
        loop, life = BackupLoop(self.monkeypatch, [member], location, continuous), str(len(self.loops))
        cluster = self.cluster(site, source)
        loop.raw["metadata"]["uid"] = life
        loop.raw["spec"]["backup"]["s3"] = self.s3(site)
        record = {
            "epoch": f"1-{life}",
            "lineage": life,
            "handled": {"bootstrap": [digest(cluster.bootstrap_request)]},
        }
        if plan:
            origin = {"folder": plan.folder, "timeline": plan.timeline, "revision": plan.revision}
            record["began"] = origin | {
                "source": "backup",
                "time": CLOCK.now(),
                "ownFolder": cluster.spec.backup.s3.place,
            }
        loop.raw["status"]["record"] |= record
        self.loops.append(loop)
        return loop

    async def live(self, member, site, source, key, plan=None):
        member.put(key)
        return await self.begin(member, site, source, plan).back_up()


@pytest.fixture
async def lives(monkeypatch, minio):
    lives = Lives(monkeypatch, minio.new_bucket())
    yield lives
    for loop in lives.loops:
        await loop.stop()


async def test_a_site_that_is_failed_back_to_never_takes_its_own_stale_backups(lives, member, built):
    await lives.live(member, "a", GITOPS, b"0")
    await lives.live(member, "b", lives.copy_of("a"), b"1", await lives.first_data("b", lives.copy_of("a")))
    own, source = await lives.offered("a", lives.copy_of("b"))
    assert built(await lives.first_data("a", own)) == {b"0"}
    await lives.live(member, "a", source, b"2", await lives.first_data("a", source))
    assert built(await lives.first_data("a", source)) == {b"0", b"1", b"2"}

    # The second time, each site's manifest is one that has run there before.
    _, again = await lives.offered("b", lives.copy_of("a"))
    await lives.live(member, "b", again, b"3", await lives.first_data("b", again))
    _, again = await lives.offered("a", source)
    assert built(await lives.first_data("a", again)) == {b"0", b"1", b"2", b"3"}


async def test_a_clone_comes_back_with_its_own_data_when_its_source_is_gone(lives, member, built):
    source = {"point": "latest", "s3": lives.s3("a") | {"bucket": "deleted"}}
    await lives.live(member, "b", source, b"own")
    assert built(await lives.first_data("b", source)) == {b"own"}


async def test_an_annotation_from_git_does_not_run_again_also_if_it_had_failed(lives, member, built):
    loop = lives.begin(member)
    first, record = await loop.back_up(), loop.raw["status"]["record"]
    succeeded, failed = f"latest --timeline={first.timeline}", first.name
    record |= {"epoch": "2-x", "handled": {"restore": [digest("latest"), digest(succeeded)]}}
    await loop.back_up()
    record["handled"]["restore"].append(digest(failed))
    member.put(b"new")
    await loop.back_up()
    for request in (succeeded, failed):
        with pytest.raises(ChoiceNeeded, match="has run before"):
            await lives.first_data(annotation=request)
    assert built(await lives.first_data(annotation="latest")) == {b"new"}


@pytest.mark.parametrize("is_clone", [False, True])
async def test_each_offer_to_choose_between_two_writers_works(lives, member, built, tmp_path, is_clone):
    real = lives.begin(member)
    member.put(b"real")
    source = lives.copy_of("b") if is_clone else {"point": f"latest --timeline={(await real.back_up()).timeline}"}
    with etcd_cluster(tmp_path / "rehearsal") as (other,):
        await lives.live(other, "a", source, b"rehearsal")
    await real.back_up()
    found = [built(await lives.first_data("a", offer)) for offer in await lives.offered("a", source)]
    assert sorted(map(list, found)) == [[b"real"], [b"rehearsal"]]


async def test_a_rebuild_from_an_old_timeline_keeps_the_times_that_came_after_it(lives, member, built, tmp_path):
    loop = lives.begin(member, continuous=True)
    first = await loop.back_up()
    await loop.seal("hibernation")
    await loop.stop()
    await Client(member.endpoint, GRPC).disarm(FENCE)
    member.put(b"woken")
    await loop.back_up()
    time = CLOCK.now().isoformat()
    await loop.back_up()
    await loop.stop()
    source = {"point": first.name}
    with etcd_cluster(tmp_path / "rebuilt") as (other,):
        rebuilt = lives.begin(other, "a", source, await lives.first_data("a", source))
        await rebuilt.back_up()
        assert built(await rebuilt.plan(time)) == {b"woken"}


async def test_a_point_that_is_set_after_the_upgrade_has_not_run(lives, member, built):
    loop = lives.begin(member)
    del loop.raw["status"]["record"]["handled"]["bootstrap"]
    member.put(b"wanted")
    source = {"point": (await loop.back_up()).name}
    member.put(b"mistake")
    loop.raw["spec"]["bootstrap"] = {"restore": source}
    loop.raw["metadata"]["uid"] = "made again over its volumes"
    await loop.back_up()
    assert built(await lives.first_data("a", source)) == {b"wanted"}


async def test_another_spelling_of_a_bootstrap_does_not_run_it_again(lives, member, built):
    point = (await lives.live(member, "a", GITOPS, b"old")).name
    await lives.live(member, "a", {"point": f"{point}#a"}, b"new", await lives.first_data("a", {"point": point}))
    for respelled in ({"name": "main"}, {"namespace": "team"}, {"s3": lives.s3("a/")}, {"point": f" {point} # A"}):
        assert built(await lives.first_data("a", {"point": f"{point}#a"} | respelled)) == {b"old", b"new"}
    assert lives.event.call_args.args[0] == "BootstrapHasRun" and lives.event.call_args.kwargs["warning"]


async def test_a_revision_that_an_empty_start_has_given_out_again_needs_a_choice(lives, member, built, tmp_path):
    lost = await lives.live(member, "a", None, b"lost")
    with etcd_cluster(tmp_path / "empty") as (other,):
        loop = lives.begin(other)
        other.put(b"stopgap")
        await loop.back_up()
        began = {"source": "backup", "time": CLOCK.now(), "timeline": lost.timeline, "revision": lost.revision}
        loop.raw["status"]["record"] |= {"epoch": "2-restored", "began": began}
        other.put(b"after the restore")
        await loop.back_up()
        with pytest.raises(ChoiceNeeded) as refusal:
            await loop.plan(f"rev:{lost.revision}")
        assert [built(await loop.plan(point)) for point, _ in refusal.value.options] == [{b"lost"}, {b"stopgap"}]


async def test_a_rebuild_in_another_namespace_is_told_of_the_folder_beside_it(lives, member, built):
    member.put(b"moved")
    for folder in ("a/other/db/", "a/former/main/", "elsewhere/team/main/"):
        back_up(member, Location(S3Store(lives.settings), folder))
    with pytest.raises(NoBackup, match=r"are: former/main, other/db\. .* spec\.bootstrap\.restore\.folder"):
        await lives.first_data("a", {"point": "latest"})
    assert built(await lives.first_data("a", {"point": "latest", "folder": "former/main"})) == {b"moved"}


def test_only_folders_within_reach_of_the_keys_are_named(minio, member):
    settings = minio.new_bucket()
    for folder in ("team/sibling/", "stranger/main/"):
        back_up(member, Location(S3Store(settings), folder))
    assert elsewhere(Location(S3Store(settings), "team/main/", reach="team/"), "team/main").endswith(": team/sibling.")
    refused = replace(settings, credentials=("unknown", "keys", ""))
    assert "No other folder" in elsewhere(Location(S3Store(refused), "team/main/"), "team/main")
