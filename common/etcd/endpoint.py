"""Where an etcd member is, and how to log in to it."""

from dataclasses import dataclass, field

Metadata = tuple[tuple[str, str], ...]
"""What goes with a call: the token of a login, or nothing."""


@dataclass(frozen=True)
class Access:
    """The operator's credentials for a cluster. Without a CA the connection does not use TLS."""

    ca: bytes | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    password: str = field(default="", repr=False)
    former_passwords: tuple[str, ...] = field(default=(), repr=False)
    """Root may still have one of these."""

    @property
    def passwords(self) -> tuple[str, ...]:
        return (self.password, *self.former_passwords) if self.password else ()

    @property
    def without_tls(self) -> "Access":
        return Access(password=self.password, former_passwords=self.former_passwords)

    @property
    def without_passwords(self) -> "Access":
        return Access(self.ca, self.certificate, self.key)

    @property
    def common_name(self) -> str:
        """The user that the certificate logs in as."""
        if not self.certificate:
            return ""
        from cryptography import x509  # a gate starts faster without it

        subject = x509.load_pem_x509_certificates(self.certificate)[0].subject
        return next((str(name.value) for name in subject.get_attributes_for_oid(x509.OID_COMMON_NAME)), "")


@dataclass(frozen=True)
class Endpoint:
    address: str
    """The host and port to connect to."""
    name: str = ""
    """The name that the certificate must have, if not that host."""
    access: Access = Access()

    @property
    def host(self) -> str:
        """What the certificate is checked against."""
        return self.name or self.address.rpartition(":")[0]

    @property
    def port(self) -> str:
        return self.address.rpartition(":")[2]
