"""The EtcdCluster resource: its spec, status and record, and the CRD that is generated from them."""
