# The target is the EtcdCluster, through /scale: a VPA refuses a StatefulSet whose owner has /scale.
# Its evictions respect the cluster's PodDisruptionBudget, and the operator leaves the new requests alone.
# The VPA's service accounts must be allowed to get etcdclusters/scale.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: main
spec:
  targetRef: {apiVersion: etcd.aenix.io/v1alpha1, kind: EtcdCluster, name: main}
  updatePolicy:
    updateMode: Recreate
    minReplicas: 3
  resourcePolicy:
    containerPolicies:
    - containerName: etcd
      controlledValues: RequestsOnly
      minAllowed: {cpu: 100m, memory: 256Mi}
      maxAllowed: {cpu: "4", memory: 16Gi}
