"""Talking to Kubernetes: the client, Leases, Secrets, Pods and status."""
