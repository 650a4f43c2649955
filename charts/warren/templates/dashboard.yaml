{{- if .Values.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "warren.monitoringMetadata" (list . "dashboard" .Values.grafanaDashboard.labels) | nindent 2 }}
  {{- with .Values.grafanaDashboard.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  warren.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
