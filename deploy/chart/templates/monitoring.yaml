{{- $labels := include "etcd-operator.labels" . | fromYaml }}
{{- $job := printf "%s/%s" .Release.Namespace (include "etcd-operator.fullname" .) }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "etcd-operator.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $labels .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  podMetricsEndpoints:
  - port: http
    interval: {{ .Values.podMonitor.interval }}
    relabelings:
    - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace "docs/failure-modes.md" .Values.prometheusRule.runbookURL }}
{{- if .Values.podMonitor.enabled }}
{{- /* Each install judges its own series only, or one's leader would hide that another has none. */}}
{{- $rules = regexReplaceAll `(etcd_operator_\w+)\{` $rules (printf `${1}{job=%q,` $job) }}
{{- $rules = regexReplaceAll `(etcd_operator_\w+)([^\w{])` $rules (printf `${1}{job=%q}${2}` $job) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "etcd-operator.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $labels .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec: {{- $rules | trim | nindent 2 }}
{{- end }}
