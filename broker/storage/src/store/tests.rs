use warren_core::codec;
use warren_core::ids::QueueId;
use warren_core::message::Parts;

use super::*;
use crate::MemoryDisk;
use crate::job::Written;

fn stored(id: MessageId) -> Stored {
    let body = id.to_string().repeat(id as usize % 7 * 300);
    let message = Message::new(&Parts { body: body.as_bytes(), ..Parts::default() });
    let facts = Facts {
        body_size: body.len() as u32,
        stored_size: message.as_bytes().len() as u32,
        failures: id as u32 % 3,
        expires_at: id.is_multiple_of(2).then_some(id),
    };
    Stored { id, facts, message }
}

fn segment(serial: u64) -> SegmentId {
    SegmentId { queue: QueueId(1), boot: 1, serial }
}

fn spill(store: &mut Store, disk: &MemoryDisk, serial: u64, ids: impl Iterator<Item = MessageId>) {
    ids.for_each(|id| store.put(stored(id)));
    store.spill(segment(serial)).unwrap().run(disk).unwrap();
    assert!(store.finish_spill(segment(serial)));
}

fn empty() -> (Store, MemoryDisk) {
    let disk = MemoryDisk::default();
    (Store::new(Arc::new(disk.clone()), SavedStore::default()), disk)
}

fn live(ids: Range<MessageId>) -> LiveSet {
    std::iter::once(ids).collect()
}

#[test]
fn spilled_messages_leave_memory_and_read_back_after_a_restart() {
    let (mut store, disk) = empty();
    let ids = || (0..1_000).filter(|id| id % 300 != 17);
    spill(&mut store, &disk, 1, ids());
    assert_eq!(store.resident_weight(), 0);
    store.put(stored(1_000));

    let saved = codec::decode(&codec::encode(&store.save())).unwrap();
    let mut store = Store::new(Arc::new(disk), saved);
    for id in ids().chain([1_000]).chain(ids().rev()) {
        assert_eq!(store.read(id).unwrap(), stored(id));
    }
}

#[test]
fn one_old_message_pins_only_itself() {
    let (mut store, disk) = empty();
    spill(&mut store, &disk, 1, 0..100);
    spill(&mut store, &disk, 2, 100..200);
    let first = store.collect(&live(5..6)).unwrap();
    assert_eq!(first, Collected { unused: vec![segment(2)], again: true });
    assert_eq!(store.collect(&live(5..6)).unwrap().unused, [segment(1)]);
    Job::Remove(vec![segment(1), segment(2)]).run(&disk).unwrap();
    assert_eq!(store.read(5).unwrap(), stored(5));
}

#[test]
fn a_segment_that_is_being_drained_is_not_rewritten() {
    let (mut store, disk) = empty();
    spill(&mut store, &disk, 1, 0..100);
    for head in 90..100 {
        assert_eq!(store.collect(&live(head..100)).unwrap().unused, []);
    }
}

#[test]
fn any_flipped_bit_in_a_segment_is_reported_and_never_read() {
    let name = segment(1).to_string();
    let (mut store, disk) = empty();
    spill(&mut store, &disk, 1, 7..9);
    for (offset, byte) in disk.read_all(&name).unwrap().into_iter().enumerate() {
        let mut file = disk.open(&name).unwrap();
        file.write(offset as u64, &[byte ^ 16]).unwrap();
        store.drop_cache();
        let error = store.read(7).and_then(|_| store.read(8)).expect_err("the damage went unnoticed");
        assert!(error.to_string().contains(&name), "{error}");
        file.write(offset as u64, &[byte]).unwrap();
    }
}

#[test]
fn a_segment_with_no_room_leaves_no_file_and_may_then_use_the_reserve() {
    let (mut store, disk) = empty();
    disk.allocate(crate::reserve::FILE, 1 << 20).unwrap();
    disk.set_capacity(Some(disk.used() + 10_000));
    (0..100).for_each(|id| store.put(stored(id)));
    let written = store.spill(segment(1)).unwrap().run(&disk).unwrap();
    assert!(matches!(written, Some(Written::NoRoom(_))));
    assert_eq!(disk.list().unwrap(), [crate::reserve::FILE]);

    store.cancel_spill(segment(1));
    let written = Job::Urgent(Box::new(store.spill(segment(2)).unwrap())).run(&disk).unwrap();
    assert!(matches!(written, Some(Written::Done(_))) && store.finish_spill(segment(2)));
    (0..100).for_each(|id| assert_eq!(store.read(id).unwrap(), stored(id)));
}

#[test]
fn a_segment_that_is_cut_anywhere_fails_the_check_at_the_start() {
    let name = segment(1).to_string();
    let (mut store, disk) = empty();
    spill(&mut store, &disk, 1, 7..9);
    store.save().check(&disk).unwrap();
    for size in (0..disk.size(&name).unwrap()).rev() {
        disk.open(&name).unwrap().resize(size).unwrap();
        let error = store.save().check(&disk).unwrap_err();
        assert!(matches!(error, StorageError::Damaged { file, .. } if file == name), "cut to {size}");
    }
}
