//! From a new socket to an open connection: logging in, tuning, and choosing a vhost.

use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout_at};
use warren_core::metadata::{Metadata, Name};
use warren_protocol::amqp091::Table;
use warren_protocol::stream::{Body, ClientFrame, Code, Correlation, Request, Secret, ServerFrame};

use super::{Node, limits};
use crate::directory::{Ends, Profile, Protocol};
use crate::front::login::{self, Denial};
use crate::front::{Login, Registration};
use crate::logins::Logins;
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

/// Whose credentials these are, and how long the client must wait to hear that they are right. A refusal
/// has a delay of its own: [`delay_of`].
pub fn authenticate(
    metadata: &Metadata,
    logins: &Logins,
    mechanism: &str,
    response: Secret<'_>,
    ends: Ends,
) -> Result<(Name, Duration), Code> {
    let credentials = login::credentials(mechanism.as_bytes(), response.0);
    let credentials = credentials.map_err(|_| Code::MechanismNotSupported)?.ok_or(Code::SaslError)?;
    match login::password_login(metadata, logins, ends.peer.ip(), credentials, Instant::now()) {
        (Ok(user), delay) => Ok((user, delay)),
        (Err(Denial::BadCredentials), _) => Err(Code::AuthenticationFailure),
        (Err(Denial::LoopbackOnly), _) => Err(Code::LoopbackOnly),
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
                let logins = self.node.broker.registry().logins();
                let outcome = match (mechanism, &self.certified_user) {
                    ("EXTERNAL", Some(name)) => login::certificate_login(&metadata, name, ends.peer.ip())
                        .map(|user| (user, Duration::ZERO))
                        .ok_or(Code::AuthenticationFailure),
                    _ => authenticate(&metadata, logins, mechanism, response, ends),
                };
                logins.count("stream", outcome.is_ok());
                let (user, delay) = match outcome {
                    Ok(accepted) => accepted,
                    Err(code) => return Some(Progress::Refuse(correlation, code)),
                };
                (self.profile.login.user, self.profile.mechanism) = (user, mechanism.into());
                if !delay.is_zero() {
                    progress = Progress::Wait(delay);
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
        if login::has_connection_limit(&metadata, login) {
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

    fn one_user() -> Metadata {
        let (mut metadata, password_hash) = (Metadata::default(), PasswordHash::new(b"p", system::random()));
        metadata.apply(Command::Initialise { user: "u".into(), password_hash, loopback_only: true });
        metadata
    }

    /// The renewal of a secret goes this way too.
    #[test]
    fn wrong_passwords_delay_the_right_one() {
        let (metadata, logins, address) = (one_user(), Logins::default(), "127.0.0.1:1".parse().unwrap());
        let attempt = |password: &str| {
            let response = format!("\0u\0{password}");
            authenticate(
                &metadata,
                &logins,
                "PLAIN",
                Secret(response.as_bytes()),
                Ends::new(address, address),
            )
        };
        assert_eq!(attempt("p"), Ok(("u".into(), Duration::ZERO)));
        (0..20).for_each(|guess| assert_eq!(attempt(&guess.to_string()), Err(Code::AuthenticationFailure)));
        assert!(attempt("p").is_ok_and(|(_, delay)| !delay.is_zero()));
    }

    #[test]
    fn each_refused_login_has_its_code() {
        let metadata = one_user();
        for (mechanism, response, peer, expected) in [
            ("PLAIN", "\0u\0p", "[::ffff:127.0.0.1]:1", Ok("u".into())),
            ("PLAIN", "\0u\0p", "192.0.2.1:1", Err(Code::LoopbackOnly)),
            ("PLAIN", "\0u\0wrong", "192.0.2.1:1", Err(Code::AuthenticationFailure)),
            ("PLAIN", "\0other\0p", "127.0.0.1:1", Err(Code::AuthenticationFailure)),
            ("PLAIN", "garbage", "127.0.0.1:1", Err(Code::SaslError)),
            ("EXTERNAL", "", "127.0.0.1:1", Err(Code::MechanismNotSupported)),
        ] {
            let ends = Ends::new(peer.parse().unwrap(), peer.parse().unwrap());
            let outcome =
                authenticate(&metadata, &Logins::default(), mechanism, Secret(response.as_bytes()), ends);
            assert_eq!(outcome.map(|(user, _)| user), expected);
        }
    }
}
