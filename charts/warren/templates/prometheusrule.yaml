{{- if .Values.prometheusRule.enabled }}
{{- $rules := list }}
{{- $unknown := .Values.prometheusRule.disabled }}
{{- range .Files.Get "files/alerts.yaml" | fromYamlArray }}
{{- if not (has .alert $.Values.prometheusRule.disabled) }}
{{- $rules = append $rules . }}
{{- end }}
{{- $unknown = without $unknown .alert }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "prometheusRule.disabled: there is no alert %s" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "warren.monitoringMetadata" (list . "alerts" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: warren
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
