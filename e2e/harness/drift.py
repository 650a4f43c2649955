"""Changing a broker behind the operator's back."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

from harness.broker import MANAGEMENT_PORT, Broker
from harness.kube import Namespace, Object
from harness.waiting import eventually


def change(broker: Broker, method: str, *path: str, body: Object | None = None) -> None:
    """As an administrator."""
    basic = base64.b64encode(f"{broker.admin['username']}:{broker.admin['password']}".encode()).decode()
    route = "/".join(quote(part, safe="") for part in path)
    with (
        broker.dial(broker.admin["host"], MANAGEMENT_PORT) as address,
        closing(HTTPConnection(*address)) as http,
    ):
        content = None if body is None else json.dumps(body)
        http.request(method, f"/api/{route}", content, {"Authorization": f"Basic {basic}"})
        response = http.getresponse()
        assert response.status < 300, response.read()


def wait_restored(namespace: Namespace, item: Object, mentioning: str) -> None:
    def check() -> None:
        notes = [event["message"] for event in namespace.events(item) if event["reason"] == "Restored"]
        assert any(mentioning in note for note in notes), f"{item['kind']} has only {notes}"

    eventually(check)
