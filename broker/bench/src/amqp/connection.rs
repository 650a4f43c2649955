//! A blocking AMQP connection with one channel.

use anyhow::{Context, Result, bail, ensure};
use warren_protocol::amqp091::method::*;
use warren_protocol::amqp091::{
    ContentHeader, Frame, FrameKind, LongString, PROTOCOL_HEADER, RawTable, Table, Value,
};

use crate::socket::Socket;

pub const CHANNEL: u16 = 1;
pub const FRAME_MAX: usize = 128 << 10;

#[derive(Clone, clap::Args)]
pub struct Login {
    #[arg(long, default_value = "guest")]
    pub user: String,
    #[arg(long, env = "BROKER_PASSWORD", hide_env_values = true, default_value = "guest")]
    pub password: String,
    #[arg(long, default_value = "/")]
    pub vhost: String,
}

impl Login {
    pub fn guest() -> Self {
        Self { user: "guest".into(), password: "guest".into(), vhost: "/".into() }
    }

    pub fn plain_response(&self) -> String {
        format!("\0{}\0{}", self.user, self.password)
    }
}

pub struct Connection {
    pub socket: Socket,
}

impl Connection {
    pub fn open(address: &str, login: &Login) -> Result<Self> {
        Self::over(Socket::connect(address)?, login)
    }

    pub fn over(socket: Socket, login: &Login) -> Result<Self> {
        let mut this = Self { socket };
        this.socket.output.extend_from_slice(&PROTOCOL_HEADER[..]);
        this.reply(ConnectionStart::ID)?;

        let capabilities =
            Table::new().with("authentication_failure_close", true).with("consumer_cancel_notify", true);
        ConnectionStartOk {
            client_properties: RawTable(
                &Table::new().with("capabilities", Value::Table(capabilities)).to_fields(),
            ),
            mechanism: b"PLAIN",
            response: LongString(login.plain_response().as_bytes()),
            locale: b"en_US",
        }
        .encode(0, &mut this.socket.output);
        this.reply(ConnectionTune::ID)?;

        ConnectionTuneOk { channel_max: CHANNEL, frame_max: FRAME_MAX as u32, heartbeat: 0 }
            .encode(0, &mut this.socket.output);
        ConnectionOpen { virtual_host: login.vhost.as_bytes() }.encode(0, &mut this.socket.output);
        this.reply(ConnectionOpenOk::ID)?;
        this.call(Method::ChannelOpen(ChannelOpen {}), ChannelOpenOk::ID)?;
        Ok(this)
    }

    /// Fails if the broker has anything else left to say.
    pub fn close(mut self) -> Result<()> {
        self.call(
            Method::ChannelClose(ChannelClose { reply_code: 200, ..Default::default() }),
            ChannelCloseOk::ID,
        )?;
        ConnectionClose { reply_code: 200, ..Default::default() }.encode(0, &mut self.socket.output);
        self.reply(ConnectionCloseOk::ID).map(drop)
    }

    pub fn call(&mut self, request: Method<'_>, reply: MethodId) -> Result<Method<'_>> {
        request.encode(CHANNEL, &mut self.socket.output);
        self.reply(reply).with_context(|| format!("{} failed", request.name()))
    }

    fn reply(&mut self, expected: MethodId) -> Result<Method<'_>> {
        self.socket.flush()?;
        let method = self.method()?;
        ensure!(method.id() == expected, "the broker sent an unexpected {}", method.name());
        Ok(method)
    }

    #[inline]
    pub fn method(&mut self) -> Result<Method<'_>> {
        match Method::decode(self.frame(FrameKind::Method)?)? {
            Method::ConnectionClose(ConnectionClose { reply_code, reply_text, .. })
            | Method::ChannelClose(ChannelClose { reply_code, reply_text, .. }) => {
                bail!("the broker refused: {reply_code} {}", String::from_utf8_lossy(reply_text))
            }
            method => Ok(method),
        }
    }

    /// Replaces `body` with the content that follows a delivery.
    pub fn content(&mut self, body: &mut Vec<u8>) -> Result<()> {
        let size = ContentHeader::decode(self.frame(FrameKind::Header)?)?.body_size;
        body.clear();
        while (body.len() as u64) < size {
            body.extend_from_slice(self.frame(FrameKind::Body)?);
        }
        Ok(())
    }

    /// Sends what is pending before it waits for the broker.
    #[inline]
    fn frame(&mut self, expected: FrameKind) -> Result<&[u8]> {
        loop {
            let mut rest = self.socket.unread();
            let Some(frame) = Frame::split(&mut rest, FRAME_MAX)? else {
                self.socket.receive()?;
                continue;
            };
            ensure!(frame.kind == expected, "the broker sent an unexpected {frame:?}");
            let (size, payload_size) = (self.socket.unread().len() - rest.len(), frame.payload.len());
            let end_marker = size - 1;
            return Ok(&self.socket.take(size)[end_marker - payload_size..end_marker]);
        }
    }
}
