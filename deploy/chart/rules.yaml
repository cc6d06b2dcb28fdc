# What each controller may do in the namespaces that it watches, on top of `all`.
all:
- {apiGroups: [etcd.aenix.io], resources: [etcdclusters], verbs: [get, list, watch]}
- {apiGroups: [etcd.aenix.io], resources: [etcdclusters/status], verbs: [patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
cluster:
- {apiGroups: [etcd.aenix.io], resources: [etcdclusters/finalizers], verbs: [update]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets/status], verbs: [patch]}
- apiGroups: [""]
  resources: [configmaps, persistentvolumeclaims, services]
  verbs: [get, list, watch, create, patch, delete]
- {apiGroups: [""], resources: [pods], verbs: [watch, patch, delete]}
- {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces, pods/log], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [patch]}
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
- {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get, create, patch, delete]}
backup:
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
defrag:
- {apiGroups: [""], resources: [pods], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets/status], verbs: [patch]}
