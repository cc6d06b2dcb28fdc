"""Turns a spec into a location in its stores. This is where a tenant is confined to its own Secrets and prefix."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from backup.catalog.location import Location
from backup.catalog.points import ObjectURL
from backup.errors import BackupRefused
from backup.format.envelope import Keys
from backup.store import ambient
from backup.store.address import address
from backup.store.azure.address import azure_address, credentials
from backup.store.ledger import Ledger, title
from backup.store.paths import may_escape, root_key
from backup.store.port import Stores
from backup.store.protection import protection, shortest
from backup.store.settings import Settings
from backup.store.trust import certificates
from backup.store.union import Part, Union
from common.api.cluster import Cluster
from common.api.spec import S3, Azure, Backup, store_field
from common.errors import OperatorError, SpecError

ReadSecret = Callable[[str, str, str], Awaitable[dict[str, bytes]]]
"""Takes a namespace, a name, and the field of the spec that names it."""

_BACKUP, _BOOTSTRAP = "spec.backup", "spec.bootstrap.restore"


class _Access(NamedTuple):
    settings: Settings
    reach: str = ""


@dataclass(frozen=True)
class Locator:
    cluster: Cluster
    read_secret: ReadSecret
    stores: Stores
    ambient: str | None = ""
    """The value of --ambient-s3. It is None in the plugin, where the user's own cloud identity may read any folder."""
    ambient_azure: str = ""
    ledger: Ledger = field(default_factory=Ledger)
    tenant: str = ""
    """Whose share of the threads its stores use, if not the namespace's."""

    async def own(self, named: ObjectURL | None = None) -> Location:
        """Where the cluster's backups go: with copies, the union of all stores.

        With `named`, the settings of the store that has this bucket, or else of the first, reach that one object.
        """
        if named:
            return await self._in_store(self._holder(named), named)
        source = None
        if self.cluster.spec.bootstrap_restore and not self.cluster.bootstraps_from_own_folder:
            with suppress(OperatorError):  # only a point from before a move needs it, and then the error says so
                source = await self.bootstrap()
        return replace(await self._united(), source=source)

    async def bootstrap(self, named: ObjectURL | None = None) -> Location:
        spec = self.cluster.spec
        if not (source := spec.bootstrap_restore):
            raise SpecError(_BOOTSTRAP, "is not set")
        if not (store := spec.bootstrap_store):
            raise SpecError(f"{_BOOTSTRAP}.s3", f"is needed when there is no {_BACKUP}")
        keys = await self._keys(spec.bootstrap_encryption_secret, _BOOTSTRAP if source.encryption_secret else _BACKUP)
        folder = _checked(self.cluster.bootstrap_folder, _BOOTSTRAP)
        field = store_field("", store).replace(_BACKUP, _BOOTSTRAP if source.s3 or source.azure else _BACKUP)
        location = await self._open(store, field, folder, named, keys)
        if named or not self.cluster.bootstraps_from_own_folder:
            return replace(location, folder="" if named else location.url)
        own = await self._united()
        keys = Keys(tuple(dict.fromkeys(keys.identities + own.keys.identities)))
        return replace(own if self._backup.copies else location, keys=keys)

    @property
    def _backup(self) -> Backup:
        if not self.cluster.spec.backup:
            raise SpecError(_BACKUP, "is not set, so there is no bucket")
        return self.cluster.spec.backup

    def _holder(self, named: ObjectURL) -> str:
        for name, store in self._backup.stores.items():
            if named.bucket == (store.bucket if isinstance(store, S3) else store.container).strip():
                return name
        return ""

    async def _united(self) -> Location:
        first = await self._in_store("")
        if not self._backup.copies:
            return first
        apart = {"": first}
        unopened = {}
        for copy in self._backup.copies:
            try:
                apart[copy.name] = await self._in_store(copy.name)
            except SpecError as error:  # a mistake in one copy must not stop the backups
                unopened[copy.name] = str(error)
        own = first.store.settings
        lock = shortest(location.store.settings.protection.lock for location in apart.values())
        union = Union(
            first.store,
            tuple(Part(name, location.store) for name, location in apart.items()),
            replace(own, protection=replace(own.protection, lock=lock)),
            self.ledger,
            tuple(unopened.items()),
        )
        return replace(first, store=union, apart=apart)

    async def _in_store(self, name: str, named: ObjectURL | None = None) -> Location:
        stores = self._backup.stores
        field = store_field(name, stores[name])
        twin = next(other for other, store in stores.items() if store.place == stores[name].place)
        if twin != name:
            raise SpecError(field, f"it names the same place as {title(twin)}")
        keys = await self._keys(self._backup.encryption_secret, _BACKUP)
        return await self._open(stores[name], field, _checked(self.cluster.folder, f"{_BACKUP}.folder"), named, keys)

    async def _open(self, store: S3 | Azure, field: str, folder: str, named: ObjectURL | None, keys: Keys) -> Location:
        bucket, prefix = self._bucket_and_prefix(store, field)
        root = root_key(prefix, folder, "")
        wanted = named or ObjectURL(bucket, root)
        if {".", ".."} & set(wanted.key.split("/")):
            raise SpecError(field, f"the path {wanted.key!r} must not have . or .. in it")
        if isinstance(store, S3):
            settings, reach = await self._s3(store, field, wanted)
        else:
            settings, reach = await self._azure(store, field, wanted)
        ca = await self._ca(store.ca_secret, f"{field}.caSecret")
        settings = replace(settings, ca=ca, tenant=self.tenant or self.cluster.namespace)
        # Of a file that a user has put elsewhere, the newest version counts.
        locked = bool(settings.protection.lock) and wanted.bucket == bucket and wanted.key.startswith(root)
        return Location(self.stores(settings, wanted.key, locked), root, keys, reach=reach)

    def _bucket_and_prefix(self, store: S3 | Azure, field: str) -> tuple[str, str]:
        if isinstance(store, Azure):
            container = azure_address(store, field)
            return container.container, container.prefix
        bucket = address(store, field, self.cluster.status.backup.last_key)
        return bucket.bucket, bucket.prefix

    async def _s3(self, s3: S3, field: str, wanted: ObjectURL) -> _Access:
        parsed = replace(address(s3, field, self.cluster.status.backup.last_key), bucket=wanted.bucket)
        keys, reach = None, ""
        if s3.credentials_secret:
            names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
            data = await self._secret(s3.credentials_secret, f"{field}.credentialsSecret", *names)
            keys = (data[names[0]], data[names[1]], data.get("AWS_SESSION_TOKEN", ""))
        elif self.ambient is not None:
            parsed = replace(parsed, endpoint=s3.endpoint)  # it is the operator's own or empty, so it stays as written
            reach = ambient.confine_s3(s3, parsed, wanted.key, field, self.ambient, self.cluster.namespace)
        else:
            ambient.check_users_s3(parsed, field)
        backup = self.cluster.spec.backup
        settings = Settings(wanted.bucket, parsed.endpoint, parsed.region, s3.force_path_style, keys)
        return _Access(replace(settings, protection=protection(s3, field, bool(backup and backup.continuous))), reach)

    async def _azure(self, azure: Azure, field: str, wanted: ObjectURL) -> _Access:
        parsed = azure_address(azure | Azure(account=azure.account, container=wanted.bucket), field)
        keys, reach = None, ""
        if azure.credentials_secret:
            data = await self._secret(azure.credentials_secret, f"{field}.credentialsSecret")
            keys = credentials(data, parsed.account, f"{field}.credentialsSecret")
        elif self.ambient is not None:
            reach = ambient.confine_azure(azure, parsed, wanted.key, field, self.ambient_azure, self.cluster.namespace)
        else:
            ambient.check_users_azure(parsed, field)
        return _Access(Settings(parsed.container, parsed.endpoint, credentials=keys, account=parsed.account), reach)

    async def _ca(self, secret: str, field: str) -> str:
        if not secret:
            return ""
        try:
            return certificates((await self._secret(secret, field, "ca.crt"))["ca.crt"])
        except BackupRefused as error:
            raise SpecError(field, str(error)) from None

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
