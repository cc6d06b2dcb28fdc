{{- $table := .Files.Get "rules.yaml" | fromYaml }}
{{- $election := fromYamlArray "[{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}]" }}
{{- $storage := fromYamlArray "[{apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list]}]" }}
{{- $storage = concat $storage (fromYamlArray "[{apiGroups: [''], resources: [nodes], verbs: [get, list]}]") }}
{{- $storage = concat $storage (fromYamlArray "[{apiGroups: [''], resources: [persistentvolumes], verbs: [get]}]") }}
{{- range $component, $it := include "etcd-operator.components" . | fromYaml }}
{{- $own := get $.Values.controllers $component | default dict }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $it.name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "etcd-operator.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  {{- with merge dict ($own.serviceAccountAnnotations | default dict) $.Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}

{{- $who := dict "root" $ "account" $it.name }}
{{- $rules := $table.all }}
{{- range $it.controllers }}{{ $rules = concat $rules (get $table .) | uniq }}{{ end }}
{{- range $.Values.namespaces | default (list "") }}
{{- include "etcd-operator.grant" (merge (dict "name" $it.name "namespace" . "rules" $rules) $who) }}
{{- end }}
{{- include "etcd-operator.grant" (merge (dict "name" (print $it.name ":election") "namespace" $.Release.Namespace "rules" $election) $who) }}
{{- if has "cluster" $it.controllers }}
{{- include "etcd-operator.grant" (merge (dict "name" (print $it.name ":storage") "rules" $storage) $who) }}
{{- end }}
{{- end }}
