//! How a connection ends, whoever ends it: the queues get back what its links held. Every step has a time limit.

use std::time::{Duration, Instant};

use warren_protocol::amqp10::Value;
use warren_protocol::amqp10::performative::Close;

use super::connection::{Connection, Phase};
use super::fault::Fault;
use super::handshake::Step;
use crate::front::context::Context;
use crate::front::limits;

enum Stage {
    /// The broker is about to close the connection, and first sends the dispositions that are nearly due.
    LastConfirms(Fault),
    /// The sessions are gone, and the queues have yet to say so.
    Released { awaits_peer: bool, owes_close: bool },
}

const SILENT: Stage = Stage::Released { awaits_peer: false, owes_close: false };

pub struct Closing {
    stage: Stage,
    pub deadline: Instant,
}

impl Closing {
    pub fn awaits_peer(&self) -> bool {
        matches!(self.stage, Stage::Released { awaits_peer: true, .. })
    }

    pub fn is_over(&self, context: &Context) -> bool {
        let Stage::Released { awaits_peer, .. } = self.stage else { return false };
        self.deadline <= context.now || !(awaits_peer || context.awaits_answers())
    }
}

impl Connection {
    pub fn close_for_peer(&mut self) {
        self.release(Stage::Released { awaits_peer: false, owes_close: true });
    }

    pub fn on_close_while_closing(&mut self) {
        if self.is_released() { self.stop_awaiting_peer() } else { self.close_for_peer() }
    }

    pub fn answer_close(&mut self) -> bool {
        let is_owed = matches!(
            self.phase,
            Phase::Closing(Closing { stage: Stage::Released { owes_close: true, .. }, .. })
        );
        if is_owed {
            Close { error: Value::Null }.send(0, self.context.out());
        }
        is_owed
    }

    pub fn on_lost(&mut self, why: &str) {
        self.context.peer_gone = true;
        match self.phase {
            _ if self.is_released() => return self.stop_awaiting_peer(),
            Phase::Handshake { .. } => tracing::debug!(why, "connection lost during its handshake"),
            _ => tracing::info!(why, "connection lost"),
        }
        self.hang_up();
    }

    /// Ends the connection without a close, which the peer would not understand.
    pub fn hang_up(&mut self) {
        self.release(SILENT);
    }

    pub fn close_after_confirms(&mut self, fault: Fault) {
        match self.phase {
            Phase::Open => self.enter(Stage::LastConfirms(fault), limits::LAST_CONFIRMS_TIME),
            Phase::Handshake { .. } => self.hang_up(),
            Phase::Closing(_) => {}
        }
    }

    pub fn fail(&mut self, fault: &Fault) {
        if self.is_released() {
            return;
        }
        tracing::info!(error = ?fault.description, "closing a connection");
        match self.phase {
            // A close may only follow an open.
            Phase::Handshake { step: Step::Open, .. } => self.send_open(),
            Phase::Handshake { .. } => return self.hang_up(),
            _ => {}
        }
        self.release(Stage::Released { awaits_peer: !self.context.peer_gone, owes_close: false });
        Close { error: Value::from_encoded(&fault.encode()) }.send(0, self.context.out());
    }

    pub fn stop_awaiting_peer(&mut self) {
        if let Phase::Closing(Closing { stage: Stage::Released { awaits_peer, .. }, .. }) = &mut self.phase {
            *awaits_peer = false;
        }
    }

    pub fn advance_closing(&mut self) {
        if let Phase::Closing(Closing { stage: Stage::LastConfirms(fault), deadline }) = &self.phase
            && (*deadline <= self.context.now || self.context.outbox.unanswered_bytes() == 0)
        {
            self.fail(&fault.clone());
        }
    }

    fn is_released(&self) -> bool {
        matches!(self.phase, Phase::Closing(Closing { stage: Stage::Released { .. }, .. }))
    }

    fn release(&mut self, stage: Stage) {
        for mut session in std::mem::take(&mut self.sessions).into_values() {
            session.release(&mut self.context);
            self.context.registration.close_channel();
        }
        self.enter(stage, limits::CLOSE_TIME);
    }

    fn enter(&mut self, stage: Stage, limit: Duration) {
        self.phase = Phase::Closing(Closing { stage, deadline: self.context.wake_after(limit) });
    }
}
