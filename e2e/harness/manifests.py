"""Manifests as Python values."""

from typing import Any

from harness.kube import GROUP, Object

API_VERSION = f"{GROUP}/v1beta1"


def rabbit_cluster(name: str, replicas: int = 1, **spec: Any) -> Object:
    small = {
        "persistence": {"storage": "1Gi"},
        "resources": {"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"memory": "256Mi"}},
    }
    return resource("RabbitCluster", name, small | {"replicas": replicas} | spec)


def resource(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def secret(name: str, **data: str) -> Object:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


class Topology:
    """Resources that refer to one cluster. The name in the broker defaults to the resource's."""

    def __init__(self, cluster: str, namespace: str | None = None) -> None:
        where = {"namespace": namespace} if namespace else {}
        self._reference = {"rabbitmqClusterReference": {"name": cluster} | where}

    def _resource(self, kind: str, name: str, spec: Object) -> Object:
        return resource(kind, name, self._reference | spec)

    def vhost(self, name: str, /, **spec: Any) -> Object:
        return self._resource("Vhost", name, {"name": name} | spec)

    def user(self, name: str, /, **spec: Any) -> Object:
        return self._resource("User", name, spec)

    def permission(self, user: str, /, **spec: Any) -> Object:
        everything = {"configure": ".*", "write": ".*", "read": ".*"}
        defaults = {"vhost": "/", "userReference": {"name": user}, "permissions": everything}
        return self._resource("Permission", user, defaults | spec)

    def exchange(self, name: str, /, **spec: Any) -> Object:
        return self._resource("Exchange", name, {"name": name} | spec)

    def queue(self, name: str, /, **spec: Any) -> Object:
        return self._resource("Queue", name, {"name": name, "type": "quorum"} | spec)

    def super_stream(self, name: str, /, **spec: Any) -> Object:
        return self._resource("SuperStream", name, {"name": name} | spec)

    def binding(self, source: str, destination: str, /, **spec: Any) -> Object:
        defaults = {"source": source, "destination": destination, "destinationType": "queue"}
        return self._resource("Binding", f"{source}-{destination}", defaults | spec)

    def policy(self, name: str, /, **spec: Any) -> Object:
        defaults = {"name": name, "pattern": f"^{name}$", "definition": {"max-length": 1000}}
        return self._resource("Policy", name, defaults | spec)

    def shovel(self, name: str, /, **spec: Any) -> Object:
        return self._resource("Shovel", name, {"name": name, "uriSecret": {"name": name}} | spec)

    def federation(self, name: str, /, **spec: Any) -> Object:
        return self._resource("Federation", name, {"name": name, "uriSecret": {"name": name}} | spec)
