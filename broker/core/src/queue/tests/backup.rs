//! Reading a queue for a backup, and filling another from it.

use super::*;
use crate::backup::Piece;
use crate::stream::Record;

impl Rig {
    /// In pages of two.
    fn pieces(&self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for mut span in self.queue.mark().spans {
            while let page = self.queue.browse(span.clone(), 2)
                && !page.is_empty()
            {
                for (id, (handling, _)) in page {
                    let (facts, message) = self.store.0[&id].clone();
                    pieces.push(Piece::Message { message, expires_at: facts.expires_at, handling });
                    span.start = id + 1;
                }
            }
        }
        pieces
    }

    fn fill(&mut self, backup: u64, first: usize, pieces: &[Piece]) -> Reply {
        let restore = Restore { backup, first: first as u64, pieces: pieces.to_vec() };
        let outputs = self.send(Op::Restore(restore));
        self.queue.take_appended();
        self.restore_from_snapshot();
        match &outputs[..] {
            [Output::Reply { reply, .. }] => reply.clone(),
            other => panic!("expected one reply, got {other:?}"),
        }
    }
}

fn names(pieces: &[Piece]) -> Vec<u8> {
    let name = |piece: &Piece| match piece {
        Piece::Message { message, .. } => message.parts().routing_key[0],
        other => panic!("{other:?}"),
    };
    pieces.iter().map(name).collect()
}

fn with_messages(settings: Settings, count: u32) -> Rig {
    let mut rig = Rig::new(settings);
    (0..count).for_each(|name| _ = rig.send(publish(name, Parts { ttl: Some(500), ..Parts::default() })));
    rig
}

#[test]
fn unsettled_delayed_and_held_messages_are_carried_with_their_handling() {
    let settings = Settings {
        kind: QueueKind::Quorum,
        dead_letter: Some(DeadLetterTarget { exchange: "x".into(), routing_key: None, at_least_once: true }),
        retry: Some(Retry { when_failed: true, when_returned: false, min: 100, max: 100 }),
        ..Settings::default()
    };
    let mut source = with_messages(settings.clone(), 7);
    (0..5).for_each(|serial| _ = source.send(Op::Get { consumer: consumer(serial) }));
    for (serial, outcome) in (0..).zip([Outcome::Ack, Outcome::Reject, Outcome::Fail, Outcome::Return]) {
        source.send(Op::Settle { consumer: consumer(serial), first: 0, last: 0, outcome });
    }
    source.send(publish(9, Parts { priority: Some(9), ..Parts::default() }));
    let pieces = source.pieces();
    assert_eq!(names(&pieces), [9, 1, 2, 3, 4, 5, 6]);

    let mut target = Rig::new(settings);
    assert_eq!(target.fill(1, 0, &pieces), Reply::Restored(7));
    assert_eq!(target.queue.held(0).map(|(_, it)| target.name_of(&it.item)).collect::<Vec<_>>(), [1]);
    target.send(Op::Consume { consumer: consumer(1), options: ConsumeOptions::default() });
    let delivered = target.queue.unsettled(target.origin.node, consumer(1), 0..u64::MAX).map(|it| it.item);
    let seen =
        |it: Item| (target.name_of(&it), it.history.redelivered, it.history.failures, it.facts.expires_at);
    let at = Some(501);
    assert_eq!(
        delivered.map(seen).collect::<Vec<_>>(),
        [
            (2, true, 1, at),
            (3, true, 0, at),
            (4, true, 0, at),
            (9, false, 0, None),
            (5, false, 0, at),
            (6, false, 0, at)
        ]
    );
}

#[test]
fn a_converted_queues_older_messages_stay_ahead() {
    let mut rig = with_messages(Settings::default(), 2);
    let settings = Settings { kind: QueueKind::Quorum, ..Settings::default() };
    rig.apply(Command::Configure { settings, metadata_index: 2 });
    let earlier = rig.queue.mark();
    rig.send(publish(3, Parts { priority: Some(0), ..Parts::default() }));
    rig.send(publish(2, Parts::default()));
    assert_eq!(names(&rig.pieces()), [0, 1, 2, 3]);
    assert_eq!(rig.queue.mark().since(&earlier).into_iter().flatten().count(), 2);
}

#[test]
fn each_piece_is_taken_once_and_in_order_and_only_by_a_queue_that_was_empty() {
    let (pieces, mut rig) = (with_messages(Settings::default(), 6).pieces(), Rig::new(Settings::default()));
    for (range, taken) in [(0..2, 2), (0..2, 2), (4..6, 2), (1..4, 4), (0..6, 6)] {
        assert_eq!(rig.fill(1, range.start, &pieces[range]), Reply::Restored(taken));
    }
    assert_eq!(rig.pieces(), pieces);
    assert_eq!(rig.fill(2, 0, &pieces), Reply::Refused(Refusal::NotEmpty));
    rig.send(Op::Purge);
    assert_eq!(rig.fill(1, 0, &pieces), Reply::Restored(6));
    assert_eq!(rig.pieces(), []);
}

#[test]
fn a_length_limit_stops_a_restore_and_drops_nothing() {
    let pieces = with_messages(Settings::default(), 6).pieces();
    for kind in [QueueKind::Classic, QueueKind::Quorum] {
        for overflow in [Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx] {
            let mut rig = Rig::new(Settings { kind, overflow, max_length: Some(3), ..Settings::default() });
            let room = 3 + usize::from((kind, overflow) == (QueueKind::Quorum, Overflow::RejectPublish));
            assert_eq!(rig.fill(1, 0, &pieces), Reply::Restored(room as u64));
            assert_eq!(rig.pieces(), pieces[..room]);
            rig.apply(Command::Configure {
                settings: Settings { kind, ..Settings::default() },
                metadata_index: 2,
            });
            assert_eq!(rig.fill(1, 0, &pieces), Reply::Restored(6));
            assert_eq!(rig.pieces(), pieces);
        }
    }
}

#[test]
fn a_stream_keeps_its_offsets_and_takes_nothing_behind_a_publisher() {
    use warren_protocol::stream::PublishedBuilder;

    let mut builder = PublishedBuilder::default();
    builder.push(None, |out| out.push(0));
    let messages = builder.finish();
    let chunk = |offset| Piece::Chunk(Record::new(&messages.iter().collect::<Vec<_>>(), offset, 5, 16, 0));
    let bounds = |rig: &Rig| rig.queue.stream_bounds().first..rig.queue.stream_bounds().next;
    let mut rig = Rig::new(Settings { kind: QueueKind::Stream, ..Settings::default() });
    assert_eq!(
        rig.fill(1, 0, &with_messages(Settings::default(), 1).pieces()),
        Reply::Refused(Refusal::WrongKind)
    );
    assert_eq!(rig.fill(1, 0, &[chunk(70), chunk(71), chunk(71)]), Reply::Restored(2));
    assert_eq!(bounds(&rig), 70..72);
    assert_eq!(rig.fill(1, 2, &[chunk(90), chunk(u64::MAX - 1)]), Reply::Restored(3));
    assert_eq!(bounds(&rig), 90..91);

    rig.send(Op::Stream(crate::stream::StreamOp::Append { publisher: None, messages: messages.clone() }));
    assert_eq!(rig.fill(1, 3, &[chunk(200)]), Reply::Restored(3));
    assert_eq!(bounds(&rig), 90..92);
}

#[test]
fn a_restart_repeats_no_id_and_a_queue_that_began_again_is_read_whole() {
    let mut rig = with_messages(Settings::default(), 3);
    let earlier = rig.queue.mark();
    let fresh = |rig: &Rig| rig.queue.mark().since(&earlier).into_iter().flatten().count();
    rig.apply(Command::Restart { epoch: 2 });
    assert_eq!(fresh(&rig), 0);
    rig.send(publish(3, Parts::default()));
    assert_eq!(fresh(&rig), 1);

    for (epoch, count) in [((1 << 32) + 1, 5), (2, 2)] {
        let mut other = with_messages(Settings::default(), count);
        other.apply(Command::Restart { epoch });
        assert_eq!(fresh(&other), count as usize);
    }
}

#[test]
fn pages_that_follow_a_loss_are_taken_once_and_push_no_message_out() {
    let pieces = with_messages(Settings::default(), 8).pieces();
    for (overflow, kept, left_out) in
        [(Overflow::RejectPublish, &[0, 1, 4, 5, 6, 7][..], 0), (Overflow::DropHead, &[0, 1, 4, 5, 6], 1)]
    {
        let mut rig = Rig::new(Settings { overflow, max_length: Some(5), ..Settings::default() });
        rig.fill(1, 0, &pieces[..2]);
        let mut lacking = 0;
        for (sequence, first) in [(3, 4), (4, 4), (5, 6)] {
            let restore = Restore { backup: 1, first: first as u64, pieces: pieces[first..][..2].to_vec() };
            let command = Command::Batch(rig.batch(sequence, vec![Op::Restore(restore)]));
            let entry = Entry { at: 1, command };
            assert_eq!(entry.messages().count(), 2);
            let Ok(count) = rig.queue.apply_after_loss(&entry, &mut rig.store);
            lacking += count;
        }
        assert_eq!((&names(&rig.pieces())[..], lacking), (kept, left_out));
        assert_eq!(rig.queue.mark().restored.map(|it| it.taken), Some(8 - left_out));
    }
}
