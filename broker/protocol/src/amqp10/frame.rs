//! Frames: a size, a kind, a channel, and a body.

use super::writer::Writer;

pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
/// A frame with no body.
pub const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];
/// Every peer takes frames of this size.
pub const MIN_FRAME_MAX: usize = 512;

const HEAD_SIZE: usize = 8;
/// Of the body, in words of four bytes.
const USUAL_OFFSET: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Amqp = 0,
    Sasl = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("frame size ({size} bytes) exceeds the maximum ({max} bytes)")]
    TooLarge { size: usize, max: usize },
    #[error("a frame's body begins outside the frame")]
    BadOffset,
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    /// A performative, and for a transfer its payload. Empty in a heartbeat.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes a frame from the front of `input`, if all of it is there.
    pub fn split(input: &mut &'a [u8], max: usize) -> Result<Option<Self>, FrameError> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else { return Ok(None) };
        let (size, start) = (u32::from_be_bytes([a, b, c, d]) as usize, usize::from(offset) * 4);
        let kind = match kind {
            _ if size > max => return Err(FrameError::TooLarge { size, max }),
            _ if !(HEAD_SIZE..=size).contains(&start) => return Err(FrameError::BadOffset),
            0 => FrameKind::Amqp,
            1 => FrameKind::Sasl,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let channel = u16::from_be_bytes([high, low]);
        Ok(input.split_off(..size).map(|frame| Self { kind, channel, body: &frame[start..] }))
    }
}

pub(super) fn write_frame(out: &mut Vec<u8>, kind: FrameKind, channel: u16, fill: impl FnOnce(&mut Vec<u8>)) {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, USUAL_OFFSET, kind as u8, high, low]);
    fill(out);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// The bytes of whatever `fill` writes.
pub fn encoded(fill: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    fill(&mut Writer::new(&mut bytes));
    bytes
}
