{{- $labels := include "etcd-operator.labels" . | fromYaml }}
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
    # A metric's `namespace` is its cluster's, not the operator's.
    honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "etcd-operator.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $labels .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" | nindent 2 }}
{{- end }}
