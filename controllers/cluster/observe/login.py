"""Asks etcd about its authentication, and lists the write that the operator's own Secret with the login needs.

That Secret has every password that root may have, so no order of edits and restarts shuts the operator out.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from backup.errors import BackupRefused
from backup.restore.login import Login as FirstLogin
from common.api.cluster import is_made_for
from common.api.model import Json
from common.api.record import Record
from common.digest import digest
from common.etcd.errors import EtcdError
from common.etcd.target import Probe
from common.gate import LOGIN_FILE
from common.kube.client import data_of, secret_with
from common.kube.credentials import MOST_PASSWORDS, PASSWORDS, Credentials, passwords_in
from controllers.cluster.observe.writes import Writes
from controllers.cluster.plan.state import Blocker, Login, ObservedState
from controllers.cluster.security.login.calls import try_passwords
from controllers.runtime.context import Context
from controllers.runtime.logins import todays_login


@dataclass
class _Tried:
    """A login costs etcd a tenth of a second, so its outcome is kept until something changes."""

    inputs: object = field(default=None, repr=False)
    login: Login | None = None
    off_for: object = None
    """The data and the spec with which authentication was found off, although nothing asks for it."""


@dataclass
class _Secret:
    may_exist: bool = True


async def ask_login(ctx: Context, record: Record, probes: list[Probe]) -> Login | None:
    security = ctx.cluster.spec.security
    tried = ctx.state(_Tried)
    # The question goes through the Raft log, so a cluster that has no use for authentication is spared it.
    matters = record.auth or record.auth_is_on or security.enable_auth or security.root_password_secret
    version = (record.epoch, ctx.cluster.generation)
    if ctx.cluster.spec.external or (tried.off_for == version and not matters):
        return None
    for client in (probe.client for probe in probes if probe.healthy and probe.client):
        with suppress(EtcdError):
            status = await client.auth_status()
            if not status.enabled:
                tried.off_for = version
                return Login(False)
            inputs = (record.epoch, status.authRevision, client.endpoint.access.passwords)
            if inputs != tried.inputs:
                tried.login = await try_passwords(client)
                tried.inputs = inputs
            return tried.login
    return None


async def with_login_secret(
    ctx: Context, observed: ObservedState, credentials: Credentials | None, writes: Writes
) -> ObservedState:
    """`credentials` is None while they cannot be read, and then nothing is forgotten."""
    cluster = ctx.cluster
    record = observed.record
    secret = ctx.state(_Secret)
    if record.unmanaged or not record.serial or not (record.auth or secret.may_exist):
        return observed
    name = cluster.login_name
    found = await ctx.read(f"Secret {name}", partial(ctx.kube.get, "Secret", cluster.namespace, name))
    is_foreign = bool(found and not is_made_for(found["metadata"], cluster.owner_reference))
    secret.may_exist = bool(found and not is_foreign)
    behind = replace(observed, remembers_password=False, first_login=None if record.auth else "")
    if is_foreign and record.auth:
        why = f"Secret {name} exists and was not made by this operator. Delete it."
        writes.blockers.append(Blocker("ForeignObject", why))
    if is_foreign or not credentials:
        return behind
    passwords = _passwords(observed, credentials, passwords_in(found))
    data = {PASSWORDS: "\n".join(passwords).encode()} if passwords else {}
    first = await _first_login(ctx, record, found)
    if first:
        data[LOGIN_FILE] = first.dump()
    _want(ctx, writes, found, data)
    if data_of(found or {}) != data:
        return behind
    return replace(observed, first_login=first.id if first else "")


def _passwords(observed: ObservedState, credentials: Credentials, remembered: tuple[str, ...]) -> list[str]:
    record = observed.record
    passwords = list(dict.fromkeys(filter(None, (credentials.password, *remembered)))) if record.auth else []
    # The data of a restore may have been built with any of them, and a member that is away may still have one.
    is_settled = not record.has_open_restore and all(voter.healthy for voter in observed.voters)
    if is_settled and observed.login == Login(True, "newest"):
        return passwords[:1]
    if is_settled and observed.login == Login(True, "unknown"):  # the certificate has logged in
        return passwords[:1] if credentials.password else []
    return passwords if len(passwords) <= MOST_PASSWORDS else [*passwords[: MOST_PASSWORDS - 1], passwords[-1]]


async def _first_login(ctx: Context, record: Record, found: Json | None) -> FirstLogin | None:
    """For data that comes from no backup. Its ID stays as long as it does, and is public, so no hash of a password."""
    restore = record.restore
    needs_no_plan = not record.epoch or (restore and restore.is_open and restore.from_survivor)
    if not (record.auth and needs_no_plan):
        return None
    login = await todays_login(ctx, record, digest([ctx.cluster.uid, found and found["metadata"]["resourceVersion"]]))
    with suppress(BackupRefused):
        stored = FirstLogin.parse(data_of(found or {}).get(LOGIN_FILE, b""), "the login")
        if stored == login.model_copy(update={"id": stored.id}):
            return stored
    return login if login.enables else None


def _want(ctx: Context, writes: Writes, found: Json | None, data: dict[str, bytes]) -> None:
    async def write() -> Json | None:
        ctx.forget("credentials")
        return await ctx.kube.apply(body, ctx.owner.manager)

    body = secret_with(ctx.cluster.lasting_metadata(ctx.cluster.login_name), data)
    if data:
        writes.want(body, found, write, "write")
    elif found:
        writes.want({}, found, partial(ctx.kube.delete, found), "delete")
