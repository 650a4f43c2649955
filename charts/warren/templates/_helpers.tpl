{{- define "warren.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "warren.selector" -}}
app.kubernetes.io/name: warren-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warren.labels" -}}
{{ include "warren.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of a cluster-wide object. */}}
{{- define "warren.clusterMetadata" -}}
name: {{ include "warren.name" . }}
labels:
  {{- include "warren.labels" . | nindent 2 }}
{{- end }}

{{- define "warren.metadata" -}}
{{ include "warren.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* The metadata of a watched namespace's Role. The operator's own namespace may be one of them. */}}
{{- define "warren.watchMetadata" -}}
name: {{ include "warren.name" . }}-watch
labels:
  {{- include "warren.labels" . | nindent 2 }}
{{- end }}

{{- define "warren.subjects" -}}
- kind: ServiceAccount
  name: {{ include "warren.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Takes the root, the end of a name, and more labels. */}}
{{- define "warren.monitoringMetadata" -}}
{{- $root := index . 0 -}}
name: {{ $root.Release.Name }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (deepCopy (index . 2)) (include "warren.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- end }}
