"""`adopt` lets no backup schedule of the aenix operator end silently."""

from unittest.mock import AsyncMock

import pytest
import yaml

from cli.plugin import moving
from cli.plugin.arguments import Format, Target
from cli.plugin.session import Session
from common.api.cluster import Cluster
from common.api.spec import Backup
from common.kube.errors import kube_error

S3 = {"bucket": "b", "endpoint": "https://s3", "key": "etcd/main/snap.db", "credentialsSecretRef": {"name": "keys"}}


def schedule(name, cluster="main", **destination):
    spec = {"clusterRef": {"name": cluster}, "schedule": "0 2 * * *", "destination": destination}
    return {"metadata": {"name": name}, "spec": spec}


async def preview(capsys, listing, output=None):
    status = {"observedGeneration": 1, "record": {"epoch": "1-a", "unmanaged": "Aenix", "voters": [0]}}
    cluster = Cluster({"metadata": {"name": "main", "namespace": "team", "generation": 1}, "status": status})
    kube = AsyncMock(**{"list.side_effect": [listing]})
    await moving.adopt(Session(Target("main", "", "", "", output), "here", kube, cluster), True, False, True, "0")
    return capsys.readouterr().out


async def test_each_schedule_of_the_cluster_gets_its_spec(capsys):
    listing = [
        schedule("nightly", s3=S3),
        schedule("local", pvc={"claimName": "c"}),
        schedule("theirs", "other", s3=S3),
    ]
    found = yaml.safe_load(await preview(capsys, listing, Format.yaml))["backupSchedules"]
    store = {"bucket": "b", "endpoint": "https://s3", "prefix": "etcd/main", "credentialsSecret": "keys"}
    assert found.keys() == {"nightly", "local"} and found["nightly"] == {"schedule": "0 2 * * *", "s3": store}
    assert "PVC" in Backup.model_validate(found["local"]).s3.bucket
    assert "\n      schedule: 0 2 * * *\n" in await preview(capsys, listing)


@pytest.mark.parametrize(("code", "warns"), [(404, False), (403, True)])
async def test_schedules_that_cannot_be_listed_are_not_passed_over(capsys, code, warns):
    assert ("check them yourself" in await preview(capsys, kube_error(code, "no", "GET"))) == warns
