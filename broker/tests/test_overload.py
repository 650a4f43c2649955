"""Nodes with 256 MiB under far more than they can hold. Each must push back, and lose nothing."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from pika import spec

from harness import flood
from harness.capped import CAP, MIB, SAMPLE_SECONDS, capped_cluster, capped_node
from harness.cgroup import memory_cgroup
from harness.flood import Batch, Consumer
from harness.management import Management
from harness.stream_wire import Code, Key, StreamWire
from harness.waiting import eventually

pytestmark = [pytest.mark.differs, pytest.mark.patience(1800)]

KINDS = ("classic", "quorum", "stream")
LARGEST = 16 * MIB
BACKLOG_BYTES = int(os.environ.get("WARREN_BACKLOG_MEGABYTES", "5000")) * 1_000_000
BACKUP_BYTES = 1_000_000_000
LONG = pytest.mark.long


@pytest.fixture
def cluster(size, tmp_path, request):
    with capped_cluster(tmp_path, size) as nodes:
        yield nodes
        print(f"\n{request.node.name}: peak MiB {[node.peak_memory // MIB for node in nodes]}")
    for node in nodes:
        shutil.rmtree(node.data_dir)


def declare(cluster, kind):
    Management(cluster[0].node.http).put(f"queues/%2F/{kind}", {"durable": True, "type": kind})


def address(cluster, turn):
    return cluster[turn % len(cluster)].node.amqp


def together(function, *arguments):
    pool = ThreadPoolExecutor(len(arguments[0]))
    try:
        return list(pool.map(function, *arguments))
    finally:
        pool.shutdown(wait=False)


def publish_all(cluster, batches):
    together(flood.publish, [address(cluster, turn) for turn in range(len(batches))], batches)


def drain_all(cluster, batches):
    def drain(queue):
        flood.drain(address(cluster, -1), [it for it in batches if it.queue == queue], queue == "stream")

    together(drain, list({batch.queue for batch in batches}))


@pytest.mark.parametrize(
    ("size", "publishers", "count"),
    [(1, 60, 1_500), pytest.param(1, 300, 2_000, marks=LONG), pytest.param(3, 300, 2_000, marks=LONG)],
)
def test_fast_publishers_are_slowed_down(cluster, publishers, count):
    for kind in KINDS:
        declare(cluster, kind)
    batches = [Batch(KINDS[publisher // 3 % 3], publisher, count, 4096) for publisher in range(publishers)]
    publish_all(cluster, batches)
    drain_all(cluster, batches)


@pytest.mark.parametrize(
    ("size", "count"), [(1, 1), pytest.param(1, 5, marks=LONG), pytest.param(3, 5, marks=LONG)]
)
def test_the_largest_messages_from_many_publishers_take_turns(cluster, count):
    for kind in KINDS:
        declare(cluster, kind)
    batches = [Batch(KINDS[publisher // 3 % 3], publisher, count, LARGEST) for publisher in range(18)]
    publish_all(cluster, batches)
    cluster[0].restart()
    drain_all(cluster, batches)


@pytest.mark.parametrize(
    ("size", "kind"),
    [(1, "classic"), (1, "stream"), pytest.param(1, "quorum", marks=LONG)]
    + [pytest.param(3, kind, marks=LONG) for kind in KINDS],
)
def test_consumers_that_stop_reading_hold_up_nobody_and_get_everything_later(cluster, kind):
    stalled, is_stream = 18, kind == "stream"
    declare(cluster, kind)
    flood.publish(address(cluster, 0), Batch(kind, 0, 1 if is_stream else stalled, LARGEST))
    Management(cluster[0].node.http).put("queues/%2F/other", {"durable": True})

    def use_another_queue():
        other = Batch("other", 1, 100, 1024)
        flood.publish(address(cluster, -1), other)
        flood.drain(address(cluster, -1), [other], False)

    # Nodes dial each other for messages at the first one, and stay connected.
    use_another_queue()
    descriptors = cluster[-1].descriptors()
    with ExitStack() as cleanup:
        consumers = [Consumer(address(cluster, -1), kind, 1, is_stream) for _ in range(stalled)]
        for consumer in consumers:
            cleanup.callback(consumer.close)
        readers = [StreamWire(cluster[-1].node.stream).open("/") for _ in range(stalled * is_stream)]
        for reader in readers:
            cleanup.callback(reader.close)
            assert reader.subscribe(0, kind) == Code.OK
        for client in [consumer.wire for consumer in consumers] + readers:
            assert client.reader.peek(1), "every delivery has begun"

        use_another_queue()

        numbers = sorted(consumer.take()[1] for consumer in consumers)
        assert numbers == ([0] * stalled if is_stream else list(range(stalled)))
        for reader in readers:
            assert flood.noise(LARGEST) in reader.expect(Key.DELIVER).rest
        for consumer in consumers:
            consumer.ack()
    eventually(lambda: cluster[-1].descriptors() <= descriptors)


@pytest.mark.parametrize("size", [1])
def test_messages_that_are_never_finished_cannot_fill_the_node(cluster):
    header = b"\0\x3c\0\0" + (100).to_bytes(8) + b"\x20\0" + bytes(120_000)
    with ExitStack() as cleanup:
        wires = [flood.connect(address(cluster, 0)) for _ in range(30)]
        for wire in wires:
            cleanup.callback(wire.close)
            for channel in range(2, 100):
                wire.send(spec.Channel.Open(), channel)
            for _ in range(2, 100):
                wire.expect(spec.Channel.OpenOk)

        def begin_messages(wire):
            for channel in range(2, 100):
                wire.send(spec.Basic.Publish(), channel)
                wire.send_frame(spec.FRAME_HEADER, header, channel)
            wire.send(spec.Basic.Qos())
            return wire.read().method

        answers = [begin_messages(wire) for wire in wires]
        assert isinstance(answers[0], spec.Basic.QosOk)
        assert answers[-1].reply_code == 506 and "no memory left for unfinished" in answers[-1].reply_text
        declare(cluster, "classic")
        small = Batch("classic", 0, 1, 1024)
        flood.publish(address(cluster, 0), small)
        flood.drain(address(cluster, 0), [small], False)


@LONG
@pytest.mark.parametrize(("size", "kind"), [(1, kind) for kind in KINDS] + [(3, "quorum")])
def test_a_backlog_far_larger_than_memory_survives_a_restart(cluster, kind):
    declare(cluster, kind)
    sizes = (4096, 65_536, 65_536, MIB, LARGEST)
    batches = [Batch(kind, turn, -(-BACKLOG_BYTES // len(sizes) // it), it) for turn, it in enumerate(sizes)]
    # Each from a publisher of its own, as they come back in no particular order.
    held = [Batch(kind, len(sizes) + turn, 1, LARGEST) for turn in range(10)]
    publish_all(cluster, held)
    stalled = [Consumer(address(cluster, turn), kind, 1, kind == "stream") for turn in range(len(held))]
    publish_all(cluster, batches)
    for consumer in stalled:
        consumer.close()
    cluster[0].restart()
    drain_all(cluster, held + batches)


@LONG
@pytest.mark.parametrize("kind", KINDS)
def test_a_backlog_far_larger_than_memory_is_backed_up_and_restored(tmp_path, kind):
    sizes = (4096, 65_536, LARGEST)
    batches = [Batch(kind, turn, -(-BACKUP_BYTES // len(sizes) // it), it) for turn, it in enumerate(sizes)]
    for verb in ("backup", "restore"):
        (tmp_path / verb).mkdir()
        with capped_node(tmp_path / verb) as node, memory_cgroup(CAP) as cgroup:
            if verb == "backup":
                declare([node], kind)
                publish_all([node], batches)
            node.peak_memory = 0
            program = Path(os.environ["WARREN_BIN"]).with_name("warrenctl")
            words = [program, "--url", f"http://{node.node.http}", verb, tmp_path / "file"]
            child, peak = subprocess.Popen([*cgroup.launcher, *words], stdout=subprocess.DEVNULL), 0
            while child.returncode is None:
                peak = max(peak, cgroup.anonymous_bytes())
                with suppress(subprocess.TimeoutExpired):
                    child.wait(SAMPLE_SECONDS)
            assert child.returncode == 0
            print(f"\n{verb} of {kind}: node {node.peak_memory // MIB} MiB, warrenctl {peak // MIB} MiB")
            if verb == "restore":
                drain_all([node], batches)
        shutil.rmtree(node.data_dir)
    (tmp_path / "file").unlink()
