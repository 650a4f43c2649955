//! Seeded damage to a lone node's directory, with the node's own state machines on both sides of it.

use std::collections::{BTreeSet, VecDeque};

use warren_core::access::PasswordHash;
use warren_core::backup::Piece;
use warren_core::codec;
use warren_core::ids::{ClientId, ConsumerId};
use warren_core::message::{Pack, PackBuilder, Parts};
use warren_core::metadata::{Command, Metadata, QueueDeclaration};
use warren_core::policy::kind_name;
use warren_core::queue::{Handling, Op, Outcome, QueueKind, Restore};
use warren_core::roster::Site;
use warren_storage::MemoryDisk;
use warren_storage::stream::LogReader;

use super::*;
use crate::client::{Event, Request};
use crate::contacts::Vitals;
use crate::founding::Charter;
use crate::group::{LogEntry, Vote};
use crate::journal::METADATA;
use crate::{ControlInput, Effect, Node, NodeOptions, ShardInput, TICK};

const KINDS: [QueueKind; 3] = [QueueKind::Classic, QueueKind::Quorum, QueueKind::Stream];
const PACK: u64 = 4;
const MARK: &[u8] = b"number";
const REAL: Options = Options { dry_run: false, detach: true, seed: 1 };

/// A node whose every effect is performed at once.
struct Host {
    node: Node,
    disk: MemoryDisk,
    now: u64,
    metadata: Arc<Metadata>,
    logs: BTreeMap<QueueId, LogReader>,
    events: Vec<Event>,
}

impl Host {
    fn start(disk: &MemoryDisk) -> Result<Self> {
        let password_hash = PasswordHash::new(b"guest", [0; 4]);
        let options = NodeOptions {
            name: "alone".to_owned(),
            address: "alone:25672".to_owned(),
            shards: 1,
            wal_bytes: 48 << 10,
            reserve_bytes: 0,
            initialise: Command::Initialise { user: "guest".to_owned(), password_hash, loopback_only: true },
            seed: 7,
        };
        let mut node = Node::start(Arc::new(disk.clone()), options, 1)?;
        let charter = Charter::new(ClusterId(1), vec![node.control.status().node.clone()]);
        let mut effects = std::mem::take(&mut node.effects);
        effects.push(Effect::Control(ControlInput::Establish(charter)));
        let (metadata, logs, events) = Default::default();
        let mut host = Self { node, disk: disk.clone(), now: 1, metadata, logs, events };
        host.perform(effects)?;
        host.tick()?;
        assert!(host.node.control.status().ready);
        Ok(host)
    }

    fn perform(&mut self, effects: Vec<Effect>) -> Result<()> {
        let (mut effects, node) = (VecDeque::from(effects), &mut self.node);
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Append(append) => {
                    effects.extend(node.writer.write(vec![append])?);
                    effects.extend(node.writer.tidy()?);
                }
                Effect::Segment { job, .. } => {
                    effects.extend(job.run(&self.disk)?.map(|it| Effect::Shard(0, ShardInput::Spilled(it))))
                }
                Effect::Control(input) => {
                    node.control.handle(input, self.now)?;
                    effects.extend(node.control.flush()?);
                }
                Effect::Shard(_, input) => {
                    node.shards[0].handle(input, self.now)?;
                    effects.extend(node.shards[0].flush(self.now)?);
                }
                Effect::Events { events, .. } => self.events.extend(events),
                Effect::Metadata(metadata) => self.metadata = metadata,
                Effect::Stream { queue, log } => self.logs.extend(log.map(|log| (queue, log))),
                _ => {}
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        self.now += TICK;
        self.perform(vec![
            Effect::Control(ControlInput::Tick(Vitals::default())),
            Effect::Shard(0, ShardInput::Tick),
        ])
    }

    fn request(&mut self, queue: QueueId, op: Op) -> Result<()> {
        let requests = vec![Request { queue, op, ticket: None }];
        self.perform(vec![Effect::Shard(0, ShardInput::Requests { client: ClientId(1), requests })])
    }

    fn take(&mut self, queue: QueueId) -> Result<Option<u64>> {
        self.now += 1;
        let consumer = ConsumerId { client: ClientId(1), serial: self.now };
        self.request(queue, Op::Get { consumer })?;
        self.request(queue, Op::Settle { consumer, first: 0, last: 0, outcome: Outcome::Ack })?;
        Ok(self.events.drain(..).find_map(|event| match event {
            Event::Delivered { deliveries, .. } => Some(number_in(deliveries[0].message.as_bytes())),
            _ => None,
        }))
    }

    /// The numbers in each queue, whatever its name.
    fn drain(mut self) -> Result<BTreeMap<(String, String), Vec<u64>>> {
        let mut all = BTreeMap::new();
        for queue in self.metadata.clone().queues() {
            let numbers: &mut Vec<u64> =
                all.entry((queue.vhost.to_string(), queue.name.to_string())).or_default();
            let Some(log) = self.logs.get(&queue.id) else {
                while let Some(number) = self.take(queue.id)? {
                    numbers.push(number);
                }
                continue;
            };
            let mut offset = 0;
            while let Some(placed) = log.read(offset, 1)?.pop() {
                offset = placed.record.chunk().end_offset();
                let starts =
                    placed.record.as_bytes().windows(MARK.len() + 8).filter(|it| it.starts_with(MARK));
                numbers.extend(starts.map(number_in));
            }
        }
        Ok(all)
    }
}

fn number_in(bytes: &[u8]) -> u64 {
    let start = bytes.windows(MARK.len()).position(|it| it == MARK).unwrap() + MARK.len();
    u64::from_be_bytes(bytes[start..start + 8].try_into().unwrap())
}

/// A node with an empty queue of each kind.
fn declare(disk: &MemoryDisk) -> Result<Host> {
    let mut host = Host::start(disk)?;
    for kind in KINDS {
        let site = Site { node: host.node.me.node, unreachable: Vec::new() };
        let mut declaration = QueueDeclaration::new("/", kind_name(kind), site);
        declaration.arguments.insert("x-queue-type", kind_name(kind));
        if kind == QueueKind::Stream {
            declaration.arguments.insert("x-stream-max-segment-size-bytes", 20_000_i64);
        }
        let command = Command::DeclareQueue(declaration);
        host.perform(vec![Effect::Control(ControlInput::Change { command, ticket: None })])?;
    }
    Ok(host)
}

fn pack_from(first: u64) -> Pack {
    let mut pack = PackBuilder::default();
    for number in first..first + PACK {
        let body = [MARK, &number.to_be_bytes(), &[0; 400]].concat();
        pack.push(&Parts { body: &body, properties: &[0, 0], ..Parts::default() });
    }
    pack.finish()
}

/// For each kind, the numbers that its queue holds. Each kind has a range of its own.
fn fill(disk: &MemoryDisk, random: &mut fastrand::Rng) -> Result<[std::ops::Range<u64>; 3]> {
    let mut host = declare(disk)?;
    let mut held = [0..0, 10_000..10_000, 20_000..20_000];
    for _ in 0..random.u32(20..250) {
        let index = random.usize(..3);
        let (queue, numbers) = (QueueId(index as u64 + 1), &mut held[index]);
        if KINDS[index] != QueueKind::Stream && random.u8(..3) == 0 {
            numbers.start += u64::from(host.take(queue)?.is_some());
        } else {
            host.request(queue, Op::Publish(pack_from(numbers.end)))?;
            numbers.end += PACK;
        }
        host.tick()?;
    }
    host.node.writer.rest()?;
    Ok(held)
}

fn copy(disk: &MemoryDisk) -> MemoryDisk {
    let copy = MemoryDisk::default();
    for (name, bytes) in contents(disk) {
        let mut file = copy.open(&name).unwrap();
        file.write(0, &bytes).and_then(|()| file.sync()).unwrap();
    }
    copy.sync_names().unwrap();
    copy
}

fn contents(disk: &MemoryDisk) -> BTreeMap<String, Vec<u8>> {
    disk.list().unwrap().into_iter().map(|name| (name.clone(), disk.read_all(&name).unwrap())).collect()
}

/// Returns the file's name, and whether it was cut.
fn harm(disk: &MemoryDisk, random: &mut fastrand::Rng) -> (String, bool) {
    let kind =
        random.choice(["identity", "wal-0", "wal-0", "wal-0", ".segment", ".segment", ".chunks", ".index"]);
    let files = contents(disk);
    let of_kind = Vec::from_iter(files.iter().filter(|(name, _)| name.contains(kind.unwrap())));
    let Some((name, bytes)) = random.choice(of_kind) else { return harm(disk, random) };
    // Headers and checkpoints come first, and are small.
    let limit = random.choice([60, 3_000, usize::MAX, usize::MAX]).unwrap();
    let (position, is_cut) = (random.usize(..bytes.len().min(limit)), random.u8(..4) == 0);
    let mut file = disk.open(name).unwrap();
    match is_cut {
        true => file.resize(position as u64).unwrap(),
        false => file.write(position as u64, &[bytes[position] ^ (1 << random.u8(..8))]).unwrap(),
    }
    file.sync().unwrap();
    (name.clone(), is_cut)
}

fn salvage(disk: &MemoryDisk, options: Options) -> Result<Report> {
    run(Arc::new(disk.clone()), options)
}

fn check_one_harm(seed: u64, whole: &MemoryDisk, held: &[std::ops::Range<u64>; 3]) -> Result<()> {
    let (disk, mut random) = (copy(whole), fastrand::Rng::with_seed(seed));
    let (file, is_cut) = harm(&disk, &mut random);
    let before = contents(&disk);
    let foreseen = salvage(&disk, Options { dry_run: true, ..REAL })?;
    assert!(contents(&disk) == before, "seed {seed}: a dry run wrote");
    let report = salvage(&disk, REAL)?;
    let context = format!("seed {seed}, {file}, cut: {is_cut}\n{report}");
    assert_eq!(format!("{:?}", foreseen.queues), format!("{:?}", report.queues), "{context}");
    match &report.kept_as {
        Some(prefix) => assert!(contents(&disk)[&format!("{prefix}{file}")] == before[&file], "{context}"),
        None => assert!(contents(&disk) == before, "{context}"),
    }
    assert_eq!(salvage(&disk, REAL)?.verdict, Verdict::Healthy, "{context}");

    let found = Host::start(&disk)?.drain()?;
    for ((vhost, name), numbers) in &found {
        assert!(numbers.is_sorted_by(|a, b| a < b), "{name} has {numbers:?}: {context}");
        let fate = report.queues.iter().find(|it| (&it.vhost, &it.name) == (vhost, name));
        assert!(fate.is_none_or(|it| it.saved == numbers.len() as u64), "{name}: {context}");
    }
    // The spare stands in for a lost checkpoint, unless it was cut to give room back.
    let spare = &before[wal::SPARE];
    let is_spare_cut = u64::from_le_bytes(spare[28..36].try_into().unwrap()) > spare.len() as u64;
    let everything: BTreeSet<u64> = found.values().flatten().copied().collect();
    for (kind, held) in KINDS.into_iter().zip(held) {
        let missing = held.clone().filter(|number| !everything.contains(number)).count() as u64;
        match report.queues.iter().find(|it| it.name == kind_name(kind)) {
            Some(fate) if fate.log_loss.is_none() && !fate.may_repeat => {
                assert_eq!(missing, fate.lost_count(), "{kind:?}: {context}")
            }
            Some(fate) if fate.log_loss.is_none() => assert!(missing <= fate.lost_count(), "{context}"),
            None if report.notes.is_empty() => {
                let numbers = &found[&("/".to_owned(), kind_name(kind).to_owned())];
                assert!(numbers.iter().copied().eq(held.clone()), "{kind:?}: {context}")
            }
            // One batch is lost, and here a batch has one pack at most.
            _ => assert!(is_cut || is_spare_cut || missing <= PACK, "{kind:?} lacks {missing}: {context}"),
        }
    }
    Ok(())
}

#[test]
fn salvage_saves_all_but_what_it_reports_and_leaves_a_directory_that_starts() {
    let seeds = std::env::var("WARREN_SALVAGE_SEEDS").map_or(80, |seeds| seeds.parse().unwrap());
    for first in (0..seeds).step_by(20) {
        let disk = MemoryDisk::default();
        let held = fill(&disk, &mut fastrand::Rng::with_seed(first)).unwrap();
        assert_eq!(salvage(&disk, REAL).unwrap().verdict, Verdict::Healthy);
        for seed in first..first + 20 {
            check_one_harm(seed, &disk, &held).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
    }
}

#[test]
fn a_salvage_that_loses_power_at_any_step_can_be_repeated() {
    let (damaged, mut random) = (MemoryDisk::default(), fastrand::Rng::with_seed(3));
    fill(&damaged, &mut random).unwrap();
    for (name, bytes) in contents(&damaged).into_iter().filter(|(name, _)| name != wal::SPARE) {
        let position = bytes.len().min(8_000) / 2;
        damaged.open(&name).unwrap().write(position as u64, &[!bytes[position]]).unwrap();
    }
    let undisturbed = copy(&damaged);
    salvage(&undisturbed, REAL).unwrap();
    let (files, expected) =
        (undisturbed.list().unwrap(), Host::start(&undisturbed).unwrap().drain().unwrap());
    assert!(expected.values().all(|numbers| !numbers.is_empty()));

    for step in 0.. {
        let disk = copy(&damaged);
        disk.fail_after(step);
        if salvage(&disk, REAL).is_ok() {
            return assert!(step > 20);
        }
        disk.lose_power(&mut random);
        if salvage::is_unfinished(&disk).unwrap() {
            assert!(matches!(Host::start(&disk), Err(StorageError::UnfinishedSalvage)));
        }
        salvage(&disk, REAL).unwrap();
        assert_eq!(disk.list().unwrap(), files, "step {step}");
        if step % 4 == 0 {
            assert_eq!(Host::start(&disk).unwrap().drain().unwrap(), expected, "step {step}");
        }
    }
}

fn drain_one(disk: &MemoryDisk, kind: QueueKind) -> Result<Vec<u64>> {
    Ok(Host::start(disk)?.drain()?.remove(&("/".to_owned(), kind_name(kind).to_owned())).unwrap())
}

/// Four pages of a backup, with one pack in each.
fn pages(queue: QueueId, kind: QueueKind) -> Result<Vec<Restore>> {
    let (mut source, mut pages) = (declare(&MemoryDisk::default())?, Vec::new());
    for page in 0..4 {
        let pack = pack_from(page * PACK);
        let piece = |message| Piece::Message { message, expires_at: None, handling: Handling::default() };
        let mut pieces: Vec<Piece> = pack.messages().map(piece).collect();
        if kind == QueueKind::Stream {
            source.request(queue, Op::Publish(pack))?;
            source.tick()?;
            pieces = vec![Piece::Chunk(source.logs[&queue].read(page * PACK, 1)?.remove(0).record)];
        }
        pages.push(Restore { backup: 1, first: page * pieces.len() as u64, pieces });
    }
    Ok(pages)
}

#[test]
fn restored_pages_behind_a_damaged_one_are_kept_and_the_restore_goes_on() -> Result<()> {
    for ((queue, kind), lost) in (1..).map(QueueId).zip(KINDS).flat_map(|it| [(it, 0), (it, 1)]) {
        let (disk, pages) = (MemoryDisk::default(), pages(queue, kind)?);
        let restore = |mut host: Host, pages: &[Restore]| {
            for page in pages {
                host.request(queue, Op::Restore(page.clone()))?;
                host.tick()?;
            }
            host.node.writer.rest().map(drop)
        };
        restore(declare(&disk)?, &pages[..3])?;
        let wanted = [MARK, &(lost * PACK).to_be_bytes()].concat();
        for (name, bytes) in contents(&disk) {
            if let Some(position) = bytes.windows(wanted.len()).position(|it| it == wanted) {
                disk.open(&name).unwrap().write(position as u64, b"?").unwrap();
            }
        }

        let report = salvage(&disk, REAL)?;
        let fate = report.queues.iter().find(|it| it.kind == kind).unwrap();
        assert_eq!(fate.saved, 2 * PACK, "{report}");
        if kind == QueueKind::Stream {
            assert_eq!(fate.lost, Vec::from_iter((lost == 1).then_some(PACK..2 * PACK)), "{report}");
        } else {
            assert_eq!(fate.log_loss, Some(PACK), "{report}");
        }
        restore(Host::start(&disk)?, &pages)?;
        let expected = Vec::from_iter((0..4 * PACK).filter(|number| number / PACK != lost));
        assert_eq!(drain_one(&disk, kind)?, expected, "{report}");
    }
    Ok(())
}

#[test]
fn a_node_whose_log_shows_a_peer_after_a_loss_is_not_taken_for_a_lone_one() -> Result<()> {
    #[derive(serde::Serialize)]
    struct Proposal {
        origin: Incarnation,
        serial: u64,
        command: Command,
    }
    let whole = MemoryDisk::default();
    let me = declare(&whole)?.node.me;
    let proposal = |node| {
        let command = Command::PutVhost(Default::default());
        codec::encode(&Proposal { origin: Incarnation { node, ..me }, serial: 1_000, command })
    };
    for (changes_members, data, verdict) in [
        (false, proposal(me.node), Verdict::Repaired),
        (false, proposal(NodeId::from_random(99)), Verdict::Refused),
        (true, Vec::new(), Verdict::Refused),
    ] {
        let disk = copy(&whole);
        let entries = vec![LogEntry { index: 1_000, term: 9, changes_members, data: data.into() }];
        let record = codec::encode(&Record::Append { group: METADATA, vote: Vote::default(), entries });
        let mut log = wal::replay(&disk, |_, _| Ok(()))?.resume(Arc::new(disk.clone()), 4_096, 1)?;
        log.append([&(record.len() as u32).to_le_bytes()[..], &record])?;
        log.seal()?;
        assert_eq!(salvage(&disk, Options { detach: false, ..REAL })?.verdict, verdict);
    }
    Ok(())
}

#[test]
fn messages_that_have_moved_to_an_unlisted_segment_are_found_there() -> Result<()> {
    let (disk, queue) = (MemoryDisk::default(), QueueId(1));
    let mut host = declare(&disk)?;
    for pack in 0..120 {
        host.request(queue, Op::Publish(pack_from(pack * PACK)))?;
        host.tick()?;
    }
    host.node.writer.rest()?;
    let moved = |segment: SegmentId| SegmentId { serial: segment.serial + 1_000, ..segment }.to_string();
    let segments = segment::list(&disk)?;
    segments.iter().for_each(|&segment| disk.rename(&segment.to_string(), &moved(segment)).unwrap());

    let report = salvage(&disk, REAL)?;
    assert_eq!((&report.verdict, report.queues[0].lost_count()), (&Verdict::Repaired, 0), "{report}");
    assert_eq!(drain_one(&disk, QueueKind::Classic)?, Vec::from_iter(0..120 * PACK));
    assert!(segments.into_iter().all(|it| disk.size(&format!("damaged-1.{}", moved(it))).is_ok()));
    Ok(())
}
