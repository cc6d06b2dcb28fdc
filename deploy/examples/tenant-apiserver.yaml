# The store of a tenant's kube-apiserver, with the Secrets of cert-manager.yaml. Mount the Secret
# main-apiserver at /etcd in the kube-apiserver's Pod, and give it these flags:
#   --etcd-servers=https://main.default.svc:2379
#   --etcd-cafile=/etcd/ca.crt --etcd-certfile=/etcd/tls.crt --etcd-keyfile=/etcd/tls.key
# After a restore it lists again by itself and needs no restart.
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec:
  options:
    auto-compaction-retention: 0  # the kube-apiserver compacts
  security:
    tls:
      peerSecret: main-peer
      serverSecret: main-server
      clientSecret: main-root
  backup:
    schedule: "*/30 * * * *"
    s3: {bucket: backups, credentialsSecret: s3}
    encryptionSecret: age  # the tenant's Secrets are in there
  defrag:
    schedule: "@daily"
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: main-apiserver}
spec:
  secretName: main-apiserver
  issuerRef: {name: main-ca}
  commonName: kube-apiserver
  usages: [client auth]
