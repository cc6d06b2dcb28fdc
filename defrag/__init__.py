"""How full a cluster is, and the etcd calls that free space. Nothing here knows Kubernetes."""
