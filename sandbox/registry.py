"""Stands in for an image registry: it keeps every image, and loads it into each node, also one that starts later."""

import pickle
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from sandbox import node, oci
from sandbox.cache import digest
from sandbox.layout import CONTROL_PLANE, STATE, WORKERS, Node

DIRECTORY = STATE / "images"
NODES = (CONTROL_PLANE, *WORKERS.values())


def push(images: list[oci.Image], nodes: Iterable[Node] = NODES) -> None:
    """Returns when those of `nodes` that run have the images. A node that is starting may take minutes."""
    DIRECTORY.mkdir(exist_ok=True)
    for image in images:
        draft = DIRECTORY / f"{digest(image.names)}.draft"
        draft.write_bytes(pickle.dumps(image))
        draft.rename(draft.with_suffix(".image"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(pull, filter(node.pid_of, nodes)))


def alias(name: str, other: str, nodes: Iterable[Node]) -> None:
    push([replace(image, names=[other]) for image in _images() if name in image.names], nodes)


def pull(target: Node) -> None:
    run = partial(ctr, target)
    node.wait("containerd", lambda: run("version"))
    loaded = run("images", "list", "--quiet").split()
    if missing := [image for image in _images() if image.names[0] not in loaded]:
        with tempfile.NamedTemporaryFile(dir=STATE) as archive:
            oci.write(Path(archive.name), missing, known=run("content", "list", "--quiet").split())
            run("images", "import", archive.name)


def _images() -> list[oci.Image]:
    return [pickle.loads(file.read_bytes()) for file in DIRECTORY.glob("*.image")]


def ctr(target: Node, *words: object) -> str:
    return node.run("ctr", f"--address={target.containerd}", "--namespace=k8s.io", *words)
