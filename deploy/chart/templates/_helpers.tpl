{{- define "etcd-operator.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "etcd-operator.image" -}}
{{- with .Values.image -}}
{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end -}}

{{- define "etcd-operator.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* One entry per Deployment, by its component label: its name and the controllers that it runs. */}}
{{- define "etcd-operator.components" -}}
{{- $fullname := include "etcd-operator.fullname" . -}}
{{- if eq .Values.mode "single" }}
all: {name: {{ quote $fullname }}, controllers: [cluster, backup, defrag]}
{{- else }}
{{- range list "cluster" "backup" "defrag" }}
{{ . }}: {name: {{ $fullname }}-{{ . }}, controllers: [{{ . }}]}
{{- end }}
{{- end }}
{{- end -}}

{{/* A role and its binding: in .namespace, or cluster-wide without one. */}}
{{- define "etcd-operator.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- /* The release's namespace keeps apart two installs of one name. */}}
{{- $metadata := dict "name" (printf "%s:%s" .root.Release.Namespace .name) }}
{{- $_ := set $metadata "labels" (include "etcd-operator.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
{{- range .rules }}
- {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
- {kind: ServiceAccount, name: {{ quote .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
