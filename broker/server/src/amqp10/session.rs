//! One session: which frame goes to which link, and how links and the session end.

use std::collections::BTreeMap;

use warren_core::queue::Outcome;
use warren_protocol::amqp10::Value;
use warren_protocol::amqp10::performative::{Attach, Begin, Detach, End, Flow, Performative};

use super::connection::unexpected;
use super::fault::{FRAMING_ERROR, Fault, HANDLE_IN_USE, Result, Scope, UNATTACHED_HANDLE, required};
use super::limits::{HANDLE_MAX, SESSION_WINDOW};
use super::link::{Link, Role};
use super::wire::Wire;
use crate::front::context::Context;
use crate::traffic::Figure;

pub struct Session {
    pub wire: Wire,
    /// By handle, which is the same in both directions.
    pub links: BTreeMap<u32, Box<Link>>,
    /// The links that have something to do at the end of the batch.
    due: Vec<u32>,
    /// The links that take management responses.
    pub responders: Vec<u32>,
    pub is_due: bool,
    /// We have sent an end, and ignore everything until the answer.
    pub is_ending: bool,
}

impl Session {
    pub fn begin(channel: u16, begin: &Begin<'_>, context: &mut Context) -> Result<Self> {
        let wire = Wire {
            channel,
            next_incoming_id: required(begin.next_outgoing_id, "next-outgoing-id")?,
            incoming_window: SESSION_WINDOW,
            remote_incoming_window: required(begin.incoming_window, "incoming-window")?,
            remote_outgoing_window: required(begin.outgoing_window, "outgoing-window")?,
            ..Wire::default()
        };
        // Sessions are kept in a map, so a high number costs nothing.
        context.registration.open_channel(0, &context.metadata)?;
        context.counts[Figure::ChannelsOpened as usize] += 1;
        let answer = Begin {
            remote_channel: Value::Ushort(channel),
            next_outgoing_id: Value::Uint(0),
            incoming_window: Value::Uint(SESSION_WINDOW),
            outgoing_window: Value::Uint(i32::MAX as u32),
            handle_max: Value::Uint(HANDLE_MAX),
        };
        answer.send(channel, context.out());
        Ok(Self {
            wire,
            links: BTreeMap::new(),
            due: Vec::new(),
            responders: Vec::new(),
            is_due: false,
            is_ending: false,
        })
    }

    /// `body` is the whole of the frame's, and `payload` what follows the performative.
    pub fn on_frame(
        &mut self,
        frame: &Performative<'_>,
        body: &[u8],
        payload: &[u8],
        context: &mut Context,
    ) -> Result {
        match frame {
            Performative::Transfer(transfer) => {
                self.wire.on_transfer();
                let handle = required(transfer.handle, "handle")?;
                self.with_link(handle, context, |link, wire, context| {
                    link.on_transfer(transfer, payload, wire, context)
                })
            }
            Performative::Disposition(disposition) => self.on_disposition(disposition, context),
            Performative::Flow(flow) => self.on_flow(flow, context),
            Performative::Attach(attach) => self.attach(attach, body, context),
            Performative::Detach(detach) => self.detach(detach, context),
            other => Err(unexpected(other)),
        }
    }

    fn on_flow(&mut self, flow: &Flow<'_>, context: &mut Context) -> Result {
        self.wire.on_flow(flow)?;
        if !flow.handle.is_null() {
            return self.with_link(required(flow.handle, "handle")?, context, |link, _, _| {
                link.on_flow(flow);
                Ok(())
            });
        }
        if flow.echo.is_true() {
            self.wire.send_flow(Flow::default(), context.out());
        }
        Ok(())
    }

    fn attach(&mut self, attach: &Attach<'_>, body: &[u8], context: &mut Context) -> Result {
        let handle = required(attach.handle, "handle")?;
        if handle > HANDLE_MAX {
            let detail = format!("link handle ({handle}) exceeds the maximum ({HANDLE_MAX})");
            return Err(Fault::connection(FRAMING_ERROR, detail));
        }
        if self.links.contains_key(&handle) {
            return Err(Fault::session(HANDLE_IN_USE, format!("handle {handle} is already in use")));
        }
        // A refused link stays until the client detaches it, so refusing would not bound their number.
        context
            .registration
            .check_room_for_consumer()
            .map_err(|it| Fault::from(it).ending(Scope::Connection))?;
        self.links.insert(handle, Box::new(Link::new(self.wire.channel, handle, body, context)));
        self.with_link(handle, context, |link, wire, context| link.on_attach(attach, wire, context))?;
        self.responders.retain(|&other| other != handle);
        let responds = self.links.get(&handle).is_some_and(|link| matches!(link.role, Role::Responses));
        self.responders.extend(responds.then_some(handle));
        Ok(())
    }

    fn detach(&mut self, detach: &Detach<'_>, context: &mut Context) -> Result {
        let handle = required(detach.handle, "handle")?;
        let mut link = self.links.remove(&handle).ok_or_else(|| unattached(handle))?;
        if !matches!(link.role, Role::Detached) {
            link.detach(detach.closed.is_true(), None, &mut self.wire, context);
        }
        Ok(())
    }

    /// Also detaches the link if the step fails it, and marks it as due.
    pub fn with_link(
        &mut self,
        handle: u32,
        context: &mut Context,
        step: impl FnOnce(&mut Link, &mut Wire, &mut Context) -> Result,
    ) -> Result {
        let link = self.links.get_mut(&handle).ok_or_else(|| unattached(handle))?;
        if matches!(link.role, Role::Detached) {
            return Ok(());
        }
        if !std::mem::replace(&mut link.is_due, true) {
            self.due.push(handle);
        }
        match step(link, &mut self.wire, context) {
            Err(fault) if fault.scope == Scope::Link => {
                tracing::info!(channel = self.wire.channel, handle, error = ?fault.description, "detaching a link");
                link.detach(true, Some(&fault), &mut self.wire, context);
                Ok(())
            }
            result => result,
        }
    }

    /// Says whether a link is waiting for something, and so is due again.
    pub fn finish_batch(&mut self, context: &mut Context) -> Result<bool> {
        // First too, as requests may be waiting for room among the responses.
        self.send_responses(context)?;
        let mut due = std::mem::take(&mut self.due);
        due.sort_unstable();
        due.dedup();
        for handle in due {
            if self.links.contains_key(&handle) {
                let mut is_waiting = false;
                self.with_link(handle, context, |link, wire, context| {
                    is_waiting = link.finish_batch(wire, context)?;
                    link.is_due = is_waiting;
                    Ok(())
                })?;
                self.due.extend(is_waiting.then_some(handle));
            }
        }
        self.send_responses(context)?;
        self.wire.write_verdicts(context);
        if self.wire.incoming_window <= SESSION_WINDOW / 2 {
            self.wire.send_flow(Flow::default(), context.out());
        }
        Ok(!self.due.is_empty())
    }

    pub fn fail(&mut self, fault: &Fault, context: &mut Context) {
        tracing::info!(channel = self.wire.channel, error = ?fault.description, "ending a session");
        self.release(context);
        End { error: Value::from_encoded(&fault.encode()) }.send(self.wire.channel, context.out());
        self.is_ending = true;
    }

    /// What the client has not settled counts as failed.
    pub fn release(&mut self, context: &mut Context) {
        self.wire.write_verdicts(context);
        self.wire.drop_responses(None, context);
        self.wire = Wire { channel: self.wire.channel, ..Wire::default() };
        for mut link in std::mem::take(&mut self.links).into_values() {
            link.release(Outcome::Fail, &mut self.wire, context);
        }
    }

    pub fn shrink(&mut self) {
        self.wire.unsettled.shrink();
        self.wire.verdicts.shrink();
        self.wire.head = Vec::new();
        self.links.values_mut().for_each(|link| link.shrink());
    }
}

fn unattached(handle: u32) -> Fault {
    Fault::session(UNATTACHED_HANDLE, format!("no link has handle {handle}"))
}
