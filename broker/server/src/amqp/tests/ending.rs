use warren_protocol::amqp091::ReplyCode;

use super::*;
use crate::amqp::channel::State;
use crate::front::error::Error;

#[test]
fn close_ok_follows_the_queues_answers_or_a_time_limit() {
    for answered in [true, false] {
        let mut rig = Rig::new();
        rig.consume(1, "a", false);
        rig.consume(1, "b", false);
        ChannelClose::default().encode(1, &mut rig.batch);
        rig.send();
        assert_eq!(rig.asked(), ["1 Close", "2 Close"]);
        rig.answer_first(Reply::Done);
        assert_eq!(rig.heard(), NOTHING);
        if answered {
            rig.answer_first(Reply::Done)
        } else {
            rig.pass(limits::CLOSE_TIME)
        }
        assert_eq!(rig.heard(), ["1 channel.close-ok"]);
    }
}

#[test]
fn a_dropped_socket_still_delivers_its_held_frames_and_then_returns_the_rest() {
    let mut rig = Rig::new();
    let (manual, automatic) = (rig.consume(1, "a", false), rig.consume(2, "b", true));
    rig.deliver(manual, 1..=2, b"x");
    rig.deliver(automatic, 1..=2, b"x");
    QueueDeclare { queue: b"c", no_wait: true, ..Default::default() }.encode(1, &mut rig.batch);
    rig.publish(1, "c", false, b"x");
    BasicAck { delivery_tag: 1, multiple: false }.encode(1, &mut rig.batch);
    rig.send();
    rig.step(|connection| connection.lose("test"));
    rig.finish_job();
    assert_eq!(rig.asked(), ["1 Ack 1-1", "1 Close", "2 Close", "3 publish 1"]);
    assert!(!rig.connection.has_ended());
    rig.answer(Reply::Done);
    assert!(rig.connection.has_ended());
}

#[test]
fn a_shutdown_sends_the_confirms_that_it_owes_first() {
    let mut rig = Rig::new();
    ConfirmSelect { no_wait: true }.encode(1, &mut rig.batch);
    rig.publish(1, "a", false, b"x");
    rig.send();
    rig.step(|connection| connection.force_close(Error::new(ReplyCode::ConnectionForced, "shutdown")));
    rig.answer(Reply::Done);
    assert_eq!(rig.heard(), ["1 basic.ack 1", "0 connection.close 320"]);
    assert!(!rig.connection.has_ended());
    rig.pass(limits::CLOSE_TIME);
    assert!(rig.connection.has_ended());
}

#[test]
fn frames_out_of_place_close_the_connection() {
    #[track_caller]
    fn check(code: u16, write: impl FnOnce(&mut Vec<u8>)) {
        let mut rig = Rig::new();
        write(&mut rig.batch);
        rig.send();
        assert_eq!(rig.heard(), [format!("0 connection.close {code}")]);
    }
    check(501, |out| out.extend([1, 0, 1, 0xff, 0, 0, 0]));
    check(503, |out| BasicQos::default().encode(0, out));
    check(503, |out| BasicQosOk {}.encode(1, out));
    check(504, |out| BasicQos::default().encode(3, out));
    check(504, |out| ChannelOpen {}.encode(1, out));
    check(505, |out| write_content(out, 1, 4096, Properties::NONE, b"x"));
    check(505, |out| (0..2).for_each(|_| BasicPublish::default().encode(1, out)));
    check(540, |out| ChannelFlow { active: false }.encode(1, out));
}

/// However a client and its queues behave, a connection ends, and closes every consumer that it began.
#[test]
fn any_sequence_of_frames_and_answers_ends_cleanly() {
    for seed in 0..300 {
        let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let (mut open, mut number) = (Vec::new(), 0);
        for turn in 0..100 {
            if turn == 80 {
                rig.step(|connection| connection.lose("test"));
            }
            if rig.connection.wants_input() {
                random_frames(&mut rig, &mut rng);
                let batch = std::mem::take(&mut rig.batch);
                rig.step(|connection| assert!(connection.on_input(&batch) <= batch.len()));
            }
            for Request { op, ticket, .. } in std::mem::take(&mut rig.requests) {
                let reply = match op {
                    Op::Consume { consumer, .. } => {
                        open.push(consumer);
                        Reply::Done
                    }
                    Op::Cancel { consumer } | Op::Close { consumer } => {
                        open.retain(|&other| other != consumer);
                        Reply::Done
                    }
                    _ if rng.u8(..8) == 0 => {
                        Reply::Refused(rng.choice([Refusal::Gone, Refusal::Unavailable]).unwrap())
                    }
                    Op::Count { .. } | Op::Get { .. } => Reply::Counts { ready: 0, consumers: 0 },
                    _ => Reply::Done,
                };
                ticket.into_iter().for_each(|ticket| {
                    rig.step(|connection| {
                        connection.on_event(Event::Replied { ticket, reply: reply.clone() })
                    });
                });
            }
            if let Some(&consumer) = rng.choice(&open) {
                number += 1;
                rig.deliver(consumer, number..=number, b"x");
            }
            if !rig.connection.context.jobs.is_empty() {
                rig.finish_job();
            }
            rig.heard();
            rig.pass(Duration::from_secs(1));
        }
        assert!(rig.connection.has_ended() && open.is_empty(), "seed {seed}");
    }
}

fn random_frames(rig: &mut Rig, rng: &mut fastrand::Rng) {
    for _ in 0..rng.usize(..4) {
        let (channel, name, flag) = (rng.u16(1..=2), rng.choice(["a", "b", "c"]).unwrap(), rng.bool());
        let (queue, out) = (name.as_bytes(), &mut rig.batch);
        match rng.u8(..14) {
            0 => BasicConsume { queue, no_ack: flag, ..Default::default() }.encode(channel, out),
            1 => BasicGet { queue, no_ack: flag }.encode(channel, out),
            2 => BasicAck { delivery_tag: 0, multiple: true }.encode(channel, out),
            3 => BasicNack { delivery_tag: rng.u64(..3), multiple: true, requeue: flag }.encode(channel, out),
            4 => {
                BasicQos { prefetch_count: rng.u16(..3), global: flag, prefetch_size: 0 }.encode(channel, out)
            }
            5 => QueueDeclare { queue, durable: true, ..Default::default() }.encode(channel, out),
            6 if flag => TxSelect {}.encode(channel, out),
            6 => ConfirmSelect::default().encode(channel, out),
            7 if flag => TxCommit {}.encode(channel, out),
            7 => TxRollback {}.encode(channel, out),
            8 | 9 => {
                let is_open = matches!(rig.connection.channels.get(usize::from(channel)), Some(Some(open)) if open.state == State::Open);
                if is_open {
                    ChannelClose::default().encode(channel, out)
                } else {
                    ChannelCloseOk {}.encode(channel, out)
                }
                ChannelOpen {}.encode(channel, out);
            }
            10 if rng.u8(..16) == 0 && !out.is_empty() => {
                let position = rng.usize(..out.len());
                out[position] = rng.u8(..);
            }
            _ => rig.publish(channel, name, flag, b"x"),
        }
    }
}

#[test]
fn channel_max_limits_how_many_channels_are_open_and_not_their_numbers() {
    let mut rig = Rig::new();
    rig.connection.context.channel_max = 3;
    ChannelOpen {}.encode(u16::MAX, &mut rig.batch);
    BasicGet { queue: b"a", no_ack: false }.encode(u16::MAX, &mut rig.batch);
    rig.send();
    rig.pass(limits::QUEUE_TIME);
    ChannelOpen {}.encode(3, &mut rig.batch);
    rig.send();
    assert_eq!(rig.heard(), ["65535 channel.open-ok", "65535 channel.close 404", "0 connection.close 530"]);
}

#[test]
fn close_ok_is_sent_only_if_the_frames_before_the_close_were_handled() {
    for in_time in [true, false] {
        let mut rig = Rig::new();
        QueueDeclare { queue: b"c", no_wait: true, ..Default::default() }.encode(1, &mut rig.batch);
        rig.publish(1, "c", false, b"x");
        ConnectionClose::default().encode(0, &mut rig.batch);
        rig.send();
        rig.pass(if in_time { limits::CLOSE_TIME * 2 } else { limits::QUEUE_TIME });
        rig.finish_job();
        if in_time {
            assert_eq!(rig.asked(), ["3 publish 1"]);
        } else {
            assert_eq!(rig.heard(), ["0 connection.close 541"]);
        }
        rig.pass(limits::CLOSE_TIME);
        assert!(rig.connection.has_ended());
        assert_eq!(rig.connection.last_words(), in_time);
    }
}
