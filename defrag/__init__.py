"""How full a cluster is, which member is next, and the etcd calls that free space. Nothing here calls Kubernetes."""
