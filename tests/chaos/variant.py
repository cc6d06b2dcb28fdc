"""What kind of cluster a seed gets."""

from dataclasses import dataclass
from random import Random


@dataclass(frozen=True)
class Variant:
    security: str = "plain"
    persistent: bool = True
    versions: tuple = ("v3.6.18", "v3.7.5")
    """It starts on the first, and changes between the two."""
    webhook: bool = False

    @classmethod
    def of(cls, seed):
        random = Random(f"variant {seed}")
        return cls(
            security=random.choice(["plain", "issued TLS", "issued TLS and auth", "own TLS", "own TLS and auth"]),
            persistent=random.random() > 0.25,
            versions=random.choice([cls.versions, ("v3.5.37", "v3.6.18")]),
            webhook=random.random() < 0.25,
        )

    def __str__(self):
        storage = "volumes" if self.persistent else "emptyDir"
        return ", ".join([self.versions[0], self.security, storage, *["a webhook"] * self.webhook])
