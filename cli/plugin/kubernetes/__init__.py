"""What a Kubernetes API server keeps in etcd."""
