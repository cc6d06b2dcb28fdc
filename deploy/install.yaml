# Generated from deploy/chart by `make generate`. Apply crds/etcdclusters.yaml first. The CRD is not in this
# file, so that `kubectl delete -f` on it removes the operator and no cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: etcd-operator-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "etcd-operator-backup"
  namespace: "etcd-operator-system"
  labels:
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/instance: "etcd-operator"
    app.kubernetes.io/component: backup
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "etcd-operator-cluster"
  namespace: "etcd-operator-system"
  labels:
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/instance: "etcd-operator"
    app.kubernetes.io/component: cluster
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "etcd-operator-defrag"
  namespace: "etcd-operator-system"
  labels:
    app.kubernetes.io/name: etcd-operator
    app.kubernetes.io/instance: "etcd-operator"
    app.kubernetes.io/component: defrag
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-backup
rules:
- {"apiGroups":["etcd.aenix.io"],"resources":["etcdclusters"],"verbs":["get","list","watch"]}
- {"apiGroups":["etcd.aenix.io"],"resources":["etcdclusters/status"],"verbs":["patch"]}
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
- {"apiGroups":[""],"resources":["events"],"verbs":["create"]}
- {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
- {"apiGroups":[""],"resources":["pods"],"verbs":["get","list"]}
- {"apiGroups":["batch"],"resources":["jobs"],"verbs":["list","watch","create","delete"]}
- {"apiGroups":[""],"resources":["secrets"],"verbs":["create","patch","delete"]}
- {"apiGroups":[""],"resources":["pods/log"],"verbs":["get"]}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-cluster
rules:
- {"apiGroups":["etcd.aenix.io"],"resources":["etcdclusters"],"verbs":["get","list","watch"]}
- {"apiGroups":["etcd.aenix.io"],"resources":["etcdclusters/status"],"verbs":["patch"]}
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
- {"apiGroups":[""],"resources":["events"],"verbs":["create"]}
- {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
- {"apiGroups":[""],"resources":["pods"],"verbs":["get","list"]}
- {"apiGroups":["etcd.aenix.io"],"resources":["etcdclusters/finalizers"],"verbs":["update"]}
- {"apiGroups":["apps"],"resources":["statefulsets"],"verbs":["get","list","watch","create","patch","delete"]}
- {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["list"]}
- {"apiGroups":["policy"],"resources":["poddisruptionbudgets"],"verbs":["get","list","watch","create","patch","delete"]}
- {"apiGroups":["policy"],"resources":["poddisruptionbudgets/status"],"verbs":["patch"]}
- {"apiGroups":[""],"resources":["configmaps","persistentvolumeclaims","services"],"verbs":["get","list","watch","create","patch","delete"]}
- {"apiGroups":[""],"resources":["pods"],"verbs":["watch","patch","delete"]}
- {"apiGroups":[""],"resources":["pods/ephemeralcontainers"],"verbs":["patch"]}
- {"apiGroups":[""],"resources":["namespaces","pods/log"],"verbs":["get"]}
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["patch"]}
- {"apiGroups":[""],"resources":["secrets"],"verbs":["create","patch","delete"]}
- {"apiGroups":["cert-manager.io"],"resources":["certificates"],"verbs":["get","create","patch","delete"]}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-cluster:storage
rules:
- {"apiGroups":["storage.k8s.io"],"resources":["storageclasses"],"verbs":["get","list"]}
- {"apiGroups":[""],"resources":["nodes"],"verbs":["get","list"]}
- {"apiGroups":[""],"resources":["persistentvolumes"],"verbs":["get"]}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-defrag
rules:
- {"apiGroups":["etcd.aenix.io"],"resources":["etcdclusters"],"verbs":["get","list","watch"]}
- {"apiGroups":["etcd.aenix.io"],"resources":["etcdclusters/status"],"verbs":["patch"]}
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
- {"apiGroups":[""],"resources":["events"],"verbs":["create"]}
- {"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}
- {"apiGroups":[""],"resources":["pods"],"verbs":["get","list"]}
- {"apiGroups":[""],"resources":["pods"],"verbs":["patch"]}
- {"apiGroups":[""],"resources":["pods/eviction"],"verbs":["create"]}
- {"apiGroups":[""],"resources":["persistentvolumeclaims"],"verbs":["list"]}
- {"apiGroups":["policy"],"resources":["poddisruptionbudgets"],"verbs":["list"]}
- {"apiGroups":["policy"],"resources":["poddisruptionbudgets/status"],"verbs":["patch"]}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-backup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "etcd-operator-system:etcd-operator-backup"}
subjects:
- {kind: ServiceAccount, name: "etcd-operator-backup", namespace: "etcd-operator-system"}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-cluster
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "etcd-operator-system:etcd-operator-cluster"}
subjects:
- {kind: ServiceAccount, name: "etcd-operator-cluster", namespace: "etcd-operator-system"}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-cluster:storage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "etcd-operator-system:etcd-operator-cluster:storage"}
subjects:
- {kind: ServiceAccount, name: "etcd-operator-cluster", namespace: "etcd-operator-system"}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-defrag
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "etcd-operator-system:etcd-operator-defrag"}
subjects:
- {kind: ServiceAccount, name: "etcd-operator-defrag", namespace: "etcd-operator-system"}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-backup:election
  namespace: etcd-operator-system
rules:
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-cluster:election
  namespace: etcd-operator-system
rules:
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-defrag:election
  namespace: etcd-operator-system
rules:
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-backup:election
  namespace: etcd-operator-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "etcd-operator-system:etcd-operator-backup:election"}
subjects:
- {kind: ServiceAccount, name: "etcd-operator-backup", namespace: "etcd-operator-system"}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-cluster:election
  namespace: etcd-operator-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "etcd-operator-system:etcd-operator-cluster:election"}
subjects:
- {kind: ServiceAccount, name: "etcd-operator-cluster", namespace: "etcd-operator-system"}
---
# Source: etcd-operator/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
  name: etcd-operator-system:etcd-operator-defrag:election
  namespace: etcd-operator-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "etcd-operator-system:etcd-operator-defrag:election"}
subjects:
- {kind: ServiceAccount, name: "etcd-operator-defrag", namespace: "etcd-operator-system"}

---
# Source: etcd-operator/templates/deployments.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "etcd-operator-backup"
  namespace: "etcd-operator-system"
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/component: backup
      app.kubernetes.io/instance: etcd-operator
      app.kubernetes.io/name: etcd-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: backup
        app.kubernetes.io/instance: etcd-operator
        app.kubernetes.io/name: etcd-operator
    spec:
      serviceAccountName: "etcd-operator-backup"
      enableServiceLinks: false
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/component: backup
            app.kubernetes.io/instance: etcd-operator
            app.kubernetes.io/name: etcd-operator
      containers:
      - name: operator
        image: "etcd-operator:0.1.0"
        imagePullPolicy: IfNotPresent
        command: [etcd-operator, run]
        args:
        - --controllers=backup
        - --agent-image=etcd-operator:0.1.0
        - --leader-lease=etcd-operator
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        ports:
        - {name: http, containerPort: 8080}
        startupProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 300
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {}}
---
# Source: etcd-operator/templates/deployments.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "etcd-operator-cluster"
  namespace: "etcd-operator-system"
  labels:
    app.kubernetes.io/component: cluster
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/component: cluster
      app.kubernetes.io/instance: etcd-operator
      app.kubernetes.io/name: etcd-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cluster
        app.kubernetes.io/instance: etcd-operator
        app.kubernetes.io/name: etcd-operator
    spec:
      serviceAccountName: "etcd-operator-cluster"
      enableServiceLinks: false
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/component: cluster
            app.kubernetes.io/instance: etcd-operator
            app.kubernetes.io/name: etcd-operator
      containers:
      - name: operator
        image: "etcd-operator:0.1.0"
        imagePullPolicy: IfNotPresent
        command: [etcd-operator, run]
        args:
        - --controllers=cluster
        - --agent-image=etcd-operator:0.1.0
        - --leader-lease=etcd-operator
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        ports:
        - {name: http, containerPort: 8080}
        startupProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 300
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {}}
---
# Source: etcd-operator/templates/deployments.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "etcd-operator-defrag"
  namespace: "etcd-operator-system"
  labels:
    app.kubernetes.io/component: defrag
    app.kubernetes.io/instance: etcd-operator
    app.kubernetes.io/name: etcd-operator
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/component: defrag
      app.kubernetes.io/instance: etcd-operator
      app.kubernetes.io/name: etcd-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: defrag
        app.kubernetes.io/instance: etcd-operator
        app.kubernetes.io/name: etcd-operator
    spec:
      serviceAccountName: "etcd-operator-defrag"
      enableServiceLinks: false
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/component: defrag
            app.kubernetes.io/instance: etcd-operator
            app.kubernetes.io/name: etcd-operator
      containers:
      - name: operator
        image: "etcd-operator:0.1.0"
        imagePullPolicy: IfNotPresent
        command: [etcd-operator, run]
        args:
        - --controllers=defrag
        - --agent-image=etcd-operator:0.1.0
        - --leader-lease=etcd-operator
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        ports:
        - {name: http, containerPort: 8080}
        startupProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 300
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {}}
