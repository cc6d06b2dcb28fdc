# Point-in-time recovery for the etcd of a kubeadm control plane. docs/migrating.md has the steps.
apiVersion: etcd.aenix.io/v1alpha1
kind: EtcdCluster
metadata:
  name: control-plane
  namespace: kube-system
spec:
  external:
    podSelector: {component: etcd, tier: control-plane}
  security:
    tls: {clientSecret: etcd-client}
  backup:
    schedule: "0 * * * *"
    s3: {bucket: backups, credentialsSecret: s3}
    encryptionSecret: age
    continuous: {}
    drill: {}
  defrag:
    schedule: "0 3 * * sun"
  # A firewall often lets only the control plane's nodes reach etcd, and the Job of a key restore writes to it.
  jobPodTemplate:
    spec:
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
