# Manifests for RabbitMQ's cluster and topology operators, with the fields whose meaning differs in Warren.
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata:
  name: old
  annotations:
    rabbitmq.com/topology-allowed-namespaces: shop
    rabbitmq.com/legacy-startup-probe: "true"
spec:
  replicas: 3
  image: rabbitmq:4.2-management
  delayStartSeconds: 30
  terminationGracePeriodSeconds: 604800
  persistence:
    storage: 1Gi
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 256Mi}
  rabbitmq:
    additionalPlugins: [rabbitmq_stream, rabbitmq_mqtt]
    envConfig: RABBITMQ_DISTRIBUTION_BUFFER_SIZE=256000
    additionalConfig: |
      default_queue_type = quorum
      cluster_partition_handling = pause_minority
  override:
    statefulSet:
      spec:
        replicas: 1
        podManagementPolicy: Parallel
---
apiVersion: rabbitmq.com/v1beta1
kind: Vhost
metadata:
  name: shop
spec:
  name: shop
  tracing: true
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1beta1
kind: Exchange
metadata:
  name: events
spec:
  name: events
  vhost: shop
  type: fanout
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1beta1
kind: Queue
metadata:
  name: audit
spec:
  name: audit
  vhost: shop
  type: classic
  arguments:
    x-max-length: 500
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1beta1
kind: Binding
metadata:
  name: audit
spec:
  vhost: shop
  source: events
  destination: audit
  destinationType: queue
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1beta1
kind: Policy
metadata:
  name: mirror
spec:
  name: mirror
  vhost: shop
  pattern: ^audit$
  definition:
    ha-mode: all
    message-ttl: 60000
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1alpha1
kind: SuperStream
metadata:
  name: clicks
spec:
  name: unused
  partitions: 2
  rabbitmqClusterReference: {name: old}
---
apiVersion: v1
kind: Secret
metadata:
  name: app
stringData:
  username: app
  password: "0123"
---
apiVersion: rabbitmq.com/v1beta1
kind: User
metadata:
  name: app
spec:
  importCredentialsSecret: {name: app}
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1beta1
kind: Permission
metadata:
  name: app
spec:
  vhost: shop
  userReference: {name: app}
  permissions: {write: ^events$, read: ^audit$}
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1beta1
kind: Shovel
metadata:
  name: drain
spec:
  name: drain
  uriSecret: {name: uris}
  srcQueue: unsorted
  destQueue: sorted
  srcPrefetchCount: 10
  rabbitmqClusterReference: {name: old}
---
apiVersion: rabbitmq.com/v1beta1
kind: Federation
metadata:
  name: origin
spec:
  name: origin
  uriSecret: {name: uris}
  prefetch-count: 5
  messageTTL: 60000
  rabbitmqClusterReference: {name: old}
---
apiVersion: v1
kind: Secret
metadata:
  name: uris
stringData: {srcUri: 'amqp://', destUri: 'amqp://', uri: 'amqp:///shop'}
---
apiVersion: rabbitmq.com/v1beta1
kind: Shovel
metadata:
  name: bridge
spec:
  name: bridge
  uriSecret: {name: uris}
  srcProtocol: amqp10
  rabbitmqClusterReference: {name: old}
