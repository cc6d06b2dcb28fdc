"""Getting data out of etcd and into the bucket: snapshots and the change log."""
