//! The methods of channel 0: logging in, tuning, and choosing a vhost.

use std::time::Duration;

use warren_protocol::amqp091::method::{
    ConnectionOpen, ConnectionOpenOk, ConnectionStart, ConnectionStartOk, ConnectionTune, ConnectionTuneOk,
    ConnectionUpdateSecretOk,
};
use warren_protocol::amqp091::{LongString, Method, PROTOCOL_HEADER, RawTable, ReplyCode, Table, Value};

use super::connection::{Connection, Phase};
use crate::front::error::{Error, Result};
use crate::front::limits;
use crate::front::login::{certificate_login, credentials, server_properties};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "connection.blocked",
    "direct_reply_to",
];

/// What the client must send next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    ProtocolHeader,
    StartOk,
    TuneOk,
    Open,
}

/// The value that the client chose. 0 asks for no limit, and gets ours.
fn negotiate(name: &str, chosen: u32, min: u32, max: u32) -> Result<u32> {
    let refusal = match chosen {
        0 => return Ok(max),
        _ if chosen < min => format!("lower than the minimum allowed value ({min})"),
        _ if chosen > max => format!("higher than the maximum allowed value ({max})"),
        _ => return Ok(chosen),
    };
    Err(Error::new(ReplyCode::NotAllowed, format!("negotiated {name} = {chosen} is {refusal}")))
}

impl Connection {
    /// False while the header is incomplete.
    pub fn read_protocol_header(&mut self, input: &mut &[u8]) -> bool {
        let Phase::Handshake { step: step @ Step::ProtocolHeader, .. } = &mut self.phase else { return true };
        let Some(header) = input.split_off(..PROTOCOL_HEADER.len()) else { return false };
        // The second is how py-amqp and other old clients spell 0-9-1.
        if header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
            tracing::info!("closing a connection that does not speak AMQP 0-9-1");
            self.context.out().extend_from_slice(&PROTOCOL_HEADER);
            self.hang_up();
            *input = &[];
            return true;
        }
        *step = Step::StartOk;
        let node = &self.context.node;
        let properties = server_properties(&(node.cluster_name)())
            .with("capabilities", CAPABILITIES.into_iter().map(|name| (name, true)).collect::<Table>())
            .with(crate::links::NODE_PROPERTY, node.incarnation.node.to_string())
            .to_fields();
        let start = ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: RawTable(&properties),
            mechanisms: LongString(match self.context.peer.certified_user {
                Some(_) => b"PLAIN AMQPLAIN EXTERNAL",
                None => b"PLAIN AMQPLAIN",
            }),
            locales: LongString(b"en_US"),
        };
        start.encode(0, self.context.output.buffer());
        true
    }

    pub fn on_method(&mut self, method: Method<'_>) -> Result {
        let step = if let Phase::Handshake { step, .. } = self.phase { Some(step) } else { None };
        match (step, method) {
            (Some(Step::StartOk), Method::ConnectionStartOk(method)) => self.log_in(method),
            (Some(Step::TuneOk), Method::ConnectionTuneOk(method)) => self.tune(method),
            (Some(Step::Open), Method::ConnectionOpen(method)) => self.open(method),
            (_, Method::ConnectionClose(_)) => {
                self.close_for_peer();
                Ok(())
            }
            // It renews a token that expires. A password does not, so RabbitMQ too just agrees.
            (None, Method::ConnectionUpdateSecret(_)) => {
                ConnectionUpdateSecretOk {}.encode(0, self.context.out());
                Ok(())
            }
            (_, other) => Err(Error::unexpected_method(&other, 0)),
        }
    }

    fn advance(&mut self, next: Step) {
        if let Phase::Handshake { step, .. } = &mut self.phase {
            *step = next;
        }
    }

    fn log_in(&mut self, method: ConnectionStartOk<'_>) -> Result {
        let properties = method.client_properties.to_table()?;
        let capabilities = properties.get("capabilities").and_then(Value::as_table);
        let can = |name| capabilities.and_then(|table| table.get(name)?.as_bool()).unwrap_or(false);
        let peer = &mut self.context.peer;
        peer.cancel_notify = can("consumer_cancel_notify");
        peer.blocked_notify = can("connection.blocked");

        let user = match (method.mechanism, &peer.certified_user) {
            (b"EXTERNAL", None) if let Some(name) = &peer.link_user => {
                self.context.metadata.acting_user(name).map(|user| user.name.clone())
            }
            (b"EXTERNAL", Some(name)) => certificate_login(&self.context.metadata, name, peer.address),
            _ => self.context.try_password(credentials(method.mechanism, method.response.0)?),
        };
        self.context.registration.logins().count("amqp091", user.is_some());
        let Some(user) = user else {
            if !can("authentication_failure_close") {
                self.hang_up();
                return Ok(());
            }
            let detail = format!(
                "Login was refused using authentication mechanism {}. For details see the broker logfile.",
                method.mechanism.escape_ascii()
            );
            return Err(Error::new(ReplyCode::AccessRefused, detail));
        };
        self.context.registration.keep_properties(&properties)?;
        self.context.login.user = user;
        let peer = &mut self.context.peer;
        (peer.mechanism, peer.properties) = (method.mechanism.escape_ascii().to_string(), properties);
        let offer = self.context.node.tuning;
        let tune = ConnectionTune {
            channel_max: offer.channel_max,
            frame_max: offer.frame_max_bytes,
            heartbeat: offer.heartbeat_seconds,
        };
        tune.encode(0, self.context.out());
        self.advance(Step::TuneOk);
        Ok(())
    }

    fn tune(&mut self, method: ConnectionTuneOk) -> Result {
        let context = &mut self.context;
        let offer = context.node.tuning;
        context.frame_max =
            negotiate("frame_max", method.frame_max, limits::FRAME_MIN, offer.frame_max_bytes)? as usize;
        context.channel_max =
            negotiate("channel_max", method.channel_max.into(), 1, offer.channel_max.into())? as u16;
        context.heartbeat = (method.heartbeat > 0).then(|| Duration::from_secs(method.heartbeat.into()));
        self.advance(Step::Open);
        Ok(())
    }

    fn open(&mut self, method: ConnectionOpen<'_>) -> Result {
        self.context.enter_vhost(method.virtual_host)?;
        ConnectionOpenOk {}.encode(0, self.context.out());
        self.phase = Phase::Open;
        Ok(())
    }
}
