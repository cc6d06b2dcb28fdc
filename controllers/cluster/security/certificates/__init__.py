"""Reads certificates as etcd and the operator's gRPC client will. Nothing here knows Kubernetes."""
