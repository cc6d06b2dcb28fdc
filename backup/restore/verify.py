"""Verifies a plan before any data is replaced: builds its state, restores that, and asks a real etcd what it holds."""

import time
from pathlib import Path

import grpc
from aetcd import rpc

from backup.errors import BackupRefused
from backup.format.bolt import Database, write_snapshot
from backup.format.layout import Fingerprint
from backup.restore import scratch
from backup.restore.login import auth_buckets, has_auth
from backup.restore.plan import RestorePlan, VerifyResult
from backup.restore.replay import compacted_at, revision_of
from backup.restore.seed import build
from backup.store.port import Downloads
from common.errors import OperatorError, PermanentError
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Endpoint

_TIMEOUT = 600


def verify(plan: RestorePlan, directory: Path, downloads: Downloads) -> VerifyResult:
    started = time.monotonic()
    try:
        result = _verify(plan, directory / "seed.db", directory / "data", downloads)
    except (OperatorError, OSError) as error:
        result = VerifyResult(error=str(error)[:2000], final=isinstance(error, PermanentError | OSError))
    return result.model_copy(update={"plan": plan.digest, "seconds": round(time.monotonic() - started, 1)})


def _verify(plan: RestorePlan, seed: Path, data_dir: Path, downloads: Downloads) -> VerifyResult:
    checksum, caveat = build(plan, seed, downloads)
    size = seed.stat().st_size
    with seed.open("rb") as file:
        database = Database(file)
        revision = revision_of(database)
        locked = has_auth(auth_buckets(database))
        compacted = compacted_at(database)
        if locked and not plan.login.password:
            # The certificate's user has been checked, but its private key stays with the operator.
            unlocked = seed.with_name("unlocked.db")
            write_snapshot(unlocked, {name: database.records(name) for name in database.buckets} | {b"auth": ()})
            unlocked.replace(seed)
    scratch.restore(plan.minor, seed, data_dir)
    seed.unlink()
    with scratch.scratch_etcd(plan.minor, data_dir) as address, sync_channel(Endpoint(address)) as channel:
        try:
            login = []
            if locked and plan.login.password:
                request = rpc.AuthenticateRequest(name="root", password=plan.login.password)
                login.append(("token", rpc.AuthStub(channel).Authenticate(request, _TIMEOUT).token))
            # Count at a fixed revision, because leases have begun to expire.
            everything = rpc.RangeRequest(key=b"\0", range_end=b"\0", count_only=True, revision=revision)
            keys = rpc.KVStub(channel).Range(everything, _TIMEOUT, login).count
            # At a revision that it has just compacted, etcd returns the hash from before the compaction.
            source = plan.fingerprint
            skipped = source is not None and compacted > source.compacted
            if source and not skipped:
                at = source.revision
                found = rpc.MaintenanceStub(channel).HashKV(rpc.HashKVRequest(revision=at), _TIMEOUT, login)
                if Fingerprint.of(found, at) != source:
                    raise BackupRefused(f"the restored data differs from what the source had at revision {at}")
        except grpc.RpcError as error:
            raise BackupRefused(f"etcd {plan.minor} does not serve the restored data: {error.details()}") from None
    return VerifyResult(revision=revision, checksum=checksum, size=size, keys=keys, skipped_hash=skipped, caveat=caveat)
