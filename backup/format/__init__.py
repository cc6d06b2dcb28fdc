"""The bytes and names of what is stored: manifests, segments, encryption and etcd's database file."""
