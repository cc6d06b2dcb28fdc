"""What the plugin's `get`, `diff` and `history` read, in a bucket that the real controllers have filled."""

from aetcd import rpc

from backup.catalog.history import start_of
from backup.catalog.resolution import resolve
from backup.catalog.succession import Identity
from cli.plugin import past, versions
from cli.plugin.diff import choice_of
from cli.plugin.preview import Stored
from cli.plugin.span import Span
from tests.sim.stories.verbs import restore, start
from tests.sim.user import S3

KEY = b"/settings"


def test_each_version_of_a_key_is_read_through_a_killed_controller_and_a_restore(sim, tmp_path, monkeypatch):
    def write(value):
        return sim.client.call(rpc.PutRequest(key=KEY, value=value)).header.revision

    def point(text):
        return Stored(text, location, resolve(text, catalog, identity, sim.world.clock.now()))

    start(sim, replicas=1, backup={"s3": S3, "continuous": {}})
    sim.until(lambda: sim.user.status.backup.last_name)
    good = write(b"good")
    sim.faults.kill_controller("backup")
    bad = write(b"bad")
    sim.run(30)
    assert restore(sim, f"rev:{good}").phase == "Succeeded"
    sim.settle().run(30)
    write(b"later")
    sim.run(30)

    monkeypatch.setattr(past, "DOWNLOADS", sim.world.stores)
    reader = past.Past(tmp_path)
    location = sim.promises.union()
    catalog = location.catalog()
    identity = Identity.of(sim.user.cluster)
    legs = Span(0).legs(catalog, start_of(catalog, identity, "", "latest", sim.world.clock.now()).timeline)
    before = point(f"rev:{good}")
    after = point(f"rev:{bad} --timeline={legs[0].timeline.id}")
    assert [reader.value(at, KEY).value for at in (before, after, point("latest"))] == [b"good", b"bad", b"later"]
    assert [kv.value for kv in past.rewritten(before, after, choice_of(["/settings"], [], []))] == [b"bad"]
    found = versions.Search(reader, KEY, Span(0), "").versions(legs, None)
    assert [version.kv.value for version in found if version.kv] == [b"good", b"bad", b"good", b"later"]
