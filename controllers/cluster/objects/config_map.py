"""The ConfigMap: the gates' orders, and the copy of the record that is written first."""

from common.cluster import Cluster
from common.gate import Orders
from common.model import Json
from common.names import GROUP
from common.record import Record

RECORD = f"{GROUP}/record"


def config_map_name(cluster: Cluster) -> str:
    return f"{cluster.name}-cluster-state"


def encode(record: Record) -> str:
    return record.model_dump_json(by_alias=True, exclude_defaults=True)


def stored_record(holder: Json | None) -> Record | None:
    try:
        return Record.model_validate_json((holder or {})["metadata"]["annotations"][RECORD])
    except (KeyError, ValueError):
        return None


def orders(record: Record) -> Orders:
    swap = record.swap
    survey = swap is not None and swap.source == "survivor"
    return Orders(record.lineage, record.epoch, swap.epoch if swap else "", survey, record.settled)


def config_map(cluster: Cluster, record: Record) -> Json:
    metadata = cluster.child_metadata(config_map_name(cluster))
    metadata["annotations"][RECORD] = encode(record)
    data = {"orders": orders(record).encode(), "settled": str(record.settled).lower()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
