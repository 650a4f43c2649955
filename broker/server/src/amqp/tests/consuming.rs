use warren_core::queue::{CONSUMER_WINDOW, CancelReason};

use super::*;

#[test]
fn settlements_join_into_ranges_and_keep_their_place_among_publishes() {
    let mut rig = Rig::new();
    let consumer = rig.consume(1, "a", false);
    rig.deliver(consumer, 11..=17, b"x");
    BasicAck { delivery_tag: 2, multiple: true }.encode(1, &mut rig.batch);
    BasicAck { delivery_tag: 3, multiple: false }.encode(1, &mut rig.batch);
    BasicReject { delivery_tag: 5, requeue: true }.encode(1, &mut rig.batch);
    rig.publish(1, "a", false, b"x");
    BasicNack { delivery_tag: 0, multiple: true, requeue: true }.encode(1, &mut rig.batch);
    rig.send();
    assert_eq!(
        rig.asked(),
        ["1 Ack 11-13", "1 Fail 15-15", "1 publish 1", "1 Return 14-14", "1 Return 16-17"]
    );
}

#[test]
fn credit_and_automatic_acks_wait_for_the_socket_and_reading_does_not() {
    let mut rig = Rig::new();
    let consumer = rig.consume(1, "a", true);
    rig.deliver(consumer, 1..=2, &vec![0; CONSUMER_WINDOW as usize]);
    assert_eq!(rig.asked(), NOTHING);
    assert!(rig.connection.wants_input());
    rig.heard();
    assert_eq!(rig.asked(), ["1 Ack 1-2", "1 Credit"]);
}

#[test]
fn global_qos_is_shared_by_consumers_and_can_be_raised() {
    let mut rig = Rig::new();
    BasicQos { prefetch_count: 2, global: true, ..Default::default() }.encode(1, &mut rig.batch);
    let consumers = [rig.consume(1, "a", false), rig.consume(1, "b", false)];
    consumers.into_iter().for_each(|consumer| rig.deliver(consumer, 1..=2, b"x"));
    assert_eq!(rig.heard(), ["1 basic.qos-ok", "1 basic.deliver 1", "1 basic.deliver 2"]);

    BasicQos { prefetch_count: 3, global: true, ..Default::default() }.encode(1, &mut rig.batch);
    BasicCancel { consumer_tag: b"b", no_wait: false }.encode(1, &mut rig.batch);
    rig.send();
    assert_eq!(rig.asked(), ["1 prefetch 3", "2 prefetch 3", "2 Cancel"]);
    rig.answer(Reply::Done);
    assert_eq!(rig.heard(), ["1 basic.qos-ok", "1 basic.deliver 3", "1 basic.cancel-ok"]);
    assert_eq!(rig.asked(), ["2 Return 2-2"]);
}

#[test]
fn an_ack_after_the_queue_ended_its_consumer_is_harmless() {
    let mut rig = Rig::new();
    let consumer = rig.consume(1, "a", false);
    rig.deliver(consumer, 1..=1, b"x");
    rig.step(|connection| connection.on_event(Event::Cancelled { consumer, reason: CancelReason::Timeout }));
    BasicAck { delivery_tag: 1, multiple: false }.encode(1, &mut rig.batch);
    rig.send();
    assert_eq!(rig.heard(), ["1 basic.deliver 1", "1 basic.cancel"]);
}

#[test]
fn a_get_that_its_queue_never_answers_fails_and_gives_back_what_it_may_take() {
    let mut rig = Rig::new();
    BasicGet { queue: b"a", no_ack: false }.encode(1, &mut rig.batch);
    rig.send();
    rig.pass(limits::QUEUE_TIME);
    assert_eq!(rig.heard(), ["1 channel.close 404"]);
    assert_eq!(rig.asked(), ["1 Get", "1 Close"]);
}

#[test]
fn unread_deliveries_pause_reading_once_their_consumer_has_ended() {
    #[track_caller]
    fn check(end: impl FnOnce(&mut Vec<u8>)) {
        let mut rig = Rig::new();
        let consumer = rig.consume(1, "a", false);
        rig.deliver(consumer, 1..=1, &vec![0; limits::UNWRITTEN_BYTES]);
        assert!(rig.connection.wants_input());
        end(&mut rig.batch);
        rig.send();
        rig.answer(Reply::Done);
        assert!(!rig.connection.wants_input());
        rig.heard();
        assert!(rig.connection.wants_input());
    }
    check(|out| ChannelClose::default().encode(1, out));
    check(|out| BasicCancel { consumer_tag: b"a", no_wait: false }.encode(1, out));
}

#[test]
fn pipelined_gets_wait_for_the_client_to_read_and_not_for_an_alarm() {
    let mut rig = Rig::new();
    rig.connection.context.alarm = Some("low on memory");
    (0..3).for_each(|_| BasicGet { queue: b"a", no_ack: false }.encode(1, &mut rig.batch));
    rig.send();
    for _ in 0..2 {
        let Op::Get { consumer } = rig.requests[0].op else { panic!() };
        rig.deliver(consumer, 1..=1, &vec![0; limits::UNWRITTEN_BYTES / 2]);
        rig.answer(Reply::Counts { ready: 1, consumers: 0 });
    }
    assert_eq!(rig.asked(), NOTHING);
    assert_eq!(rig.heard(), ["1 basic.get-ok", "1 basic.get-ok"]);
    assert_eq!(rig.asked(), ["1 Get"]);
}

#[test]
fn closing_a_channel_counts_no_failure_for_what_global_qos_kept_back() {
    let mut rig = Rig::new();
    BasicQos { prefetch_count: 2, global: true, ..Default::default() }.encode(1, &mut rig.batch);
    let consumers = [rig.consume(1, "a", false), rig.consume(1, "b", false)];
    rig.deliver(consumers[0], 1..=1, b"x");
    rig.deliver(consumers[1], 1..=2, b"x");
    ChannelClose::default().encode(1, &mut rig.batch);
    rig.send();
    let of_second_queue: Vec<_> = rig.asked().into_iter().filter(|asked| asked.starts_with('2')).collect();
    assert_eq!(of_second_queue, ["2 Fail 1-1", "2 Return 2-2", "2 Close"]);
}

#[test]
fn delete_ok_comes_before_the_cancel_that_the_deletion_causes() {
    let mut rig = Rig::new();
    let consumer = rig.consume(1, "a", false);
    QueueDelete { queue: b"a", ..Default::default() }.encode(1, &mut rig.batch);
    rig.send();
    let (ticket, _) = rig.connection.context.jobs.remove(0);
    rig.step(|connection| {
        connection.on_event(Event::Cancelled { consumer, reason: CancelReason::QueueDeleted })
    });
    rig.step(|connection| connection.on_job_done(ticket, Answer::Queue(Reply::Removed(0))));
    assert_eq!(rig.heard(), ["1 queue.delete-ok", "1 basic.cancel"]);
}
