"""Turns a resolved point into the plan that a Job and the gates follow."""

import time

import bcrypt

from backup.catalog import Location
from backup.plan import Download, Login, Plan
from backup.reach import Resolved
from common.etcd import Access
from common.units import timestamp


def plan_for(source: Resolved | str, location: Location, id: str, minor: str, login: Login | None = None) -> Plan:
    """`source` may also be the key of a snapshot that has no manifest."""
    if isinstance(source, str):
        plan = Plan(id=id, minor=minor, snapshot=Download(key=source), backup=location.store.url(source))
    else:
        plan = Plan(
            id=id,
            minor=minor,
            snapshot=Download(key=location.key(source.backup)),
            size=source.backup.size,
            sha256=source.backup.sha256,
            segments=tuple(Download(key=segment.key) for segment in source.segments),
            revision=source.revision,
            backup=source.backup.name,
            lineage=source.backup.lineage,
            time=timestamp(source.time),
            caveat=source.caveat,
        )
    return signed(plan.model_copy(update={"login": login or Login()}), location)


def signed(plan: Plan, location: Location) -> Plan:
    """The same plan with fresh URLs and today's keys."""
    downloads = (plan.snapshot, *plan.segments)
    snapshot, *segments = (Download(key=item.key, url=location.store.presign(item.key)) for item in downloads)
    access = {"ca": location.store.settings.ca, "identities": location.keys.identities, "signed": time.time()}
    return plan.model_copy(update=access | {"snapshot": snapshot, "segments": tuple(segments)})


def login_for(access: Access) -> Login:
    if password := access.password:
        return Login(password=password, password_hash=bcrypt.hashpw(password.encode(), bcrypt.gensalt(10)).decode())
    if access.certificate:
        from cryptography import x509  # 8 MiB that most backup controllers never need

        subject = x509.load_pem_x509_certificates(access.certificate)[0].subject
        return Login(user=next((str(name.value) for name in subject.get_attributes_for_oid(x509.OID_COMMON_NAME)), ""))
    return Login()
