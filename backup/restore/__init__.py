"""Building etcd's data from the bucket, and verifying it. This runs in Jobs and gates."""
