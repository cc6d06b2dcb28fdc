# Runs in the virtual machine, whose kernel has only cgroup v2.
trap 'tail -n 15 /var/cache/etcd-operator-sandbox/log/*.log' EXIT
test -e /sys/fs/cgroup/cgroup.controllers
groups=$(find /sys/fs/cgroup -type d)
mounts=$(cat /proc/mounts)

make up
sandbox/run kubectl wait node/node --for=condition=Ready
sandbox/run kubectl apply -f - <<END
{"apiVersion": "etcd.aenix.io/v1alpha1", "kind": "EtcdCluster", "metadata": {"name": "main"}, "spec": {"replicas": 1}}
END
sandbox/run kubectl wait etcdcluster/main --for=condition=Ready --timeout=15m
etcdctl="sandbox/run etcdctl --endpoints=main-0.main-headless.default.svc:2379 --dial-timeout=1m --command-timeout=1m"
$etcdctl put kernel "$(uname -r)"
test "$($etcdctl get kernel --print-value-only)" = "$(uname -r)"

sandbox/run python -m sandbox node start node-1
sandbox/run python -m sandbox node stop node-1

trap - EXIT
make down
test ! -e /var/cache/etcd-operator-sandbox
test "$(find /sys/fs/cgroup -type d)" = "$groups"
test "$(cat /proc/mounts)" = "$mounts"
test -z "$(grep -l -x -e kubelet -e containerd -e etcd /proc/[0-9]*/comm)"
