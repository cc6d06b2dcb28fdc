"""Members that someone else runs or has run: external ones, those of the aenix operator, and an etcd to join."""
