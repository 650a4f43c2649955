//! Sorts frames and queue events among the channels.

use std::collections::VecDeque;
use std::time::Instant;

use warren_protocol::amqp091::method::ChannelOpenOk;
use warren_protocol::amqp091::{Frame, FrameKind, Method, MethodId, ReplyCode};

use super::blocking::must_pause_after;
use super::channel::{Channel, State};
use super::closing::Closing;
use super::handshake::Step;
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::front::serial::Serial;
use crate::traffic::Figure;

pub enum Phase {
    Handshake { step: Step, deadline: Instant },
    Open,
    Closing(Closing),
}

pub struct Connection {
    pub phase: Phase,
    pub context: Context,
    /// By channel number.
    pub channels: Vec<Option<Box<Channel>>>,
    /// Channels that may have confirms to write at the end of the batch.
    pub confirming: Vec<u16>,
    /// The tickets of channels that wait for an alarm to end, or for queues that are far behind.
    pub paused: VecDeque<Serial>,
    /// The tickets of channels that wait for their vhost's quotas.
    pub throttled: Vec<Serial>,
    /// An alarm or a quota holds its publishers.
    pub is_blocked: bool,
    /// The tickets of channels that wait for the client to read. An alarm does not hold these.
    pub awaiting_output: VecDeque<Serial>,
}

impl Connection {
    pub fn read_frames(&mut self, bytes: &[u8]) -> usize {
        let mut input = bytes;
        if !self.read_protocol_header(&mut input) {
            return 0;
        }
        loop {
            let handled = bytes.len() - input.len();
            match Frame::split(&mut input, self.context.frame_max) {
                _ if self.context.login_delay.is_some() => return handled,
                Ok(Some(frame)) if let Some(login) = self.census_for(frame) => {
                    self.context.census = Some(login);
                    return handled;
                }
                Ok(Some(frame)) if frame.channel != 0 && matches!(self.phase, Phase::Open) => {
                    self.on_channel_frame(frame)
                }
                Ok(Some(frame)) => self.on_connection_frame(frame),
                Ok(None) => return handled,
                Err(error) => {
                    self.fail(&Error::new(ReplyCode::FrameError, error), MethodId::default());
                    self.stop_awaiting_peer();
                    return bytes.len();
                }
            }
        }
    }

    fn on_connection_frame(&mut self, frame: Frame<'_>) {
        let id = MethodId::of(frame.payload).filter(|_| frame.kind == FrameKind::Method).unwrap_or_default();
        let result = match frame.kind {
            _ if matches!(self.phase, Phase::Closing(_)) => return self.on_method_while_closing(id),
            _ if frame.channel != 0 => Err(Error::new(
                ReplyCode::ChannelError,
                format!("frame on channel {} before 'connection.open'", frame.channel),
            )),
            FrameKind::Heartbeat => Ok(()),
            FrameKind::Method => {
                Method::decode(frame.payload).map_err(Error::from).and_then(|method| self.on_method(method))
            }
            FrameKind::Header | FrameKind::Body => {
                Err(Error::new(ReplyCode::UnexpectedFrame, "content on channel 0"))
            }
        };
        if let Err(error) = result {
            self.fail(&error, id);
        }
    }

    fn on_channel_frame(&mut self, frame: Frame<'_>) {
        let Some(Some(channel)) = self.channels.get_mut(usize::from(frame.channel)) else {
            if let Err(error) = self.open_channel(frame) {
                self.fail(&error, MethodId::of(frame.payload).unwrap_or_default());
            }
            return;
        };
        if channel.wait.is_some() {
            let before = channel.held.len();
            channel.held.push(frame);
            self.context.held_bytes += channel.held.len() - before;
            return;
        }
        let result = channel.on_frame(frame, &mut self.context);
        if channel.confirms.any_due() && self.confirming.last() != Some(&frame.channel) {
            self.confirming.push(frame.channel);
        }
        if result.is_err() || channel.state == State::Closed {
            self.conclude(frame.channel, result);
        } else if self.context.admission.is_waiting() && channel.incoming.is_large() {
            let ticket = channel.pause(&mut self.context);
            self.context.admission.hold(ticket);
        } else if channel.state == State::Open && must_pause_after(frame, &self.context) {
            let ticket = channel.pause(&mut self.context);
            self.paused.push_back(ticket);
        } else if channel.state == State::Open && channel.is_throttled_after(frame, &mut self.context) {
            let ticket = channel.pause(&mut self.context);
            self.throttled.push(ticket);
        }
    }

    fn open_channel(&mut self, frame: Frame<'_>) -> Result {
        let (number, max) = (frame.channel, self.context.channel_max);
        match (frame.kind, Method::decode(frame.payload)) {
            (FrameKind::Method, Ok(Method::ChannelOpen(_))) => {}
            // The answer to a close that crossed the client's own.
            (FrameKind::Method, Ok(Method::ChannelCloseOk(_))) => return Ok(()),
            _ => return Err(Error::new(ReplyCode::ChannelError, "expected 'channel.open'")),
        }
        // As in RabbitMQ, the limit is on how many channels are open, not on their numbers.
        let open = self.context.registration.channels();
        if open >= u64::from(max) {
            let detail =
                format!("number of channels opened ({open}) has reached the negotiated channel_max ({max})");
            return Err(Error::new(ReplyCode::NotAllowed, detail));
        }
        self.context.registration.open_channel(number, &self.context.metadata)?;
        if self.channels.len() <= usize::from(number) {
            self.channels.resize_with(usize::from(number) + 1, || None);
        }
        self.channels[usize::from(number)] = Some(Box::new(Channel::new(self.context.serials.next(number))));
        self.context.counts[Figure::ChannelsOpened as usize] += 1;
        ChannelOpenOk {}.encode(number, self.context.out());
        Ok(())
    }

    /// Acts on how a channel's step went: closes the channel or the connection, or forgets a closed channel.
    fn conclude(&mut self, number: u16, result: Result) {
        let Some(slot) = self.channels.get_mut(usize::from(number)) else { return };
        let Some(channel) = slot else { return };
        match result {
            Err(error) if error.code.closes_connection() => {
                let method = channel.method;
                self.fail(&error, method);
            }
            Err(error) => {
                tracing::info!(channel = number, error = ?error.text, "closing a channel");
                channel.fail(&error, &mut self.context);
            }
            Ok(()) if channel.state == State::Closed => {
                *slot = None;
                self.context.registration.close_channel();
            }
            Ok(()) => {}
        }
    }

    /// Gives a channel something other than a frame. If that ends its wait, its held frames follow.
    pub fn with_channel(&mut self, number: u16, step: impl FnOnce(&mut Channel, &mut Context) -> Result) {
        let Some(Some(channel)) = self.channels.get_mut(usize::from(number)) else { return };
        let result = step(channel, &mut self.context);
        let mut held = std::mem::take(&mut channel.held);
        self.conclude(number, result);

        self.context.held_bytes -= held.len();
        while self.channels_are_live() {
            if let Some(Some(channel)) = self.channels.get_mut(usize::from(number)) {
                // To stop reading is not enough: each held frame may fetch a message.
                if channel.wait.is_none() && held.len() > 0 && self.context.output_is_full() {
                    self.awaiting_output.push_back(channel.pause(&mut self.context));
                }
                if channel.wait.is_some() {
                    self.context.held_bytes += held.len();
                    channel.held = held;
                    return;
                }
            }
            let Some(frame) = held.pop() else { return };
            self.on_channel_frame(frame);
        }
    }

    pub fn with_every_channel(&mut self, step: impl Fn(&mut Channel, &mut Context) -> Result) {
        for number in (0..=u16::MAX).take(self.channels.len()) {
            self.with_channel(number, &step);
        }
    }
}
