# The store of a tenant's kube-apiserver. docs/production.md has the Secrets that it needs, and the flags.
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: main
spec:
  storage: {maxSize: 32Gi}
  resources:
    requests: {cpu: 200m, memory: 1Gi}
  security:
    enableAuth: true
    users:
    - name: apiserver
      permissions:
      - {prefix: /registry/, access: ReadWrite}
      - {key: compact_rev_key, access: Read}
  backup:
    schedule: "@hourly"
    s3: {bucket: backups, credentialsSecret: s3}
    encryptionSecret: age  # the tenant's Secrets are in there
    continuous: {}
    drill: {}
  defrag:
    schedule: "@daily"
