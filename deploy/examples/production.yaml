# A login, archived writes, drills and room to grow. It needs three nodes, your bucket, and two Secrets:
#   kubectl create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   age-keygen -o identities && kubectl create secret generic age --from-file=identities
# Keep a copy of both, and of the Secret main-ca, outside the Kubernetes cluster.
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec:
  replicas: 3
  version: v3.6.18
  storage:
    size: 8Gi      # a quarter of it is etcd's quota
    maxSize: 32Gi  # both grow by themselves, if the storage class allows expansion
  resources:
    requests: {cpu: "1", memory: 4Gi}
  podTemplate:
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {app.kubernetes.io/name: etcd, app.kubernetes.io/instance: main}
  security:
    enableAuth: true
  recovery:
    replaceAfter: 30m
  backup:
    schedule: "0 * * * *"
    s3: {bucket: backups, region: eu-central-1, credentialsSecret: s3}
    encryptionSecret: age
    continuous: {interval: 10s, window: 24h}
    drill: {schedule: "0 4 * * sun"}
  defrag:
    schedule: "0 3 * * *"
  bootstrap:
    # Rebuilds the cluster if it is ever lost. It starts empty only if its folder can be listed and holds no backup.
    restore: {point: latest, ifMissing: Empty}
