//! One lane to one peer: a queue of frames, and a task that keeps a connection for them.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, WriteHalf};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use warren_cluster::wire::{Lane, PeerMessage};
use warren_cluster::{ControlInput, Status};
use warren_core::codec::Rope;
use warren_core::ids::NodeId;

use super::frame;
use super::handshake::{self, Purpose, Stream};
use crate::budget::{Budget, Share};
use crate::memory::{self, Memory};
use crate::runtime::{ControlWork, Runtime};

/// Past this many waiting bytes, messages are dropped. Their senders repeat what matters.
const MAX_WAITING: usize = 128 << 20;
/// The same on a node with little memory, in its budgets.
const MAX_WAITING_BUDGETS: usize = 2;
const WRITE_BUFFER: usize = 16 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Haste {
    /// The lane's task writes it, together with whatever else has come by then.
    Gathered,
    /// If it is small and the lane is idle, the caller writes it. That saves waking a thread.
    AtOnce,
}

struct Frame {
    bytes: Rope,
    waiting: Share,
    _deliveries: Option<Share>,
}

type Writer = BufWriter<WriteHalf<Stream>>;

/// Has the connection while the lane's task waits for a frame.
#[derive(Clone, Default)]
struct IdleWriter(Arc<Mutex<Option<Writer>>>);

impl IdleWriter {
    fn replace(&self, writer: Option<Writer>) -> Option<Writer> {
        std::mem::replace(&mut self.0.lock().expect("no panic under this lock"), writer)
    }

    /// Never waits. If it took the frame, returns whether the socket has all of it.
    fn try_write(&self, frame: &Rope) -> Option<bool> {
        let mut idle = self.0.try_lock().ok()?;
        let writer = idle.as_mut().filter(|it| it.buffer().len() + frame.len() < WRITE_BUFFER)?;
        // Only the flush can be left unfinished, as the frame fits in the buffer.
        let written = frame::send(writer, frame).now_or_never().and_then(|_| writer.flush().now_or_never());
        Some(matches!(written, Some(Ok(()))))
    }
}

pub(super) struct Outbound {
    frames: mpsc::UnboundedSender<Frame>,
    idle: IdleWriter,
    memory: Arc<Memory>,
    waiting: Budget,
    task: AbortHandle,
}

impl Outbound {
    pub fn start(runtime: &Arc<Runtime>, node: NodeId, lane: Lane) -> Self {
        let ((sender, frames), idle) = (mpsc::unbounded_channel(), IdleWriter::default());
        let waiting = Budget::new(MAX_WAITING.min(MAX_WAITING_BUDGETS * runtime.memory.budget()));
        let carrier = Carrier { runtime: runtime.clone(), node, lane, frames, idle: idle.clone() };
        let task = runtime.peers.tokio.spawn(carrier.run()).abort_handle();
        Self { frames: sender, idle, memory: runtime.memory.clone(), waiting, task }
    }

    pub fn send(&self, message: &PeerMessage, haste: Haste) {
        if !self.waiting.has_room() {
            return;
        }
        let bytes = frame::encode(message);
        let is_first = haste == Haste::AtOnce && self.waiting.used() == 0;
        match is_first.then(|| self.idle.try_write(&bytes)).flatten() {
            Some(true) => {}
            // An empty frame makes the task flush.
            Some(false) => self.hand_over(Rope::default(), 0),
            None => self.hand_over(bytes, memory::delivered_by_peer(message)),
        }
    }

    fn hand_over(&self, bytes: Rope, delivered: usize) {
        let deliveries = (delivered > 0).then(|| self.memory.relayed.force(delivered));
        _ = self.frames.send(Frame {
            waiting: self.waiting.force(bytes.len()),
            bytes,
            _deliveries: deliveries,
        });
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
    idle: IdleWriter,
}

impl Carrier {
    async fn run(mut self) {
        let (mut failures, mut last_failure) = (0, String::new());
        let mut first = self.frames.recv().await;
        loop {
            // After a connection ends this dials again at once, which is how a killed peer is found out.
            let failure = match self.connect(failures).await {
                Ok((stream, boot)) => {
                    (failures, last_failure) = (0, String::new());
                    let ended = self.carry(stream, boot, first.take()).await;
                    self.idle.replace(None);
                    tracing::debug!(peer = %self.node, lane = ?self.lane, ?ended, "connection ended");
                    // A peer that has stalled takes a new connection, but not these.
                    while self.frames.try_recv().is_ok() {}
                    tokio::time::sleep(FIRST_PAUSE).await;
                    continue;
                }
                Err(error) => error.to_string(),
            };
            if self.lane == Lane::Control && failure != last_failure {
                tracing::debug!(peer = %self.node, "cannot connect: {failure}");
                last_failure = failure;
            }
            while self.frames.try_recv().is_ok() {}
            tokio::time::sleep((FIRST_PAUSE * 2_u32.pow(failures.min(8))).min(MAX_PAUSE)).await;
            failures = failures.wrapping_add(1);
            first = self.frames.recv().await;
        }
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
                Ok((_, welcome)) if welcome.introduction.node.id != self.node => {
                    Err(io::Error::new(io::ErrorKind::ConnectionRefused, "another node has its address"))
                }
                Ok((_, welcome))
                    if welcome.introduction.charter.as_ref().map(|it| it.id)
                        != runtime.status.borrow().cluster_id() =>
                {
                    Err(io::Error::other("it does not belong to this cluster"))
                }
                result => result.map(|(stream, welcome)| (stream, welcome.boot)),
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

    async fn carry(&mut self, stream: Stream, boot: u64, mut next: Option<Frame>) -> io::Result<()> {
        let (mut reader, writer) = tokio::io::split(stream);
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
                while let Some(mut frame) = next.take().or_else(|| self.frames.try_recv().ok()) {
                    frame.waiting.set(0);
                    frame::send(&mut writer, &frame.bytes).await?;
                }
                writer.flush().await?;
                self.idle.replace(Some(writer));
                next = Some(self.frames.recv().await.ok_or(io::ErrorKind::BrokenPipe)?);
                writer = self.idle.replace(None).expect("only this task takes it");
            }
        };
        tokio::select! {
            result = write => result,
            result = reader.read_u8() => result.map(drop),
            _ = statuses.wait_for(is_stale) => Ok(()),
        }
    }
}
