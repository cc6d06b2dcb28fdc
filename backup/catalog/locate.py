"""Turns a spec into a location in a bucket. This is where a tenant is confined to its own Secrets and prefix."""

import re
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from backup.catalog.location import Location
from backup.catalog.points import ObjectURL
from backup.errors import BackupRefused
from backup.format.envelope import Keys
from backup.store.address import AWS_REGION, address
from backup.store.paths import is_within, may_escape, root_key
from backup.store.port import Stores
from backup.store.protection import protection
from backup.store.settings import Settings, ambient_endpoint
from backup.store.trust import certificates
from common.api.cluster import Cluster
from common.api.spec import S3, Backup
from common.errors import OperatorError, SpecError

ReadSecret = Callable[[str, str, str], Awaitable[dict[str, bytes]]]
"""Takes a namespace, a name, and the field of the spec that names it."""

_BACKUP, _BOOTSTRAP = "spec.backup", "spec.bootstrap.restore"


@dataclass(frozen=True)
class Locator:
    cluster: Cluster
    read_secret: ReadSecret
    stores: Stores
    ambient: str | None = ""
    """The value of --ambient-s3. It is None in the plugin, where the user's own cloud identity may read any folder."""

    async def own(self, named: ObjectURL | None = None) -> Location:
        """Where the cluster's backups go. With `named`, the same settings reach that one object instead."""
        location, source = await self._own(named), None
        if self.cluster.spec.bootstrap_restore and not named and not self.cluster.bootstraps_from_own_folder:
            with suppress(OperatorError):  # only a point from before a move needs it, and then the error says so
                source = await self.bootstrap()
        return replace(location, source=source)

    async def separately(self) -> dict[str, Location]:
        """The cluster's own folder in each store by itself: the first under an empty name, and then the copies."""
        return {name: await self._in_store(name, None) for name in self._backup.stores}

    @property
    def _backup(self) -> Backup:
        if not self.cluster.spec.backup:
            raise SpecError(_BACKUP, "is not set, so there is no bucket")
        return self.cluster.spec.backup

    async def _own(self, named: ObjectURL | None) -> Location:
        return await self._in_store("", named)

    async def _in_store(self, name: str, named: ObjectURL | None) -> Location:
        keys = await self._keys(self._backup.encryption_secret, _BACKUP)
        folder = _checked(self.cluster.folder, f"{_BACKUP}.folder")
        section = f"{_BACKUP}.copies[{name}]" if name else _BACKUP
        return await self._open(self._backup.stores[name], section, folder, named, keys)

    async def bootstrap(self, named: ObjectURL | None = None) -> Location:
        spec = self.cluster.spec
        if not (source := spec.bootstrap_restore):
            raise SpecError(_BOOTSTRAP, "is not set")
        if not (s3 := spec.bootstrap_s3):
            raise SpecError(f"{_BOOTSTRAP}.s3", f"is needed when there is no {_BACKUP}")
        keys = await self._keys(spec.bootstrap_encryption_secret, _BOOTSTRAP if source.encryption_secret else _BACKUP)
        folder = _checked(self.cluster.bootstrap_folder, _BOOTSTRAP)
        location = await self._open(s3, _BOOTSTRAP if source.s3 else _BACKUP, folder, named, keys)
        if named or not self.cluster.bootstraps_from_own_folder:
            return replace(location, folder="" if named else location.url)
        own = await self._own(None)
        return replace(location, keys=Keys(tuple(dict.fromkeys(keys.identities + own.keys.identities))))

    async def _open(self, s3: S3, section: str, folder: str, named: ObjectURL | None, keys: Keys) -> Location:
        parsed = address(s3, f"{section}.s3", self.cluster.status.backup.last_key)
        root = root_key(parsed.prefix, folder, "")
        bucket, path = named or (parsed.bucket, root)
        if {".", ".."} & set(path.split("/")):
            raise SpecError(f"{section}.s3", f"the path {path!r} must not have . or .. in it")
        credentials, ca, reach = None, "", ""
        if s3.credentials_secret:
            names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
            data = await self._secret(s3.credentials_secret, f"{section}.s3.credentialsSecret", *names)
            credentials = (data[names[0]], data[names[1]], data.get("AWS_SESSION_TOKEN", ""))
        elif self.ambient is not None:
            parsed = replace(parsed, endpoint=s3.endpoint)  # it is the operator's own or empty, so it stays as written
            _confine(s3, parsed.region, f"{section}.s3", ObjectURL(bucket, path), self.ambient, self.cluster.namespace)
            reach = root_key(self.ambient.removeprefix("s3://"), self.cluster.namespace, "").partition("/")[2]
        else:
            _check_own_endpoint(parsed.endpoint, parsed.region, f"{section}.s3")
        if s3.ca_secret:
            bundle = (await self._secret(s3.ca_secret, f"{section}.s3.caSecret", "ca.crt"))["ca.crt"]
            try:
                ca = certificates(bundle)
            except BackupRefused as error:
                raise SpecError(f"{section}.s3.caSecret", str(error)) from None
        settings = Settings(
            bucket, parsed.endpoint, parsed.region, s3.force_path_style, credentials, ca, tenant=self.cluster.namespace
        )
        backup = self.cluster.spec.backup
        settings = replace(settings, protection=protection(s3, f"{section}.s3", bool(backup and backup.continuous)))
        # Of a file that a user has put elsewhere, the newest version counts.
        locked = bool(s3.object_lock) and bucket == parsed.bucket and path.startswith(root)
        return Location(self.stores(settings, path, locked), root, keys, reach=reach)

    async def _keys(self, secret: str, section: str) -> Keys:
        if not secret:
            return Keys()
        data = await self._secret(secret, f"{section}.encryptionSecret", "identities")
        try:
            return Keys.parse(data["identities"])
        except BackupRefused as error:
            raise SpecError(f"{section}.encryptionSecret", f"Secret {secret!r}, key identities: {error}") from None

    async def _secret(self, name: str, field: str, *needed: str) -> dict[str, str]:
        raw = await self.read_secret(self.cluster.namespace, name, field)
        data = {key: value.decode("utf-8-sig", "replace").strip() for key, value in raw.items()}
        if missing := [key for key in needed if not data.get(key)]:
            raise SpecError(field, f"Secret {name!r} has no {missing[0]}; the entry must have exactly that name")
        return data


def _checked(folder: str, field: str) -> str:
    if may_escape(folder) or re.search(r"[:\\\x00-\x1f]", folder):
        raise SpecError(field, f"{folder!r} is not a path under the store's prefix; write it like team/main")
    return folder


def _confine(s3: S3, region: str, field: str, wanted: ObjectURL, ambient: str, namespace: str) -> None:
    if not ambient:
        raise SpecError(f"{field}.credentialsSecret", "is needed, because the operator runs without --ambient-s3")
    allowed = "s3://" + root_key(ambient.removeprefix("s3://"), namespace, "")
    url = f"s3://{wanted.bucket}/{wanted.key}"
    if "/" in wanted.bucket or url == allowed or not is_within(url, allowed):
        raise SpecError(field, f"without a credentialsSecret only what is under {allowed} can be used, and not {url}")
    # A request signed by the operator must go to no server of the tenant's choosing.
    own = ambient_endpoint()
    if s3.ca_secret or s3.endpoint.strip().rstrip("/") not in ("", own.rstrip("/")):
        raise SpecError(
            field, "without a credentialsSecret, endpoint and caSecret are the operator's and must be unset"
        )
    # At AWS the region is part of the host's name, and `s3` there would make it the host of another bucket.
    if region and not own and not re.fullmatch(AWS_REGION, region):
        raise SpecError(f"{field}.region", "without a credentialsSecret it must be an AWS region such as eu-west-1")


def _check_own_endpoint(endpoint: str, region: str, field: str) -> None:
    """Whoever wrote the spec must not get the signature or the session token of whoever runs the plugin."""
    own = ambient_endpoint().rstrip("/")
    if endpoint not in ("", own) and not re.fullmatch(rf"https://s3\.({AWS_REGION}\.)?amazonaws\.com", endpoint):
        advice = f"If you trust it, run the command again with AWS_ENDPOINT_URL_S3={shlex.quote(endpoint)}"
        raise SpecError(field, f"without a credentialsSecret your own AWS identity would go to {endpoint}. {advice}")
    if region and not (endpoint or own) and not re.fullmatch(AWS_REGION, region):
        raise SpecError(f"{field}.region", "without a credentialsSecret it must be an AWS region such as eu-west-1")
