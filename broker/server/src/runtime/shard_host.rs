//! Runs one shard: on its own thread, or, for a little work while that sleeps, on the thread that brings it.
//! Waking a thread takes longer than such work does, and a confirm would wait for that twice on each node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use warren_cluster::{Effect, Shard, ShardInput, TICK};
use warren_core::ids::ClientId;
use warren_storage::Result;

use super::inbox::Inbox;
use super::threads::{Ticker, batch};
use super::{EventSender, Runtime, ShardWork, stop};
use crate::budget::Share;
use crate::memory::{Memory, delivered_by_events};
use crate::peers::Haste;
use crate::system::now;

/// More than this, from a client, a peer or the log, is left to the shard's thread.
pub(super) const LIGHT_BYTES: usize = 16 << 10;

pub(super) struct ShardHost {
    pub inbox: Inbox<ShardWork>,
    desk: Mutex<Desk>,
}

struct Desk {
    shard: Shard,
    clients: HashMap<ClientId, EventSender>,
    /// The memory of the deliveries that the current batch has read.
    carried: mpsc::Receiver<Share>,
}

impl ShardHost {
    pub fn new(mut shard: Shard, memory: Arc<Memory>) -> Self {
        let (carry, carried) = mpsc::channel();
        shard.pace_deliveries(Box::new(move |size| {
            memory.try_deliver(size).is_some_and(|it| carry.send(it).is_ok())
        }));
        Self { inbox: Inbox::default(), desk: Mutex::new(Desk { shard, clients: HashMap::new(), carried }) }
    }

    pub fn run(&self, runtime: &Arc<Runtime>, index: usize) -> Result<()> {
        let (mut ticker, mut timer) = (Ticker::new(), None::<u64>);
        loop {
            let patience = timer.map_or(Duration::MAX, |at| Duration::from_millis(at.saturating_sub(now())));
            let mut works = batch(&self.inbox, ticker.remaining().min(patience));
            if ticker.is_due() {
                works.push(ShardWork::Input(ShardInput::Tick));
            }
            timer = runtime.watchdog.watch(index + 1, || {
                let mut desk = self.desk.lock().expect("a panic of the shard ends the node");
                desk.work(runtime, works, Haste::Gathered).map(|()| desk.shard.next_timer())
            })?;
        }
    }

    /// Never waits, for the shard or for the disk.
    pub fn run_or_add(&self, runtime: &Arc<Runtime>, work: ShardWork) {
        // The inbox is looked at under the lock, so that nothing in it is overtaken.
        let desk = self.desk.try_lock().ok().filter(|desk| self.inbox.is_at_rest() && desk.is_light(&work));
        let Some(mut desk) = desk else { return self.inbox.add(work) };
        let timer = desk.shard.next_timer();
        desk.work(runtime, [work], Haste::AtOnce).unwrap_or_else(|error| stop(&error));
        // The shard's thread wakes within a tick anyway.
        if desk.shard.next_timer().is_some_and(|at| Some(at) != timer && at < now() + TICK) {
            self.inbox.wake();
        }
    }
}

impl Desk {
    fn is_light(&self, work: &ShardWork) -> bool {
        match work {
            ShardWork::Requests { requests, .. } => {
                // Behind a sync there is time to gather a batch.
                !self.shard.awaits_log()
                    && self.shard.is_light(requests.iter().map(|request| request.queue), now())
                    && requests.iter().map(|it| it.op.payload_size()).sum::<usize>() <= LIGHT_BYTES
            }
            ShardWork::Peer(input, [size, _]) => {
                size.amount() <= LIGHT_BYTES && self.shard.is_light_input(input, now())
            }
            ShardWork::Input(input) => self.shard.is_light_input(input, now()),
            ShardWork::Forget(_) | ShardWork::Inspect(_) => false,
        }
    }

    fn work(
        &mut self,
        runtime: &Arc<Runtime>,
        works: impl IntoIterator<Item = ShardWork>,
        haste: Haste,
    ) -> Result<()> {
        let Self { shard, clients, carried } = self;
        let (now, mut inspections, mut shares) = (now(), Vec::new(), Vec::new());
        for work in works {
            match work {
                ShardWork::Input(input) => shard.handle(input, now)?,
                ShardWork::Requests { client, events, requests } => {
                    clients.entry(client).or_insert(events);
                    shard.handle(ShardInput::Requests { client, requests }, now)?;
                }
                ShardWork::Forget(client) => _ = clients.remove(&client),
                ShardWork::Peer(input, memory) => {
                    shares.push(memory);
                    shard.handle(input, now)?;
                }
                ShardWork::Inspect(look) => inspections.push(look),
            }
        }
        if !inspections.is_empty() {
            shard.create_newcomers()?;
        }
        for effect in shard.flush(now)? {
            match effect {
                Effect::Events { client, events } => {
                    let share = runtime.memory.outgoing.force(delivered_by_events(&events));
                    _ = clients.get(&client).map(|client| client.send((events, share)))
                }
                Effect::Send { to, message } => runtime.peers.send(runtime, to, &message, haste),
                effect => runtime.perform(effect),
            }
        }
        // The deliveries count again where they have gone.
        drop(shares);
        carried.try_iter().for_each(drop);
        inspections.into_iter().for_each(|look| look(shard));
        Ok(())
    }
}
