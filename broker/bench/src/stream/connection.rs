//! A blocking connection in the stream protocol, with one publisher and one subscription at a time.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut};

use crate::amqp::Login;
use crate::socket::Socket;

pub const PUBLISH: u16 = 2;
pub const CONFIRM: u16 = 3;
pub const DELIVER: u16 = 8;
const DECLARE_PUBLISHER: u16 = 1;
const SUBSCRIBE: u16 = 7;
const CREDIT: u16 = 9;
const UNSUBSCRIBE: u16 = 12;
const CREATE: u16 = 13;
const DELETE: u16 = 14;
const PEER_PROPERTIES: u16 = 17;
const SASL_HANDSHAKE: u16 = 18;
const SASL_AUTHENTICATE: u16 = 19;
const TUNE: u16 = 20;
const OPEN: u16 = 21;
const RESPONSE: u16 = 0x8000;
const OK: u16 = 1;

const FRAME_MAX: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Start {
    First,
    Offset(u64),
    Time(u64),
}

pub struct Connection {
    pub socket: Socket,
}

impl Connection {
    pub fn open(address: &str, login: &Login) -> Result<Self> {
        let mut this = Self { socket: Socket::connect(address)? };
        this.call(PEER_PROPERTIES, |out| out.put_u32(0))?;
        this.call(SASL_HANDSHAKE, |_| ())?;
        this.call(SASL_AUTHENTICATE, |out| {
            let response = login.plain_response();
            put_string(out, "PLAIN");
            out.put_u32(response.len() as u32);
            out.put_slice(response.as_bytes());
        })?;
        this.expect(TUNE)?;
        this.send(TUNE | RESPONSE, |out| [FRAME_MAX, 0].into_iter().for_each(|limit| out.put_u32(limit)));
        this.call(OPEN, |out| put_string(out, &login.vhost))?;
        Ok(this)
    }

    /// This connection's node becomes the stream's leader.
    pub fn create(&mut self, stream: &str) -> Result<()> {
        self.call(CREATE, |out| {
            put_string(out, stream);
            out.put_u32(1);
            put_string(out, "queue-leader-locator");
            put_string(out, "client-local");
        })
    }

    pub fn delete(&mut self, stream: &str) -> Result<()> {
        self.call(DELETE, |out| put_string(out, stream))
    }

    pub fn declare_publisher(&mut self, stream: &str) -> Result<()> {
        self.call(DECLARE_PUBLISHER, |out| {
            out.put_u8(0);
            put_string(out, "");
            put_string(out, stream);
        })
    }

    pub fn subscribe(&mut self, stream: &str, start: Start, credit: u16) -> Result<()> {
        self.call(SUBSCRIBE, |out| {
            out.put_u8(0);
            put_string(out, stream);
            let (kind, value) = match start {
                Start::First => (1, None),
                Start::Offset(offset) => (4, Some(offset)),
                Start::Time(millis) => (5, Some(millis)),
            };
            out.put_u16(kind);
            value.into_iter().for_each(|value| out.put_u64(value));
            out.put_u16(credit);
            out.put_u32(0);
        })
    }

    pub fn credit(&mut self, chunks: u16) {
        self.send(CREDIT, |out| {
            out.put_u8(0);
            out.put_u16(chunks);
        });
    }

    /// Fails if the broker delivers anything more.
    pub fn unsubscribe(&mut self) -> Result<()> {
        self.call(UNSUBSCRIBE, |out| out.put_u8(0))
    }

    /// The frame leaves with the next `flush`, or before the next wait for the broker.
    pub fn send(&mut self, key: u16, fields: impl FnOnce(&mut Vec<u8>)) {
        let out = &mut self.socket.output;
        let start = out.len();
        out.put_u32(0);
        out.put_u16(key);
        out.put_u16(1);
        fields(out);
        let size = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }

    /// The fields of the next frame.
    pub fn expect(&mut self, expected: u16) -> Result<&[u8]> {
        let size = loop {
            let unread = self.socket.unread();
            match unread.first_chunk().map(|size| 4 + u32::from_be_bytes(*size) as usize) {
                Some(size) if size <= unread.len() => break size,
                _ => self.socket.receive()?,
            }
        };
        let mut frame = &self.socket.take(size)[4..];
        let (key, _version) = (frame.try_get_u16()?, frame.try_get_u16()?);
        ensure!(key == expected, "the broker sent the command {key:#x} in place of {expected:#x}");
        Ok(frame)
    }

    fn call(&mut self, key: u16, fields: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.send(key, |out| {
            out.put_u32(0);
            fields(out);
        });
        let mut response = self.expect(key | RESPONSE).with_context(|| format!("command {key:#x} failed"))?;
        match (response.try_get_u32()?, response.try_get_u16()?) {
            (_, OK) => Ok(()),
            (_, code) => bail!("the broker refused the command {key:#x} with the code {code:#x}"),
        }
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}
