"""Writes type stubs for aetcd's protobuf messages, which ship without any: python -m sandbox.stubs DIRECTORY."""

import sys
from pathlib import Path

from aetcd.rpc import auth_pb2, kv_pb2, rpc_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from sandbox.shell import call

_INIT = """from typing import Any

from .kv_pb2 import *
from .rpc_pb2 import *

AuthStub: Any
KVStub: Any
LeaseStub: Any
MaintenanceStub: Any
"""


def write(directory: Path) -> None:
    package, files = directory / "aetcd/rpc", FileDescriptorSet()
    package.mkdir(parents=True, exist_ok=True)
    for module in (auth_pb2, kv_pb2, rpc_pb2):
        module.DESCRIPTOR.CopyToProto(file := files.file.add())
        file.name = f"aetcd/rpc/{file.name}"
        file.dependency[:] = [f"aetcd/rpc/{name}" for name in file.dependency]
    (descriptors := directory / "descriptors").write_bytes(files.SerializeToString())
    options = (f"--descriptor_set_in={descriptors}", f"--pyi_out={directory}")
    call(sys.executable, "-m", "grpc_tools.protoc", *options, *(file.name for file in files.file))
    (package / "__init__.pyi").write_text(_INIT)
    (package.parent / "__init__.pyi").touch()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
