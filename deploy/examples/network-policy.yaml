# What the cluster `main` needs in a namespace that denies everything else. docs/operator-reference.md has the table.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: main-members
spec:
  podSelector: &members
    matchLabels:  # status.labels
      app.kubernetes.io/name: etcd
      app.kubernetes.io/instance: main
      app.kubernetes.io/managed-by: etcd-operator
  policyTypes: [Ingress, Egress]
  ingress:
  - from: [{podSelector: *members}]
    ports: [{port: 2380}]
  - from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: etcd-operator-system}
      podSelector:
        matchLabels: {app.kubernetes.io/name: etcd-operator}
    ports: [{port: 2379}, {port: 2380}, {port: 2381}]
  - from:  # the Job that restores chosen keys
    - podSelector:
        matchLabels: {app.kubernetes.io/instance: main, etcd.aenix.io/job: restore-keys}
    ports: [{port: 2379}]
  - from:  # your clients
    - podSelector:
        matchLabels: {etcd-client: main}
    ports: [{port: 2379}]
  - from:  # your Prometheus
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
    ports: [{port: 2381}]
  egress:
  - to: [{podSelector: *members}]
    ports: [{port: 2380}]
---
# Members and Jobs resolve names, and download from S3 during a restore or a drill.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: main-dns-and-s3
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/instance: main
      app.kubernetes.io/managed-by: etcd-operator
  policyTypes: [Egress]
  egress:
  - to: [{podSelector: {matchLabels: {app.kubernetes.io/name: etcd, app.kubernetes.io/instance: main}}}]
    ports: [{port: 2379}]  # for the Job that restores chosen keys
  - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
  - ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]  # OpenShift's DNS Pods
  - ports: [{port: 443}]  # your store's port, or that of the operator's proxy; add a `to` with its addresses
