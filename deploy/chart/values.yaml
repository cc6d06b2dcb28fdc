# Built from deploy/Dockerfile. Member Pods and Jobs run it too, so every watched namespace must be able to pull it.
image:
  repository: etcd-operator
  tag: ""  # default: the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""

# split: a Deployment, a ServiceAccount and a role for each controller. single: one of each for all three.
mode: split
# Of each Deployment. One replica leads and the others stand by.
replicas: 1

# Several installs can share a fleet, as long as no EtcdCluster is in the scope of two.
namespaces: []  # default: all. When given, the operator has rights in these only
selector: ""  # a label selector on EtcdClusters, such as tier=gold

# Empty means the operator's own default.
etcdRepository: ""
ambientS3: ""  # s3://bucket/prefix, where clusters with no credentials Secret may use the operator's cloud identity
ambientAzure: ""  # the same at Azure: https://account.blob.core.windows.net/container/prefix
maxRollouts: null
maxBackups: null
maxDefrags: null

logLevel: null  # info by default; with debug, every decision is logged with its grounds

# Of each Pod, from docs/performance.md. A CPU limit would hold up the renewal of Leases.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
memoryLimit: 1Gi  # unless `resources` gives a memory limit, or another request. "" for none
env: []
serviceAccountAnnotations: {}

# In split mode each controller may add to `resources`, `env` and `serviceAccountAnnotations`.
# A cloud identity, for one, belongs under controllers.backup.serviceAccountAnnotations.
controllers:
  cluster: {}
  backup: {}
  defrag: {}

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# The image's own user is 65532. No other is named here, so that OpenShift can assign one.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# Both need the Prometheus Operator's CRDs.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  runbookURL: docs/failure-modes.md  # where those on call can read that page
  labels: {}
