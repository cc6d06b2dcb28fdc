"""The files that commands read and write."""

import base64
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml
from pydantic import ValidationError

from cli.plugin.private import private_directory
from common.api.cluster import Cluster
from common.api.model import Json
from common.errors import PermanentError

_LARGEST = 4 * 2**20


class FileError(PermanentError):
    pass


def no_room(cause: object) -> FileError:
    return FileError(f"cannot write a temporary file: {cause}; TMPDIR chooses another place")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a draft that only its owner can read. It takes the path's place if the block ends well."""
    if path.exists():
        raise FileError(f"{path} exists already; give another name, or delete it")
    try:
        with private_directory(".kubectl-etcd-", path.parent) as directory:
            draft = directory / "draft"
            yield draft
            draft.chmod(0o600)
            draft.rename(path)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


@dataclass(frozen=True)
class ManifestFile:
    """Stands in for an EtcdCluster that is gone. It may hold the cluster's Secrets too."""

    body: Json
    secrets: dict[str, dict[str, bytes]]

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
                if len(data := file.read(_LARGEST + 1)) > _LARGEST:
                    raise FileError(f"{path} is larger than the {_LARGEST // 2**20} MiB that a manifest may have")
            documents = filter(None, yaml.safe_load_all(data))
            objects = [item for document in documents for item in document.get("items", [document])]
            clusters = [item for item in objects if item.get("kind") == "EtcdCluster"]
            if len(clusters) != 1:
                raise FileError(f"{path} must hold one EtcdCluster, and has {len(clusters)}")
            cluster = Cluster(clusters[0])
            _ = cluster.name, cluster.spec, cluster.status
            secrets = {item["metadata"]["name"]: _data(item) for item in objects if item.get("kind") == "Secret"}
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None
        except ValidationError as error:
            first = error.errors()[0]
            raise FileError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except yaml.YAMLError as error:  # its text would quote the line, which may be a secret
            line = f" in line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
            raise FileError(f"{path} is not valid YAML{line}") from None
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise FileError(f"{path} does not hold Kubernetes objects with a kind, a name and valid data") from None
        return cls(cluster.raw, secrets)

    def cluster(self, namespace: str) -> Cluster:
        """Of a saved status, only the record is still true."""
        status = {"record": self.body.get("status", {}).get("record", {})}
        return Cluster(self.body | {"metadata": self.body["metadata"] | {"namespace": namespace}, "status": status})


def _data(secret: Json) -> dict[str, bytes]:
    data = {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}
    return data | {key: str(value).encode() for key, value in (secret.get("stringData") or {}).items()}
