{{- $v := .Values }}
{{- $image := include "etcd-operator.image" . }}
{{- $flags := dict "selector" $v.selector "etcd-repository" $v.etcdRepository "ambient-s3" $v.ambientS3 "ambient-azure" $v.ambientAzure }}
{{- $flags = merge $flags (dict "max-rollouts" $v.maxRollouts "max-backups" $v.maxBackups "max-defrags" $v.maxDefrags "log-level" $v.logLevel) }}
{{- range $component, $it := include "etcd-operator.components" . | fromYaml }}
{{- $own := get $v.controllers $component | default dict }}
{{- $labels := set (include "etcd-operator.labels" $ | fromYaml) "app.kubernetes.io/component" $component }}
{{- $resources := mergeOverwrite (deepCopy ($v.resources | default dict)) ($own.resources | default dict) }}
{{- /* Another request might be above the limit, and Kubernetes would refuse the Deployment. */}}
{{- if and $v.memoryLimit (eq "128Mi" (get ($resources.requests | default dict) "memory" | toString)) }}
{{- $resources = merge $resources (dict "limits" (dict "memory" $v.memoryLimit)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote $it.name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ $v.replicas }}
  revisionHistoryLimit: 3
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- merge dict $labels $v.podLabels | toYaml | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote $it.name }}
      enableServiceLinks: false
      {{- /* As process 1, the operator would lose a SIGTERM that comes before it has a handler. */}}
      shareProcessNamespace: true
      securityContext: {{- toYaml $v.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" }}
      {{- with get $v $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- /* Kubernetes would wait five minutes before it moves the operator off a dead node. */}}
      tolerations:
      {{- range $v.tolerations }}
      - {{ toJson . }}
      {{- end }}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- toYaml $labels | nindent 12 }}
      containers:
      - name: operator
        image: {{ quote $image }}
        imagePullPolicy: {{ $v.image.pullPolicy }}
        command: [etcd-operator, run]
        args:
        - --controllers={{ join "," $it.controllers }}
        - --agent-image={{ $image }}
        - --leader-lease={{ include "etcd-operator.fullname" $ }}
        {{- range $v.namespaces }}
        - --namespace={{ . }}
        {{- end }}
        {{- range $flag, $value := $flags }}
        {{- if $value }}
        - {{ printf "--%s=%v" $flag $value | quote }}
        {{- end }}
        {{- end }}
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        {{- range concat $v.env ($own.env | default list) }}
        - {{ toJson . }}
        {{- end }}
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
        resources: {{- toYaml $resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {}}
{{- end }}
