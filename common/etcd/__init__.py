"""Talking to etcd: the client, its errors, and probing members. Nothing here knows Kubernetes."""
