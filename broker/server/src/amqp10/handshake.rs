//! SASL, and the open that chooses a vhost.

use std::time::Duration;

use warren_core::conversion::{table_from_10, write_table};
use warren_protocol::amqp10::performative::{Open, Performative, SaslChallenge, SaslMechanisms, SaslOutcome};
use warren_protocol::amqp10::{FrameKind, MIN_FRAME_MAX, PROTOCOL_HEADER, SASL_HEADER, Value, encoded};

use super::connection::{Connection, Phase, unexpected};
use super::fault::{Fault, INVALID_FIELD, NOT_ALLOWED, Result};
use super::limits::SHORTEST_IDLE_TIMEOUT;
use crate::front::limits;
use crate::front::login::{certificate_login, credentials, server_properties};

const CAPABILITIES: [&str; 2] = ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"];
const SASL_OK: Value<'static> = Value::Ubyte(0);
const SASL_REFUSED: Value<'static> = Value::Ubyte(1);

/// What the client must send next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    SaslHeader,
    SaslInit,
    /// For PLAIN, when the credentials did not come with the choice of it.
    SaslResponse,
    ProtocolHeader,
    Open,
}

pub fn symbols<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    encoded(|out| out.array(|array| names.into_iter().for_each(|name| array.value(Value::symbol(name)))))
}

impl Connection {
    /// False while a header is due and incomplete.
    pub fn read_protocol_header(&mut self, input: &mut &[u8]) -> bool {
        let (expected, next) = match self.phase {
            Phase::Handshake { step: Step::SaslHeader, .. } => (SASL_HEADER, Step::SaslInit),
            Phase::Handshake { step: Step::ProtocolHeader, .. } => (PROTOCOL_HEADER, Step::Open),
            _ => return true,
        };
        let Some(header) = input.split_off(..expected.len()) else { return false };
        self.context.out().extend_from_slice(&expected);
        if header != expected {
            tracing::info!(
                "closing an AMQP 1.0 connection that does not begin with SASL and go on with AMQP"
            );
            self.hang_up();
            *input = &[];
            return true;
        }
        if next == Step::SaslInit {
            let external = self.context.peer.certified_user.as_ref().map(|_| "EXTERNAL");
            let anonymous = self.context.node.anonymous.as_ref().map(|_| "ANONYMOUS");
            let offered = symbols([external, Some("PLAIN"), anonymous].into_iter().flatten());
            SaslMechanisms { mechanisms: Value::from_encoded(&offered) }.send(0, self.context.out());
        }
        self.advance(next);
        true
    }

    pub fn on_handshake(&mut self, step: Step, kind: FrameKind, performative: &Performative<'_>) -> Result {
        match (step, kind, performative) {
            (Step::SaslInit, FrameKind::Sasl, Performative::SaslInit(init)) => {
                self.log_in(init.mechanism.as_str().unwrap_or_default(), init.initial_response.as_bytes());
            }
            (Step::SaslResponse, FrameKind::Sasl, Performative::SaslResponse(sent)) => {
                self.log_in("PLAIN", Some(sent.response.as_bytes().unwrap_or_default()));
            }
            (Step::Open, FrameKind::Amqp, Performative::Open(open)) => return self.open(open),
            _ => return Err(unexpected(performative)),
        }
        Ok(())
    }

    fn advance(&mut self, next: Step) {
        if let Phase::Handshake { step, .. } = &mut self.phase {
            *step = next;
        }
    }

    fn log_in(&mut self, mechanism: &str, response: Option<&[u8]>) {
        let (node, context) = (self.context.node.clone(), &mut self.context);
        let user = match (mechanism, response) {
            ("PLAIN", None) => {
                SaslChallenge { challenge: Value::Binary(&[]) }.send(0, context.out());
                return self.advance(Step::SaslResponse);
            }
            ("PLAIN", Some(response)) => context.try_password(credentials(b"PLAIN", response).ok().flatten()),
            ("ANONYMOUS", _) if let Some((user, password)) = &node.anonymous => {
                context.try_password(Some((user.as_bytes(), password.as_bytes())))
            }
            ("EXTERNAL", _) if let Some(name) = &context.peer.certified_user => {
                certificate_login(&context.metadata, name, context.peer.address)
            }
            _ => {
                tracing::warn!("login refused: a mechanism that was not offered");
                None
            }
        };
        context.registration.logins().count("amqp10", user.is_some());
        SaslOutcome { code: if user.is_some() { SASL_OK } else { SASL_REFUSED } }.send(0, context.out());
        let Some(user) = user else { return self.hang_up() };
        (context.login.user, context.peer.mechanism) = (user, mechanism.to_owned());
        self.advance(Step::ProtocolHeader);
    }

    fn open(&mut self, open: &Open<'_>) -> Result {
        let (node, context) = (self.context.node.clone(), &mut self.context);
        let named = open.hostname.as_bytes().and_then(|name| name.strip_prefix(b"vhost:"));
        let vhost = named.unwrap_or(node.default_vhost.as_bytes());
        context.census = context.census_for_vhost(vhost);
        if context.census.is_some() {
            return Ok(());
        }
        let offered = node.tuning.frame_max_bytes as usize;
        context.frame_max = open.max_frame_size.to().unwrap_or(offered).min(offered);
        if context.frame_max < MIN_FRAME_MAX {
            return Err(Fault::connection(INVALID_FIELD, format!("max-frame-size is below {MIN_FRAME_MAX}")));
        }
        context.channel_max = open.channel_max.to().unwrap_or(u16::MAX).min(node.tuning.channel_max - 1);
        let wanted = open.idle_time_out.to().filter(|&millis| millis > 0).map(Duration::from_millis);
        if wanted.is_some_and(|timeout| timeout < SHORTEST_IDLE_TIMEOUT) {
            return Err(Fault::connection(
                NOT_ALLOWED,
                format!("idle-time-out is below {SHORTEST_IDLE_TIMEOUT:?}"),
            ));
        }
        let own = Some(Duration::from_secs(node.tuning.heartbeat_seconds.into())).filter(|it| !it.is_zero());
        context.heartbeat = wanted.map(|timeout| timeout / 2).into_iter().chain(own).min();

        let properties = table_from_10(open.properties, limits::HANDSHAKE_FRAME_MAX);
        let properties =
            properties.ok_or_else(|| Fault::connection(INVALID_FIELD, "the properties cannot be read"))?;
        context.registration.keep_properties(&properties)?;
        context.peer.properties = properties;
        context.enter_vhost(vhost)?;
        self.send_open();
        (self.phase, self.frame_max) = (Phase::Open, offered);
        Ok(())
    }

    pub fn send_open(&mut self) {
        let context = &mut self.context;
        let (name, tuning) = ((context.node.cluster_name)(), context.node.tuning);
        let mut table = server_properties(&name);
        if let Some(node) = context.metadata.roster().get(context.node.incarnation.node) {
            table.insert("node", node.info.name.as_str());
        }
        let (capabilities, properties) =
            (symbols(CAPABILITIES), encoded(|out| write_table(&table, true, out)));
        let open = Open {
            container_id: Value::text(&name),
            max_frame_size: Value::Uint(tuning.frame_max_bytes),
            channel_max: Value::Ushort(context.channel_max),
            // Half of the real timeout, as the specification advises.
            idle_time_out: Value::Uint(u32::from(tuning.heartbeat_seconds) * 500),
            offered_capabilities: Value::from_encoded(&capabilities),
            properties: Value::from_encoded(&properties),
            ..Open::default()
        };
        open.send(0, context.out());
    }
}
