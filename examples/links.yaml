# Two brokers, linked in both ways: a shovel moves the queue `outbox` of `branch` to `inbox` on `central`, and
# the exchange `prices` of `central` also gets what is published to `prices` on `branch`.
#
#   kubectl apply -f examples/links.yaml
#   kubectl wait --for=condition=Ready --timeout=5m rabbitclusters,users.warrenmq.io --all
#   uri=$(kubectl get secret courier-user-credentials -o jsonpath='{.data.uri}' | base64 -d)
#   kubectl create secret generic outbox-uris --from-literal=srcUri="$uri" --from-literal=destUri=amqp://
#   kubectl get shovels,federations -o wide
#
# The Federation needs no Secret of its own: a User's Secret has the key `uri`.
apiVersion: warrenmq.io/v1beta1
kind: RabbitCluster
metadata:
  name: branch
spec:
  persistence:
    storage: 1Gi
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 256Mi}
---
apiVersion: warrenmq.io/v1beta1
kind: User
metadata:
  name: courier
spec:
  rabbitmqClusterReference: {name: branch}
---
apiVersion: warrenmq.io/v1beta1
kind: Permission
metadata:
  name: courier
spec:
  rabbitmqClusterReference: {name: branch}
  vhost: /
  userReference: {name: courier}
  permissions: {configure: '.*', write: '.*', read: '.*'}
---
apiVersion: warrenmq.io/v1beta1
kind: Exchange
metadata:
  name: branch-prices
spec:
  rabbitmqClusterReference: {name: branch}
  name: prices
  type: topic
---
apiVersion: warrenmq.io/v1beta1
kind: RabbitCluster
metadata:
  name: central
spec:
  persistence:
    storage: 1Gi
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 256Mi}
---
apiVersion: warrenmq.io/v1beta1
kind: Shovel
metadata:
  name: outbox
spec:
  rabbitmqClusterReference: {name: central}
  name: outbox
  uriSecret: {name: outbox-uris}
  srcQueue: outbox
  destQueue: inbox
  reconnectDelay: 1
---
apiVersion: warrenmq.io/v1beta1
kind: Federation
metadata:
  name: branch
spec:
  rabbitmqClusterReference: {name: central}
  name: branch
  uriSecret: {name: courier-user-credentials}
  reconnectDelay: 1
---
apiVersion: warrenmq.io/v1beta1
kind: Exchange
metadata:
  name: central-prices
spec:
  rabbitmqClusterReference: {name: central}
  name: prices
  type: topic
---
apiVersion: warrenmq.io/v1beta1
kind: Policy
metadata:
  name: federate-prices
spec:
  rabbitmqClusterReference: {name: central}
  name: federate-prices
  pattern: ^prices$
  applyTo: exchanges
  definition:
    federation-upstream: branch
