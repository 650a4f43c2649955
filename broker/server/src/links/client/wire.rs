//! A link's socket: bytes in, bytes out, and heartbeats.

use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use warren_protocol::amqp091::{Frame, FrameError, HEARTBEAT};

use super::{Failure, Result};
use crate::front::{Heartbeats, Verdict};

pub const FRAME_MAX: u32 = 128 * 1024;
const READ_BYTES: usize = 32 * 1024;
/// A larger buffer is given back once it is empty.
const KEPT_BYTES: usize = 512 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Wire {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    input: Vec<u8>,
    handled: usize,
    pub output: Vec<u8>,
    written: usize,
    needs_flush: bool,
    pub heartbeat: Option<Duration>,
    heartbeats: Heartbeats,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let (input, handled, output, written, needs_flush, heartbeat, heartbeats) = Default::default();
        Self { reader, writer, input, handled, output, written, needs_flush, heartbeat, heartbeats }
    }

    pub fn unwritten(&self) -> usize {
        self.output.len() - self.written
    }

    /// The next frame of those that have been read.
    pub fn frame(&mut self) -> Result<Option<Frame<'_>>> {
        let mut rest = &self.input[self.handled..];
        let frame = Frame::split(&mut rest, FRAME_MAX as usize).map_err(|error| match error {
            FrameError::TooLarge { .. } => Failure::of_message(error),
            _ => Failure::new("the other side does not speak AMQP 0-9-1"),
        })?;
        self.handled = self.input.len() - rest.len();
        Ok(frame)
    }

    /// Reads or writes once. Cancel-safe.
    pub async fn pump(&mut self, is_reading: bool) -> Result {
        self.keep_alive(is_reading)?;
        self.input.drain(..std::mem::take(&mut self.handled));
        self.input.reserve(READ_BYTES);
        let (unwritten, tick) = (&self.output[self.written..], self.heartbeats.next_tick());
        let write = async {
            match unwritten {
                [] => self.writer.flush().await.map(|()| None),
                bytes => self.writer.write(bytes).await.map(Some),
            }
        };
        tokio::select! {
            count = self.reader.read_buf(&mut self.input), if is_reading => match count? {
                0 => return Err(Failure::new("the connection was cut")),
                _ => self.heartbeats.note_heard(),
            },
            count = write, if self.needs_flush || !unwritten.is_empty() => match count? {
                Some(0) => return Err(Failure::new("the connection was cut")),
                Some(count) => self.note_written(count),
                None => self.needs_flush = false,
            },
            () = crate::links::sleep_until(tick) => {}
        }
        Ok(())
    }

    fn note_written(&mut self, count: usize) {
        (self.written, self.needs_flush) = (self.written + count, true);
        if count > HEARTBEAT.len() {
            self.heartbeats.note_spoke();
        }
        if self.written >= self.unwritten() {
            self.output.drain(..std::mem::take(&mut self.written));
            self.output.shrink_to(KEPT_BYTES);
        }
    }

    fn keep_alive(&mut self, is_reading: bool) -> Result {
        let Some(interval) = self.heartbeat else { return Ok(()) };
        if !is_reading {
            self.heartbeats.note_heard();
        }
        match self.heartbeats.check(Instant::now(), interval) {
            Verdict::PeerIsDead => return Err(Failure::new("missed heartbeats")),
            Verdict::SendHeartbeat if self.unwritten() == 0 => self.output.extend_from_slice(&HEARTBEAT),
            _ => {}
        }
        Ok(())
    }
}
