"""etcd's keys are bytes. This is how people write them, and how a prefix becomes a range."""

import re

EVERYTHING = b"\0"
"""As a range's start this is the first key, and as its end there is none."""


def escape(key: bytes) -> str:
    """One word that cannot steer a terminal, and that `unescape` turns back into the key."""
    text = key.decode(errors="surrogateescape").replace("\\", "\\\\")
    if text.isprintable() and " " not in text:
        return text
    return "".join(c if c.isprintable() and c != " " else as_hex(c) for c in text)


def unescape(text: str) -> bytes:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 16)]) if found[1] else b"\\"

    return re.sub(rb"\\x([0-9a-fA-F]{2})|\\\\", byte, text.encode(errors="surrogateescape"))


def as_hex(character: str) -> str:
    """These surrogates stand for bytes that are not UTF-8. JSON can hold the others."""
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors=errors))


def shared_prefix(one: bytes, other: bytes) -> bytes:
    return one[: next((index for index, byte in enumerate(one) if other[index : index + 1] != bytes([byte])), None)]


def prefix_end(prefix: bytes) -> bytes:
    """The first key after all that have this prefix."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else EVERYTHING
