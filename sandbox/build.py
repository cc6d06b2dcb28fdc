"""Builds deploy/Dockerfile itself: with Docker or Podman, or else with buildah on stand-ins for the base images."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path

from sandbox import images, oci, tools
from sandbox.cache import CHECKOUT, cached, digest
from sandbox.shell import SandboxError, call, say

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
ARCHIVE = CHECKOUT / "dist/image.tar"
_RECIPE = ["--file", CHECKOUT / "deploy/Dockerfile", CHECKOUT]


def main(name: str = "") -> None:
    name = name or f"etcd-operator:{PROJECT['project']['version']}"
    if engine := _engine():
        _watch(engine, "build", "--tag", name, *_RECIPE)
        say(f"built {name} with {engine}")
    else:
        ARCHIVE.parent.mkdir(exist_ok=True)
        _on_stand_ins(name, ARCHIVE)
        say(f"wrote {name} to {ARCHIVE}")


def operator(directory: Path) -> oci.Image:
    """The built image, for the sandbox. Its layers are written to `directory`."""
    name = "localhost/etcd-operator:built"
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "image.tar")
        if engine := _engine():
            _watch(engine, "build", "--tag", name, *_RECIPE)
            call(engine, "save", "--output", archive, name)
        else:
            _on_stand_ins(name, archive)
        layers, config = read(archive, directory)
    # A node loads only the names that it lacks, so other contents need another name.
    return oci.Image([f"{name}-{digest([file.name for file in layers], config)}"], layers, config)


def read(archive: Path, directory: Path) -> tuple[list[Path], dict[str, object]]:
    """The layers and the settings of the image in an archive like that of `docker save`."""
    with tarfile.open(archive) as tar:
        (manifest,) = json.loads(_content(tar, "manifest.json"))
        layers = []
        for name in manifest["Layers"]:
            data = _content(tar, name)
            if data.startswith(b"\x1f\x8b"):  # Docker's containerd store keeps layers compressed.
                data = gzip.decompress(data)
            layers.append(directory / hashlib.sha256(data).hexdigest())
            layers[-1].write_bytes(data)
        return layers, json.loads(_content(tar, manifest["Config"]))["config"]


def _content(tar: tarfile.TarFile, name: str) -> bytes:
    file = tar.extractfile(next(entry for entry in tar if Path(entry.name) == Path(name)))
    assert file
    return file.read()


def _engine() -> str | None:
    """Docker's client is often installed without an engine behind it."""
    for name in filter(shutil.which, ("docker", "podman")):
        if subprocess.run([name, "info"], capture_output=True).returncode == 0:
            return name
    return None


def _on_stand_ins(name: str, archive: Path) -> None:
    if os.geteuid() or not shutil.which("apt-get"):
        raise SandboxError("neither Docker nor Podman answers; without them the build needs root on Debian or Ubuntu")
    say("neither Docker nor Podman answers, so buildah builds the image")
    programs, python = tools.debian(["buildah", "runc"]), images.python()
    policy = f"--signature-policy={programs.parent}/root/etc/containers/policy.json"
    with tempfile.TemporaryDirectory() as scratch:
        buildah = _buildah(programs, Path(scratch))
        for image in (python, *map(images.etcd, tools.ETCD_VERSIONS.values())):
            oci.write(base := Path(scratch, "base.tar"), [replace(image, names=image.names[:1])])
            loaded = call(*buildah, "pull", "--quiet", policy, f"oci-archive:{base}").strip()
            call(*buildah, "tag", loaded, *image.names)
        # The stand-in knows nothing of this machine's package index or its certificates, so pip gets files.
        (settings := Path(scratch, "pip.conf")).write_text("[global]\nno-index = true\nfind-links = /run/wheels\n")
        mounts = [f"--volume={settings}:/etc/pip.conf:ro", f"--volume={_wheels()}:/run/wheels:ro"]
        # With chroot in place of runc, buildah starts itself again without the path to its unpacked libraries.
        runtime = [f"--runtime={programs}/runc", f"--runtime-flag=root={scratch}/runc", "--network=none"]
        bases = ["--pull-never", f"--build-arg=PYTHON_IMAGE={python.names[0]}"]
        _watch(*buildah, "build", policy, *runtime, *bases, *mounts, "--tag", name, *_RECIPE)
        archive.unlink(missing_ok=True)
        call(*buildah, "push", policy, name, f"docker-archive:{archive}:{name}")
    say("STAND-INS replaced the official Python and etcd images. Test with this image, but do not publish it.")


def _buildah(programs: Path, scratch: Path) -> list[object]:
    """The command, set up to write only into `scratch`. For root, it would keep its caches under /var."""
    (settings := scratch / "containers.conf").write_text(f'[network]\nnetwork_config_dir = "{scratch}"\n')
    places = [f"{name}={scratch}" for name in ("TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR")]
    environment = [*places, f"CONTAINERS_CONF={settings}", "_CONTAINERS_ROOTLESS_UID=1"]
    storage = [f"--root={scratch}/root", f"--runroot={scratch}/run", "--storage-driver=vfs"]
    return ["env", *environment, programs / "buildah", *storage]


def _wheels() -> Path:
    pinned, builders = CHECKOUT / "requirements.txt", PROJECT["build-system"]["requires"]
    download = [images.interpreter(), "-m", "pip", "download", "--requirement", pinned, *builders, "--dest"]
    return cached(f"wheels-{digest(images.PYTHON, pinned.read_text(), builders)}", lambda to: call(*download, to))


def _watch(*command: object) -> None:
    """A build takes minutes, so its output is shown as it comes."""
    if subprocess.run([str(word) for word in command]).returncode:
        raise SandboxError("the build failed; its output is above")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except SandboxError as error:
        say(str(error))
        sys.exit(1)
