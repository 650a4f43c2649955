//! One lane to one peer: a queue of frames, and a task that keeps a connection for them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use warren_cluster::wire::{Lane, PeerMessage};
use warren_cluster::{ControlInput, Status};
use warren_core::codec::Rope;
use warren_core::ids::NodeId;

use super::frame;
use super::handshake::{self, Purpose, Stream};
use crate::memory::{self, Memory, Share};
use crate::runtime::{ControlWork, Runtime};

/// Past this many waiting bytes, messages are dropped. Their senders repeat what matters.
const MAX_WAITING: usize = 128 << 20;
/// The same on a node with little memory, in its budgets.
const MAX_WAITING_BUDGETS: usize = 2;
const WRITE_BUFFER: usize = 16 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// With the memory of the deliveries in it.
type Frame = (Rope, Option<Share>);

pub(super) struct Outbound {
    frames: mpsc::UnboundedSender<Frame>,
    memory: Arc<Memory>,
    waiting: Arc<AtomicUsize>,
    task: AbortHandle,
}

impl Outbound {
    pub fn start(runtime: &Arc<Runtime>, node: NodeId, lane: Lane) -> Self {
        let (sender, frames) = mpsc::unbounded_channel();
        let waiting = Arc::new(AtomicUsize::new(0));
        let carrier = Carrier { runtime: runtime.clone(), node, lane, frames, waiting: waiting.clone() };
        let task = runtime.peers.tokio.spawn(carrier.run()).abort_handle();
        Self { frames: sender, memory: runtime.memory.clone(), waiting, task }
    }

    pub fn send(&self, message: &PeerMessage) {
        if self.waiting.load(Ordering::Relaxed) < MAX_WAITING.min(MAX_WAITING_BUDGETS * self.memory.budget())
        {
            let frame = frame::encode(message);
            self.waiting.fetch_add(frame.len(), Ordering::Relaxed);
            let delivered = Some(memory::delivered_by_peer(message)).filter(|&size| size > 0);
            _ = self.frames.send((frame, delivered.map(|size| self.memory.relayed.count(size))));
        }
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Carrier {
    runtime: Arc<Runtime>,
    node: NodeId,
    lane: Lane,
    frames: mpsc::UnboundedReceiver<Frame>,
    waiting: Arc<AtomicUsize>,
}

impl Carrier {
    async fn run(mut self) {
        let (mut failures, mut last_failure) = (0, String::new());
        let mut first = self.next().await;
        loop {
            // After a connection ends this dials again at once, which is how a killed peer is found out.
            let failure = match self.connect(failures).await {
                Ok((stream, boot)) => {
                    (failures, last_failure) = (0, String::new());
                    let ended = self.carry(stream, boot, first.take()).await;
                    tracing::debug!(peer = %self.node, lane = ?self.lane, ?ended, "connection ended");
                    // A peer that has stalled takes a new connection, but not these.
                    while self.try_next().is_some() {}
                    tokio::time::sleep(FIRST_PAUSE).await;
                    continue;
                }
                Err(error) => error.to_string(),
            };
            if self.lane == Lane::Control && failure != last_failure {
                tracing::debug!(peer = %self.node, "cannot connect: {failure}");
                last_failure = failure;
            }
            while self.try_next().is_some() {}
            tokio::time::sleep((FIRST_PAUSE * 2_u32.pow(failures.min(8))).min(MAX_PAUSE)).await;
            failures = failures.wrapping_add(1);
            first = self.next().await;
        }
    }

    async fn next(&mut self) -> Option<Frame> {
        self.frames
            .recv()
            .await
            .inspect(|(frame, _)| _ = self.waiting.fetch_sub(frame.len(), Ordering::Relaxed))
    }

    fn try_next(&mut self) -> Option<Frame> {
        self.frames
            .try_recv()
            .ok()
            .inspect(|(frame, _)| _ = self.waiting.fetch_sub(frame.len(), Ordering::Relaxed))
    }

    /// Returns the connection and the peer's boot.
    async fn connect(&self, attempt: u32) -> io::Result<(Stream, u64)> {
        let runtime = &self.runtime;
        let addresses = runtime.peers.addresses(runtime, self.node);
        let turn = (attempt as usize)
            .checked_rem(addresses.len())
            .ok_or_else(|| io::Error::other("no address is known"))?;
        let result =
            match handshake::dial(runtime, &addresses[turn], Purpose::Lane(self.node, self.lane)).await {
                Ok((_, (peer, _))) if peer.node.id != self.node => {
                    Err(io::Error::new(io::ErrorKind::ConnectionRefused, "another node has its address"))
                }
                Ok((_, (peer, _)))
                    if peer.charter.as_ref().map(|it| it.id) != runtime.status.borrow().cluster_id() =>
                {
                    Err(io::Error::other("it does not belong to this cluster"))
                }
                result => result.map(|(stream, (_, boot))| (stream, boot)),
            };
        // With two addresses, a refusal at one may only mean that the peer has moved to the other.
        let is_last_known = turn + 1 == addresses.len();
        if self.lane == Lane::Control
            && is_last_known
            && result.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
        {
            runtime.to_control(ControlWork::Input(ControlInput::Refused(self.node)));
        }
        result
    }

    async fn carry(&mut self, mut stream: Stream, boot: u64, mut next: Option<Frame>) -> io::Result<()> {
        let (mut reader, writer) = stream.split();
        let (node, mut statuses) = (self.node, self.runtime.status.subscribe());
        let since = statuses.borrow().contacts.get(node).since;
        // TCP takes many minutes to notice a peer that has vanished, and the failure detector does not.
        let is_stale = |status: &Arc<Status>| {
            let contact = status.contacts.get(node);
            contact.boot > boot || (contact.since != since && !status.contacts.is_reachable(node))
        };
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER, writer);
        let write = async {
            loop {
                while let Some((frame, _share)) = next.take().or_else(|| self.try_next()) {
                    frame::send(&mut writer, &frame).await?;
                }
                writer.flush().await?;
                next = Some(self.next().await.ok_or(io::ErrorKind::BrokenPipe)?);
            }
        };
        tokio::select! {
            result = write => result,
            result = reader.read_u8() => result.map(drop),
            _ = statuses.wait_for(is_stale) => Ok(()),
        }
    }
}
