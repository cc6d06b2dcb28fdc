"""The ConfigMap: the gates' configuration, and the copy of the record that is written first."""

import json
from functools import lru_cache

from pydantic import ValidationError

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import GROUP
from common.api.record import Record
from common.gate import GateConfig

RECORD = f"{GROUP}/record"


def config_map_name(cluster: Cluster) -> str:
    return f"{cluster.name}-cluster-state"


def encode(record: Record) -> str:
    return json.dumps(record.dump(), separators=(",", ":"))


def stored_record(holder: Json | None) -> Record | None:
    """None if it has no copy, or one that `record_fault` names."""
    copy = _read(holder)
    return copy if isinstance(copy, Record) else None


def record_fault(holder: Json | None) -> str:
    copy = _read(holder)
    return copy if isinstance(copy, str) else ""


def _read(holder: Json | None) -> Record | str | None:
    if not holder or RECORD not in (annotations := holder["metadata"].get("annotations", {})):
        return None
    return _parse(annotations[RECORD])


@lru_cache(maxsize=4)  # a pass reads the same text from the ConfigMap and from each PVC, several times
def _parse(text: str) -> Record | str:
    try:
        return Record.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))[:100] or 'it'}: {first['msg']}"


def gate_config(record: Record) -> GateConfig:
    return GateConfig(
        lineage=record.lineage,
        epoch=record.epoch,
        next_epoch=record.next_epoch,
        survey=record.swap is not None and record.swap.source == "survivor",
        settled=record.settled,
        adopting=",".join(record.adopting),
        joining=record.join is not None,
        copied=bool(record.copied_from or record.standby),
    )


def config_map(cluster: Cluster, record: Record) -> Json:
    metadata = cluster.child_metadata(config_map_name(cluster))
    metadata["annotations"][RECORD] = encode(record)
    data = {"orders": gate_config(record).encode(), "settled": str(record.settled).lower()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
