"""What failed logins cost the guesser, the right user and the log."""

import base64
import time
from collections import Counter

import pytest
from pika import spec

from harness import churn
from harness.crowd import at_once
from harness.limits import MANY
from harness.stream_wire import Code
from harness.waiting import eventually

pytestmark = [pytest.mark.differs, pytest.mark.patience(300)]


def amqp_login(crowd, user, password):
    wire = crowd.wire()
    answer = wire.log_in(response=f"\0{user}\0{password}".encode(), authentication_failure_close=True)
    wire.close()
    return isinstance(answer, spec.Connection.Tune)


def stream_login(crowd, user, password):
    return crowd.stream_wire().log_in(response=f"\0{user}\0{password}".encode()) == Code.OK


def http_login(crowd, user, password):
    return {200: True, 401: False}[crowd.api.login(user, password).status("GET", "whoami")]


LOGINS = [amqp_login, stream_login, http_login]


def test_guessing_is_slowed_and_locks_nobody_out(crowd):
    users = [login.__name__ for login in LOGINS]
    for user in users:
        crowd.api.put(f"users/{user}", {"password": "right", "tags": "management"})

    def guess_then_log_in(number):
        """Guesses over one protocol slow the others too."""
        guess, user = LOGINS[number], users[number]
        delayed = []

        def client(turn):
            if turn >= len(LOGINS):
                return guess(crowd, user, f"guess {turn}")
            eventually(lambda: crowd.node.logged().count(user) >= 20)
            began = time.monotonic()
            assert LOGINS[turn](crowd, user, "right")
            delayed.append(time.monotonic() - began)
            return LOGINS[turn](crowd, "guest", "guest")

        outcomes = at_once(MANY, client)
        assert outcomes == [True] * len(LOGINS) + [False] * (MANY - len(LOGINS))
        # Otherwise a guesser would take a moment's silence for a refusal, and hang up.
        assert min(delayed) >= 1

    at_once(len(LOGINS), guess_then_log_in)


def test_refused_clients_cannot_flood_the_log(crowd):
    for number in range(1000):
        login = base64.b64encode(b"guest:secret-%d" % number)
        with crowd.dial("http") as client:
            client.sendall(b"GET /api/whoami HTTP/1.1\r\nauthorization: Basic " + login + b"\r\n\r\n")
        with crowd.dial("amqp") as client:
            client.sendall(churn.log_in(f"secret-{number}"))
    assert amqp_login(crowd, "guest", "guest")
    lines = [line for line in crowd.node.logged().splitlines() if "login refused" in line]
    by_period_and_kind = Counter((line[:18], "amqp" in line) for line in lines)
    # Ten seconds of the clock can touch two of the node's periods.
    assert len(lines) >= 100 and max(by_period_and_kind.values()) <= 200
    assert "secret" not in crowd.node.logged()
