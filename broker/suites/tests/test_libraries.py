"""The libraries' own integration suites, unchanged. Each must do as well as it does on RabbitMQ 4.2.5."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

SUITES = Path(os.environ["SUITES_DIR"])
HANG_SECONDS = 600


def check(command, directory, report, passes, failures):
    """`failures` maps each test that fails on RabbitMQ to a part of its error. It must fail the same way."""
    subprocess.run(command, cwd=directory, timeout=HANG_SECONDS, check=False)
    passed, failed = 0, {}
    for case in ElementTree.parse(report).iter("testcase"):
        problems = [*case.iter("failure"), *case.iter("error")]
        if problems:
            failed[f"{case.get('classname')}.{case.get('name')}"] = "".join(p.text or "" for p in problems)
        elif case.find("skipped") is None:
            passed += 1
    assert sorted(failed) == sorted(failures), "\n".join(failed.values())
    for name, error in failures.items():
        assert error in failed[name]
    assert passed == passes


def test_pika(tmp_path):
    report = tmp_path / "report.xml"
    # `python -m` imports the pika beside these tests, and not the newer one that the harness uses.
    # The other files in tests/acceptance use no broker. The tests of kqueue skip themselves on Linux.
    files = ["tests/acceptance/blocking_adapter_test.py", "tests/acceptance/async_adapter_tests.py"]
    options = ["-q", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", f"--junitxml={report}"]
    # It expects the connection to close. RabbitMQ 4 closes only the channel.
    outdated = "tests.acceptance.blocking_adapter_test.TestInvalidExchangeTypeRaisesConnectionClosed.test"
    check(
        [sys.executable, "-m", "pytest", *options, *files],
        SUITES / "pika",
        report,
        passes=361,
        failures={outdated: 'ChannelClosedByBroker: (406, "PRECONDITION_FAILED - unknown exchange type'},
    )


def test_amqplib(tmp_path, monkeypatch):
    report = tmp_path / "report.xml"
    modules = SUITES / "node/node_modules"
    monkeypatch.setenv("URL", "amqp://localhost")
    # The other files use no broker. Mocha's own limit of two seconds is too short for a busy machine.
    files = ["test/channel_api.js", "test/callback_api.js", "test/connect.js"]
    options = ["--check-leaks", "--ui=tdd", "--exit", "--timeout=20000"]
    reporter = ["--reporter=xunit", f"--reporter-option=output={report}"]
    check(
        [modules / ".bin/mocha", *options, *reporter, *files],
        modules / "amqplib",
        report,
        passes=76,
        failures={},
    )
