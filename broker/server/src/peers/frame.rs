//! Frames between nodes: `length u32, CRC-32 u32`, little-endian, then one encoded value.

use std::io;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use warren_core::codec::{self, Rope};

/// Before the nodes have agreed on a version.
pub const SMALL: usize = 1 << 10;
/// Room for the largest message, or the largest metadata.
pub const LARGE: usize = 1 << 30;
/// Memory past this is taken only as the bytes arrive.
const PREALLOCATED: usize = 4 << 20;

pub fn encode(value: &impl Serialize) -> Rope {
    let mut frame = Rope::default();
    frame.push(value, |body| {
        let (mut length, mut crc) = (0, crc32fast::Hasher::new());
        for part in body {
            length += part.len() as u64;
            crc.update(part);
        }
        (u64::from(crc.finalize()) << 32 | length).to_le_bytes()
    });
    frame
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), frame: &Rope) -> io::Result<()> {
    for part in frame.parts().collect::<Vec<_>>() {
        stream.write_all(part).await?;
    }
    Ok(())
}

pub async fn write(stream: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    send(stream, &encode(value)).await
}

pub async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<T> {
    codec::decode_shared(&read_body(stream, limit).await?).map_err(io::Error::other)
}

/// The stream stays in step whether or not the body can be decoded.
pub async fn read_body(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Bytes> {
    let (length, crc) = (stream.read_u32_le().await? as usize, stream.read_u32_le().await?);
    if length > limit {
        return Err(io::Error::other(format!("a frame of {length} bytes is over the limit of {limit}")));
    }
    let mut body = Vec::with_capacity(length.min(PREALLOCATED));
    let mut rest = stream.take(length as u64);
    while body.len() < length {
        if rest.read_buf(&mut body).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    if crc32fast::hash(&body) != crc {
        return Err(io::Error::other("a frame fails its checksum"));
    }
    Ok(body.into())
}
