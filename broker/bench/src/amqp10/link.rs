//! A connection with one session and one link.

use anyhow::{Context, Result, bail, ensure};
use warren_protocol::amqp10::{Descriptor, Items, Value, Writer};

use crate::amqp::Login;
use crate::socket::Socket;

const OPEN: u64 = 0x10;
const BEGIN: u64 = 0x11;
const ATTACH: u64 = 0x12;
pub const FLOW: u64 = 0x13;
pub const TRANSFER: u64 = 0x14;
pub const DISPOSITION: u64 = 0x15;
const CLOSE: u64 = 0x18;
pub const ACCEPTED: u64 = 0x24;
const SOURCE: u64 = 0x28;
const TARGET: u64 = 0x29;
const SASL_MECHANISMS: u64 = 0x40;
const SASL_INIT: u64 = 0x41;
const SASL_OUTCOME: u64 = 0x44;

const FRAME_HEAD: usize = 8;
const FRAME_MAX: u32 = 128 << 10;
/// The session's window never holds a transfer back.
pub const WINDOW: u32 = i32::MAX as u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sender,
    Receiver,
}

pub struct Frame<'a> {
    pub kind: u64,
    fields: Items<'a>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn fields<const N: usize>(&self) -> Result<[Value<'a>; N]> {
        let mut fields = [Value::Null; N];
        for (field, value) in fields.iter_mut().zip(self.fields.iter()) {
            *field = value?;
        }
        Ok(fields)
    }
}

pub fn number(value: Value<'_>) -> Option<u32> {
    if let Value::Uint(number) = value { Some(number) } else { None }
}

pub struct Link {
    pub socket: Socket,
    /// The id of the first transfer that the broker will send, and the first that it has no room for.
    pub first_incoming: u32,
    pub outgoing_limit: u32,
    /// Where the broker's count of deliveries begins.
    pub first_count: u32,
}

impl Link {
    pub fn attach(address: &str, login: &Login, queue: &str, role: Role) -> Result<Self> {
        let mut link =
            Self { socket: Socket::connect(address)?, first_incoming: 0, outgoing_limit: 0, first_count: 0 };
        link.log_in(login)?;
        link.greet(b"AMQP\0\x01\0\0")?;
        let host = format!("vhost:{}", login.vhost);
        link.send(OPEN, &[Value::String(b"bench"), Value::String(host.as_bytes()), Value::Uint(FRAME_MAX)]);
        link.expect(OPEN)?;
        link.send(BEGIN, &[Value::Null, Value::Uint(0), Value::Uint(WINDOW), Value::Uint(WINDOW)]);
        let [_, first_incoming, window] = link.expect(BEGIN)?.fields()?.map(number);
        (link.first_incoming, link.outgoing_limit) =
            first_incoming.zip(window).context("the session has no window")?;

        let path = format!("/queues/{queue}");
        link.put_frame(0, ATTACH, &[], |list| {
            // Unsettled, and settled first.
            let head = [
                Value::String(b"bench"),
                Value::Uint(0),
                Value::Bool(role == Role::Receiver),
                Value::Ubyte(0),
                Value::Ubyte(0),
            ];
            head.into_iter().for_each(|field| list.value(field));
            for (terminus, owner) in [(SOURCE, Role::Receiver), (TARGET, Role::Sender)] {
                list.describe(terminus).fields(&[if role == owner {
                    Value::String(path.as_bytes())
                } else {
                    Value::Null
                }]);
            }
            [Value::Null, Value::Null, Value::Uint(0)].into_iter().for_each(|field| list.value(field));
        });
        let [.., count] = link.expect(ATTACH)?.fields::<10>()?;
        link.first_count = number(count).unwrap_or(0);
        Ok(link)
    }

    fn log_in(&mut self, login: &Login) -> Result<()> {
        self.greet(b"AMQP\x03\x01\0\0")?;
        self.expect(SASL_MECHANISMS)?;
        let response = login.plain_response();
        let fields = [Value::Symbol(b"PLAIN"), Value::Binary(response.as_bytes())];
        self.put_frame(1, SASL_INIT, &[], |list| fields.into_iter().for_each(|field| list.value(field)));
        ensure!(self.expect(SASL_OUTCOME)?.fields()? == [Value::Ubyte(0)], "the login was refused");
        Ok(())
    }

    fn greet(&mut self, header: &[u8; 8]) -> Result<()> {
        self.socket.output.extend_from_slice(header);
        self.await_bytes(header.len())?;
        ensure!(self.socket.take(header.len()) == header, "the broker does not speak AMQP 1.0");
        Ok(())
    }

    pub fn send(&mut self, kind: u64, fields: &[Value<'_>]) {
        self.put_frame(0, kind, &[], |list| fields.iter().for_each(|&field| list.value(field)));
    }

    pub fn put_frame(&mut self, layer: u8, kind: u64, payload: &[&[u8]], fill: impl FnOnce(&mut Writer<'_>)) {
        let out = &mut self.socket.output;
        let start = out.len();
        out.extend_from_slice(&[0, 0, 0, 0, 2, layer, 0, 0]);
        Writer::new(out).describe(kind).list(fill);
        payload.iter().for_each(|part| out.extend_from_slice(part));
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }

    /// Passes over heartbeats.
    pub fn frame(&mut self) -> Result<Frame<'_>> {
        let size = loop {
            self.await_bytes(FRAME_HEAD)?;
            let size = u32::from_be_bytes(self.socket.unread()[..4].try_into()?) as usize;
            if size > FRAME_HEAD {
                break size;
            }
            self.socket.take(FRAME_HEAD);
        };
        self.await_bytes(size)?;
        let frame = self.socket.take(size);
        let mut payload = frame.get(usize::from(frame[4]) * 4..).context("a frame is cut short")?;
        let Value::Described(performative) = Value::take(&mut payload)? else {
            bail!("a frame has no performative")
        };
        let (Descriptor::Code(kind), Value::List(fields)) = performative.open()? else {
            bail!("a performative is malformed")
        };
        Ok(Frame { kind, fields, payload })
    }

    fn expect(&mut self, kind: u64) -> Result<Frame<'_>> {
        let frame = self.frame()?;
        ensure!(frame.kind == kind, "the broker sent performative {:#x} in place of {kind:#x}", frame.kind);
        Ok(frame)
    }

    fn await_bytes(&mut self, count: usize) -> Result<()> {
        while self.socket.unread().len() < count {
            self.socket.receive()?;
        }
        Ok(())
    }

    /// Fails if the broker delivers anything more.
    pub fn close(mut self) -> Result<()> {
        self.send(CLOSE, &[]);
        loop {
            match self.frame()?.kind {
                CLOSE => return Ok(()),
                TRANSFER => bail!("a message came after the last"),
                _ => {}
            }
        }
    }
}
