//! How a connection ends, whoever ends it: work in hand finishes, then the queues get back what the
//! channels held. Every step has a time limit.

use std::time::{Duration, Instant};

use warren_protocol::amqp091::MethodId;
use warren_protocol::amqp091::method::{ConnectionClose, ConnectionCloseOk};

use super::connection::{Connection, Phase};
use crate::front::context::Context;
use crate::front::error::Error;
use crate::front::limits;

enum Stage {
    /// The peer is leaving. Frames that it sent before, and that busy channels hold, still count.
    HeldFrames,
    /// The broker is about to close the connection, and first sends the confirms that are nearly due.
    LastConfirms(Error),
    /// The channels are gone, and the queues have yet to say so.
    Released { awaits_peer: bool },
}

pub struct Closing {
    stage: Stage,
    pub deadline: Instant,
    owes_close_ok: bool,
}

impl Closing {
    pub fn awaits_peer(&self) -> bool {
        matches!(self.stage, Stage::Released { awaits_peer: true })
    }

    pub fn is_over(&self, context: &Context) -> bool {
        let Stage::Released { awaits_peer } = self.stage else { return false };
        self.deadline <= context.now || !(awaits_peer || context.awaits_answers())
    }
}

impl Connection {
    pub fn channels_are_live(&self) -> bool {
        !matches!(self.phase, Phase::Closing(Closing { stage: Stage::Released { .. }, .. }))
    }

    /// The peer sent `connection.close`.
    pub fn close_for_peer(&mut self) {
        self.enter(Stage::HeldFrames, limits::QUEUE_TIME);
        self.owe_close_ok();
    }

    pub fn on_lost(&mut self, why: &str) {
        self.context.peer_gone = true;
        match self.phase {
            Phase::Closing(_) => return self.stop_awaiting_peer(),
            Phase::Open => tracing::info!(why, "connection lost"),
            // Probes and load balancers connect and leave all day.
            Phase::Handshake { .. } => tracing::debug!(why, "connection lost during its handshake"),
        }
        self.enter(Stage::HeldFrames, limits::CLOSE_TIME);
    }

    /// Ends the connection without a `connection.close`, which the peer would not understand.
    pub fn hang_up(&mut self) {
        self.enter(Stage::Released { awaits_peer: false }, limits::CLOSE_TIME);
    }

    pub fn close_after_confirms(&mut self, error: Error) {
        match self.phase {
            Phase::Open => self.enter(Stage::LastConfirms(error), limits::LAST_CONFIRMS_TIME),
            Phase::Handshake { .. } => self.hang_up(),
            Phase::Closing(_) => {}
        }
    }

    pub fn fail(&mut self, error: &Error, method: MethodId) {
        if !self.channels_are_live() {
            return;
        }
        tracing::info!(error = ?error.text, "closing a connection");
        self.release_channels();
        let close = ConnectionClose {
            reply_code: error.code.code(),
            reply_text: error.text.as_bytes(),
            class_id: method.class,
            method_id: method.method,
        };
        close.encode(0, self.context.out());
        let peer_is_leaving = matches!(self.phase, Phase::Closing(Closing { owes_close_ok: true, .. }));
        self.enter(
            Stage::Released { awaits_peer: !self.context.peer_gone && !peer_is_leaving },
            limits::CLOSE_TIME,
        );
    }

    pub fn on_method_while_closing(&mut self, method: MethodId) {
        if method == ConnectionClose::ID {
            self.owe_close_ok();
        }
        if method == ConnectionClose::ID || method == ConnectionCloseOk::ID {
            self.stop_awaiting_peer();
        }
    }

    pub fn stop_awaiting_peer(&mut self) {
        if let Phase::Closing(Closing { stage: Stage::Released { awaits_peer }, .. }) = &mut self.phase {
            *awaits_peer = false;
        }
    }

    pub fn advance_closing(&mut self) {
        let Phase::Closing(closing) = &self.phase else { return };
        let overdue = closing.deadline <= self.context.now;
        let holds_frames = self.channels.iter().flatten().any(|channel| channel.held.len() > 0);
        let peer_waits = holds_frames && !self.context.peer_gone;
        match &closing.stage {
            // Closing is no way past an alarm, and no reason to drop the publishes before it.
            Stage::HeldFrames if peer_waits && self.is_blocked => {
                self.enter(Stage::HeldFrames, limits::QUEUE_TIME);
            }
            Stage::HeldFrames if peer_waits && overdue => {
                // `connection.close-ok` would say that those frames were carried out.
                self.phase = Phase::Open;
                let error =
                    Error::unavailable("frames sent before 'connection.close' could not be handled in time");
                self.fail(&error, ConnectionClose::ID);
            }
            Stage::HeldFrames if overdue || self.is_blocked || !holds_frames => {
                self.release_channels();
                self.hang_up();
            }
            Stage::LastConfirms(error) if overdue || self.context.outbox.unanswered_bytes() == 0 => {
                self.fail(&error.clone(), MethodId::default());
            }
            _ => {}
        }
    }

    pub fn answer_close(&mut self) -> bool {
        let owed = matches!(self.phase, Phase::Closing(Closing { owes_close_ok: true, .. }));
        if owed {
            ConnectionCloseOk {}.encode(0, self.context.out());
        }
        owed
    }

    fn enter(&mut self, stage: Stage, limit: Duration) {
        let owes_close_ok = matches!(self.phase, Phase::Closing(Closing { owes_close_ok: true, .. }));
        self.phase =
            Phase::Closing(Closing { stage, deadline: self.context.wake_after(limit), owes_close_ok });
    }

    fn owe_close_ok(&mut self) {
        if let Phase::Closing(closing) = &mut self.phase {
            closing.owes_close_ok = true;
        }
    }

    fn release_channels(&mut self) {
        for mut channel in self.channels.drain(..).flatten() {
            channel.release(self.context.serials.next(channel.number), &mut self.context);
            self.context.registration.close_channel();
        }
    }
}
