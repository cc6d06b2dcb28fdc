"""The loop that keeps etcd's users and roles as spec.security.users lists them."""
