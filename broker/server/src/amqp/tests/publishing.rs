use warren_core::metadata::{BindingSpec, Target};

use super::*;

fn confirming() -> Rig {
    let mut rig = Rig::new();
    ConfirmSelect { no_wait: true }.encode(1, &mut rig.batch);
    rig
}

#[test]
fn one_read_makes_one_pack_per_queue_and_a_slow_queue_delays_only_its_own_confirms() {
    let mut rig = confirming();
    for queue in ["a", "a", "b", "a"] {
        rig.publish(1, queue, false, b"x");
    }
    rig.publish(2, "a", false, b"x");
    rig.send();
    assert_eq!(rig.asked(), ["1 publish 4", "2 publish 1"]);
    assert_eq!(rig.heard(), NOTHING);
    rig.answer_first(Reply::Done);
    assert_eq!(rig.heard(), ["1 basic.ack ..2", "1 basic.ack 4"]);
    rig.answer_first(Reply::Done);
    assert_eq!(rig.heard(), ["1 basic.ack 3"]);
}

#[test]
fn a_mandatory_message_for_two_queues_is_answered_by_what_both_said() {
    #[track_caller]
    fn check(replies: [Reply; 2], in_contact: bool, expected: &[&str]) {
        let mut rig = confirming();
        let mut properties = Vec::new();
        Properties::default()
            .encode_with_headers(&Table::new().with("CC", vec!["b".into()]), &mut properties);
        BasicPublish { routing_key: b"a", mandatory: true, ..Default::default() }.encode(1, &mut rig.batch);
        write_content(&mut rig.batch, 1, 4096, &properties, b"x");
        rig.send();
        rig.in_contact = in_contact;
        for reply in replies {
            assert_eq!(rig.heard(), NOTHING);
            rig.answer_first(reply);
        }
        assert_eq!(rig.heard(), expected);
    }
    let gone = || Reply::Refused(Refusal::Gone);
    check([Reply::Done, Reply::Done], true, &["1 basic.ack 1"]);
    check([gone(), Reply::Done], false, &["1 basic.ack 1"]);
    check([Reply::Rejected(vec![0]), Reply::Done], true, &["1 basic.nack 1"]);
    check([Reply::Done, Reply::Refused(Refusal::Unavailable)], true, &["1 basic.nack 1"]);
    check([gone(), gone()], true, &["1 basic.return", "1 basic.ack 1"]);
    check([gone(), gone()], false, &["1 basic.nack 1"]);
}

#[test]
fn a_node_out_of_contact_nacks_what_it_cannot_route() {
    let mut rig = confirming();
    rig.in_contact = false;
    rig.publish(1, "unknown", false, b"x");
    rig.send();
    assert_eq!(rig.heard(), ["1 basic.nack 1"]);
}

#[test]
fn a_late_answer_does_not_confirm_a_message_of_a_reopened_channel() {
    let mut rig = confirming();
    rig.publish(1, "a", false, b"x");
    ChannelClose::default().encode(1, &mut rig.batch);
    ChannelOpen {}.encode(1, &mut rig.batch);
    ConfirmSelect { no_wait: true }.encode(1, &mut rig.batch);
    rig.publish(1, "b", false, b"x");
    rig.send();
    rig.answer_first(Reply::Done);
    assert_eq!(rig.heard(), ["1 channel.close-ok", "1 channel.open-ok"]);
}

#[test]
fn reading_pauses_while_too_much_is_unanswered() {
    let mut rig = Rig::new();
    for _ in 0..limits::UNANSWERED_BYTES / 500_000 + 1 {
        assert!(rig.connection.wants_input());
        rig.publish(1, "a", false, &vec![0; 500_000]);
        rig.send();
    }
    assert!(!rig.connection.wants_input() && rig.connection.needs_probing());
    rig.answer(Reply::Done);
    assert!(rig.connection.wants_input() && !rig.connection.needs_probing());
}

#[test]
fn a_wide_fan_out_goes_to_the_queues_a_part_at_a_time() {
    // The first size is copied for each queue, and the second is shared.
    for size in [10_000, 100_000] {
        let mut rig = confirming();
        for name in (0..50).map(|number| format!("q{number}")) {
            rig.apply(Command::DeclareQueue(QueueDeclaration::new("/", &name, site())));
            let (vhost, source, destination) = ("/".into(), "amq.fanout".into(), Target::Queue(name));
            rig.apply(Command::Bind(BindingSpec {
                vhost,
                source,
                destination,
                key: "".into(),
                arguments: Table::new(),
            }));
        }
        for _ in 0..40 {
            BasicPublish { exchange: b"amq.fanout", ..Default::default() }.encode(1, &mut rig.batch);
            write_content(&mut rig.batch, 1, 4096, Properties::NONE, &vec![0; size]);
        }
        rig.send();
        let mut copies = 0;
        while !rig.requests.is_empty() {
            let count = |request: &Request| {
                if let Op::Publish(pack) = &request.op { pack.messages().count() } else { 0 }
            };
            let in_flight: usize = rig.requests.iter().map(count).sum();
            assert!(in_flight * size <= 2 * limits::UNANSWERED_BYTES + 50 * size);
            copies += in_flight;
            rig.answer(Reply::Done);
        }
        assert_eq!(copies, 50 * 40);
        assert!(rig.heard().last().unwrap().ends_with("40"));
    }
}

#[test]
fn an_alarm_holds_publishes_in_order_even_through_a_close_and_spares_other_channels() {
    let mut rig = Rig::new();
    let consumer = rig.consume(2, "b", false);
    rig.connection.context.alarm = Some("low on disk");
    rig.deliver(consumer, 1..=1, b"x");
    assert_eq!(rig.heard(), ["2 basic.deliver 1"]);
    rig.publish(1, "a", false, b"x");
    rig.publish(1, "a", false, &vec![0; limits::BLOCKED_HELD_BYTES]);
    BasicAck { delivery_tag: 1, multiple: false }.encode(2, &mut rig.batch);
    rig.send();
    assert_eq!(rig.heard(), ["0 connection.blocked"]);
    assert!(!rig.connection.wants_input());

    rig.step(Connection::close_for_peer);
    rig.pass(limits::CLOSE_TIME * 2);
    assert_eq!(rig.asked(), ["2 Ack 1-1"]);
    rig.connection.context.alarm = None;
    rig.pass(Duration::ZERO);
    assert_eq!(rig.heard(), ["0 connection.unblocked"]);
    assert_eq!(rig.asked(), ["2 Ack 1-1", "2 Close", "1 publish 2"]);
}

#[test]
fn a_waiting_channel_keeps_its_order_and_holds_up_no_other() {
    let mut rig = Rig::new();
    QueueDeclare { queue: b"c", ..Default::default() }.encode(1, &mut rig.batch);
    rig.publish(1, "c", true, b"x");
    QueuePurge { queue: b"", no_wait: false }.encode(1, &mut rig.batch);
    rig.publish(1, "c", true, b"x");
    rig.publish(2, "a", false, b"x");
    rig.send();
    assert_eq!(rig.asked(), ["1 publish 1"]);
    rig.answer(Reply::Done);
    rig.finish_job();
    assert_eq!(rig.asked(), ["3 publish 1", "3 Purge"]);
    rig.answer_first(Reply::Done);
    rig.answer_first(Reply::Removed(1));
    assert_eq!(rig.asked(), ["3 publish 1"]);
    assert_eq!(rig.heard(), ["1 queue.declare-ok", "1 queue.purge-ok"]);
}

#[test]
fn declaring_a_queue_that_is_deleting_itself_makes_a_new_one() {
    let mut rig = Rig::new();
    QueueDeclare { queue: b"a", durable: true, ..Default::default() }.encode(1, &mut rig.batch);
    rig.publish(1, "a", false, b"x");
    rig.send();
    rig.answer(Reply::Refused(Refusal::Gone));
    rig.finish_job();
    rig.finish_job();
    assert_eq!(rig.heard(), ["1 queue.declare-ok"]);
    assert_eq!(rig.asked(), ["3 publish 1"]);
}

#[test]
fn a_commit_acks_only_once_its_publishes_are_safe() {
    #[track_caller]
    fn check(reply: Reply, asked: &str, heard: &str) {
        let mut rig = Rig::new();
        let consumer = rig.consume(1, "a", false);
        rig.deliver(consumer, 1..=1, b"x");
        TxSelect {}.encode(1, &mut rig.batch);
        BasicAck { delivery_tag: 1, multiple: false }.encode(1, &mut rig.batch);
        rig.publish(1, "b", false, b"x");
        TxCommit {}.encode(1, &mut rig.batch);
        rig.send();
        assert_eq!(rig.heard(), ["1 basic.deliver 1", "1 tx.select-ok"]);
        assert_eq!(rig.asked(), ["2 publish 1"]);
        rig.answer(reply);
        assert_eq!(rig.asked(), [asked]);
        assert_eq!(rig.heard(), [heard]);
    }
    check(Reply::Done, "1 Ack 1-1", "1 tx.commit-ok");
    check(Reply::Rejected(vec![0]), "1 Close", "1 channel.close 406");
}

#[test]
fn a_transaction_has_a_limit() {
    let mut rig = Rig::new();
    TxSelect {}.encode(1, &mut rig.batch);
    for _ in 0..(limits::STAGED_BYTES >> 20) + 2 {
        rig.publish(1, "a", false, &vec![0; 1 << 20]);
        rig.send();
    }
    assert_eq!(rig.heard(), ["1 tx.select-ok", "1 channel.close 406"]);
    rig.publish(2, "a", false, &vec![0; 1 << 20]);
    rig.send();
    assert_eq!(rig.asked(), ["1 publish 1"]);
}
