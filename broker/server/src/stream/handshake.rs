//! From a new socket to an open connection: logging in, tuning, and choosing a vhost.

use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout_at};
use warren_core::metadata::{Limit, Metadata, Name};
use warren_protocol::amqp091::Table;
use warren_protocol::stream::{Body, ClientFrame, Code, Correlation, Request, Secret, ServerFrame};

use super::{Node, limits};
use crate::amqp;
use crate::directory::{Ends, Profile, Protocol};
use crate::front::{self, Login, Registration};
use crate::logins::Attempt;
use crate::system;
use crate::tls::Socket;

const MECHANISMS: [&str; 2] = ["PLAIN", "AMQPLAIN"];
/// A TLS record of this type begins every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

/// What the client must send next.
#[derive(Clone, Copy)]
enum Step {
    PeerProperties,
    SaslHandshake,
    SaslAuthenticate,
    Tune,
    Open,
}

/// Whose credentials these are.
pub fn authenticate(
    metadata: &Metadata,
    mechanism: &str,
    response: Secret<'_>,
    ends: Ends,
) -> Result<Name, Code> {
    let credentials = amqp::credentials(mechanism.as_bytes(), response.0);
    let (name, password) = credentials.map_err(|_| Code::MechanismNotSupported)?.ok_or(Code::SaslError)?;
    let Some(user) = str::from_utf8(name).ok().and_then(|name| metadata.user(name)).map(|user| &user.name)
    else {
        // The name is left out: it may be a password in the wrong field.
        tracing::warn!("login refused: unknown user");
        return Err(Code::AuthenticationFailure);
    };
    if metadata.authenticate(user, password, ends.peer.ip().is_loopback(), crate::system::now()).is_some() {
        Ok(user.clone())
    } else if metadata.authenticate(user, password, true, crate::system::now()).is_some() {
        tracing::warn!(?user, "login refused: this user may connect from loopback only");
        Err(Code::LoopbackOnly)
    } else {
        tracing::warn!(?user, "login refused: wrong password");
        Err(Code::AuthenticationFailure)
    }
}

pub fn check_vhost_access(metadata: &Metadata, Login { user, vhost }: &Login) -> Result<(), Code> {
    if metadata.permission(vhost, user).is_none() {
        tracing::info!(?user, ?vhost, "connection refused: no such vhost, or no permission in it");
        return Err(Code::VhostAccessFailure);
    }
    Ok(())
}

/// How long a client waits to hear of this refusal.
pub fn delay_of(refusal: Code) -> Duration {
    match refusal {
        Code::MechanismNotSupported | Code::SaslError => Duration::ZERO,
        _ => limits::REFUSAL_DELAY,
    }
}

pub struct Handshake<'a> {
    node: &'a Node,
    step: Step,
    profile: Profile,
    certified_user: Option<String>,
    output: Vec<u8>,
}

enum Progress {
    Continue,
    /// The client must not hear yet that its login is right.
    Wait(Duration),
    Refuse(Correlation, Code),
    Open(Correlation),
}

impl<'a> Handshake<'a> {
    pub fn new(node: &'a Node, ends: Ends, certified_user: Option<String>) -> Self {
        let profile = Profile {
            protocol: Protocol::Stream,
            ends,
            login: Login::default(),
            mechanism: String::new(),
            client_properties: Table::new(),
            frame_max: limits::FRAME_MAX as usize,
            channel_max: 0,
            heartbeat: None,
            connected_at: system::now(),
        };
        Self { node, step: Step::PeerProperties, profile, certified_user, output: Vec::new() }
    }

    /// Gives the Open that is yet to be answered, or `None` once the client has been refused.
    /// What the client sent after Open stays in `input`.
    pub async fn run(
        mut self,
        stream: &mut Socket,
        input: &mut Vec<u8>,
        registration: &mut Registration,
    ) -> io::Result<Option<(Profile, Correlation)>> {
        let deadline = (Instant::now() + limits::HANDSHAKE_TIME).into();
        let too_slow = |_| {
            io::Error::new(io::ErrorKind::TimedOut, format!("it took more than {:?}", limits::HANDSHAKE_TIME))
        };
        let (request, refusal) = loop {
            match timeout_at(deadline, self.take_step(stream, input)).await.map_err(too_slow)?? {
                Progress::Continue => {}
                Progress::Wait(delay) => sleep(delay).await,
                Progress::Refuse(request, code) => break (request, code),
                Progress::Open(request) => match self.admit(registration).await {
                    Ok(()) => return Ok(Some((self.profile, request))),
                    Err(code) => break (request, code),
                },
            }
        };
        ServerFrame::Response(request, Err(refusal)).encode(&mut self.output);
        match registration.refusal().filter(|_| refusal == Code::VhostAccessFailure) {
            // A response has no room for words.
            Some(reason) => ServerFrame::Close { code: refusal, reason }.encode(&mut self.output),
            None => sleep(delay_of(refusal)).await,
        }
        tokio::time::timeout(limits::CLOSE_TIME, stream.write_all(&self.output)).await??;
        Ok(None)
    }

    async fn take_step(&mut self, stream: &mut Socket, input: &mut Vec<u8>) -> io::Result<Progress> {
        stream.write_all(&std::mem::take(&mut self.output)).await?;
        loop {
            if input.first() == Some(&TLS_HANDSHAKE) {
                return Err(invalid("the client speaks TLS, and this listener does not"));
            }
            let mut rest = &input[..];
            let progress = match ClientFrame::split(&mut rest, limits::HANDSHAKE_FRAME_MAX)
                .map_err(invalid)?
            {
                Some(ClientFrame::Heartbeat) => None,
                Some(frame) => Some(self.on_frame(frame).ok_or_else(|| invalid("a frame is out of turn"))?),
                None => match stream.read_buf(input).await? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    _ => continue,
                },
            };
            let used = input.len() - rest.len();
            input.drain(..used);
            if let Some(progress) = progress {
                return Ok(progress);
            }
        }
    }

    fn on_frame(&mut self, frame: ClientFrame<'_>) -> Option<Progress> {
        match (self.step, frame) {
            (Step::Tune, ClientFrame::Tune { frame_max, heartbeat }) => {
                // 0 asks for no limit, and gets ours.
                if (1..limits::FRAME_MAX).contains(&frame_max) {
                    self.profile.frame_max = frame_max as usize;
                }
                self.profile.heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
                self.step = Step::Open;
                Some(Progress::Continue)
            }
            (_, ClientFrame::Request(correlation, request)) => self.on_request(correlation, request),
            _ => None,
        }
    }

    fn on_request(&mut self, correlation: Correlation, request: Request<'_>) -> Option<Progress> {
        let mut progress = Progress::Continue;
        let (body, next) = match (self.step, request) {
            (Step::PeerProperties, Request::PeerProperties(properties)) => {
                self.profile.client_properties = super::table_of(&properties);
                (Body::Properties(self.node.server_properties.clone()), Step::SaslHandshake)
            }
            (Step::SaslHandshake, Request::SaslHandshake) => {
                let offered = MECHANISMS.into_iter().chain(self.certified_user.as_ref().map(|_| "EXTERNAL"));
                (Body::Names(offered.map(str::to_owned).collect()), Step::SaslAuthenticate)
            }
            (Step::SaslAuthenticate, Request::SaslAuthenticate { mechanism, response }) => {
                let (metadata, ends) = (self.node.broker.metadata(), self.profile.ends);
                let user = match (mechanism, &self.certified_user) {
                    ("EXTERNAL", Some(name)) => {
                        front::certificate_login(&metadata, name, ends.peer.ip().is_loopback())
                            .ok_or(Code::AuthenticationFailure)
                    }
                    _ => authenticate(&metadata, mechanism, response, ends),
                };
                if let Ok(Some((name, password))) = amqp::credentials(mechanism.as_bytes(), response.0) {
                    let attempt =
                        Attempt { from: ends.peer.ip(), user: name, password, is_right: user.is_ok() };
                    // A refusal always waits the longest.
                    let delay = self.node.broker.registry().logins().delay(&attempt, Instant::now());
                    progress = if delay.is_zero() { progress } else { Progress::Wait(delay) };
                }
                self.node.broker.registry().logins().count("stream", user.is_ok());
                match user {
                    Ok(user) => (self.profile.login.user, self.profile.mechanism) = (user, mechanism.into()),
                    Err(code) => return Some(Progress::Refuse(correlation, code)),
                }
                (Body::Empty, Step::Tune)
            }
            (Step::Tune | Step::Open, Request::Open { vhost }) => {
                self.profile.login.vhost = vhost.into();
                return Some(Progress::Open(correlation));
            }
            _ => return None,
        };
        ServerFrame::Response(correlation, Ok(body)).encode(&mut self.output);
        if matches!(next, Step::Tune) {
            let (frame_max, heartbeat) = (limits::FRAME_MAX, limits::HEARTBEAT_SECONDS);
            ServerFrame::Tune { frame_max, heartbeat }.encode(&mut self.output);
        }
        self.step = next;
        Some(progress)
    }

    async fn admit(&self, registration: &mut Registration) -> Result<(), Code> {
        let (broker, login) = (&self.node.broker, &self.profile.login);
        let metadata = broker.metadata();
        check_vhost_access(&metadata, login)?;
        let limits = [
            metadata.vhost(&login.vhost).map(|vhost| &vhost.limits),
            metadata.user(&login.user).map(|user| &user.limits),
        ];
        if limits.iter().flatten().any(|limits| limits.get(Limit::MaxConnections).is_some()) {
            registration.set_census(broker.usage_elsewhere(login.clone()).await);
        }
        // The registry hears of changes only from now on, so one may have slipped in.
        let admitted = (registration.keep_properties(&self.profile.client_properties))
            .and_then(|()| registration.admit(login, &metadata))
            .and_then(|()| registration.renew(&broker.metadata()));
        admitted.map(drop).map_err(|error| {
            tracing::info!(error = ?error.text, "connection refused");
            registration.leave();
            Code::VhostAccessFailure
        })
    }
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use warren_core::access::PasswordHash;
    use warren_core::metadata::Command;

    use super::*;

    #[test]
    fn each_refused_login_has_its_code() {
        let (mut metadata, password_hash) = (Metadata::default(), PasswordHash::new(b"p", system::random()));
        metadata.apply(Command::Initialise { user: "u".into(), password_hash, loopback_only: true });
        for (mechanism, response, peer, expected) in [
            ("PLAIN", "\0u\0p", "[::ffff:127.0.0.1]:1", Ok("u".into())),
            ("PLAIN", "\0u\0p", "192.0.2.1:1", Err(Code::LoopbackOnly)),
            ("PLAIN", "\0u\0wrong", "192.0.2.1:1", Err(Code::AuthenticationFailure)),
            ("PLAIN", "\0other\0p", "127.0.0.1:1", Err(Code::AuthenticationFailure)),
            ("PLAIN", "garbage", "127.0.0.1:1", Err(Code::SaslError)),
            ("EXTERNAL", "", "127.0.0.1:1", Err(Code::MechanismNotSupported)),
        ] {
            let ends = Ends::new(peer.parse().unwrap(), peer.parse().unwrap());
            assert_eq!(authenticate(&metadata, mechanism, Secret(response.as_bytes()), ends), expected);
        }
    }
}
