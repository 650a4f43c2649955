{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "warren.monitoringMetadata" (list . "brokers" .Values.podMonitor.labels) | nindent 2 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/component: rabbitmq
      app.kubernetes.io/managed-by: warren-operator
  podMetricsEndpoints:
    - interval: {{ .Values.podMonitor.interval }}
      {{- with .Values.podMonitor.tlsConfig }}
      port: prometheus-tls
      scheme: https
      tlsConfig: {{ toJson . }}
      {{- else }}
      port: prometheus
      {{- end }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
          targetLabel: warren_cluster
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "warren.monitoringMetadata" (list . "operator" .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "warren.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - interval: {{ .Values.podMonitor.interval }}
      port: health
{{- end }}
