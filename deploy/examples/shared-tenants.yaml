# Two Kubernetes control planes on one etcd. docs/security.md explains it.
# Mount the Secret main-user-tenant-a at /etcd in that tenant's kube-apiserver, and give it these flags:
#   --etcd-servers=https://main.default.svc:2379 --etcd-prefix=/tenant-a --etcd-compaction-interval=0
#   --etcd-cafile=/etcd/ca.crt --etcd-certfile=/etcd/tls.crt --etcd-keyfile=/etcd/tls.key
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec:
  security:
    enableAuth: true
    users:
    - name: tenant-a
      permissions:
      - {prefix: /tenant-a/, access: ReadWrite}
    - name: tenant-b
      permissions:
      - {prefix: /tenant-b/, access: ReadWrite}
  backup:
    schedule: "@hourly"
    s3: {bucket: backups, credentialsSecret: s3}
    encryptionSecret: age  # the tenants' Secrets are in there
    continuous: {}
  maintenance:
    schedule: "0 2 * * sat"
    duration: 3h
