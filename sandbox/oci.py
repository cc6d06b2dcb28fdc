"""Container images without a builder or a registry: layers are plain tar files, images are OCI archives."""

import hashlib
import io
import json
import platform
import tarfile
import tempfile
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path

from sandbox.cache import cached, digest

MEDIA = "application/vnd.oci.image"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


@dataclass(frozen=True)
class Image:
    names: list[str]
    layers: list[Path]  # Each file is named by its SHA-256.
    config: dict[str, object] = field(default_factory=dict)


def pack(fill: Callable[[Path], object], directory: Path) -> Path:
    """Write a layer into `directory`, holding what `fill` puts under the root that it is given."""

    def normalize(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mode = 0o1777 if entry.name == "tmp" else 0o755 if entry.mode & 0o100 else 0o644
        entry.mtime = entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return entry

    draft = directory / "layer.tar"
    with tempfile.TemporaryDirectory(dir=directory) as root, tarfile.open(draft, "w") as archive:
        fill(Path(root))
        for path in sorted(Path(root).iterdir()):
            archive.add(path, path.name, filter=normalize)
    with draft.open("rb") as file:
        return draft.rename(directory / hashlib.file_digest(file, "sha256").hexdigest())


def layer(name: str, inputs: object, fill: Callable[[Path], object]) -> Path:
    """A layer that is packed again only when its inputs change."""
    return next(cached(f"layer-{name}-{digest(inputs)}", lambda directory: pack(fill, directory)).iterdir())


def write(path: Path, images: list[Image], known: Container[str] = ()) -> None:
    """Write an archive, without the layers whose digests the reader has already."""
    with tarfile.open(path, "w") as archive:

        def add(name: str, data: bytes) -> None:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))

        def blob(kind: str, document: object) -> dict[str, object]:
            data = json.dumps(document).encode()
            add(f"blobs/sha256/{(sha := hashlib.sha256(data).hexdigest())}", data)
            return {"mediaType": f"{MEDIA}.{kind}.v1+json", "digest": f"sha256:{sha}", "size": len(data)}

        for file in {file for image in images for file in image.layers if f"sha256:{file.name}" not in known}:
            archive.add(file, f"blobs/sha256/{file.name}")
        index = []
        for image in images:
            layers = [
                {"mediaType": f"{MEDIA}.layer.v1.tar", "digest": f"sha256:{file.name}", "size": file.stat().st_size}
                for file in image.layers
            ]
            rootfs = {"type": "layers", "diff_ids": [entry["digest"] for entry in layers]}
            config = {"architecture": ARCHITECTURE, "os": "linux", "config": image.config, "rootfs": rootfs}
            manifest = blob("manifest", {"schemaVersion": 2, "config": blob("config", config), "layers": layers})
            index += [manifest | {"annotations": {"io.containerd.image.name": name}} for name in image.names]
        add("index.json", json.dumps({"schemaVersion": 2, "manifests": index}).encode())
        add("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
