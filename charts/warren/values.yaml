# No images are published. Build them with the Dockerfile, push or load them, and set both repositories.
# An empty tag means the chart's appVersion.
image:
  repository: localhost/warren-operator
  tag: ""
  pullPolicy: IfNotPresent
# For new RabbitClusters that set no spec.image. Changing it restarts no running broker.
brokerImage:
  repository: localhost/warren
  tag: ""
# For the operator's image. A RabbitCluster has its own spec.imagePullSecrets.
imagePullSecrets: []

crds:
  # Uninstalling the chart keeps the CRDs, because deleting one deletes every resource of its kind.
  install: true

# The namespaces to serve, which must exist. The operator gets a Role in each, and no access to the others.
# Empty means all of them.
watchNamespaces: []

# One replica leads, and the others stand by.
replicas: 1
# A tracing filter, such as "info,kube=debug".
logFilter: info

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# The first two need the Prometheus Operator's CRDs. Each has `labels` for whatever selects it.
podMonitor:
  # Scrapes the operator, and the brokers in the watched namespaces.
  enabled: false
  labels: {}
  interval: 30s
  # When set, brokers are scraped on their TLS port instead, and those without one are not.
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  disabled: []
grafanaDashboard:
  # A ConfigMap for Grafana's sidecar.
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
