//! Topology over `/management`: HTTP's methods, paths and status codes, in messages on a pair of links with one name.
//! A link's requests are carried out one at a time.

mod exchanges;
mod fields;
mod queues;
mod step;

use warren_protocol::amqp10::{Properties, Section, Sections, Value, encoded};

use self::step::{Failure, Progress, Step, Then};
use super::address::decoded;
use super::confirms::Verdict;
use super::fault::{DECODE_ERROR, Fault, INVALID_FIELD, Result};
use super::limits::REQUEST_ID_BYTES;
use super::link::{Link, Next, Role};
use super::session::Session;
use super::wire::Wire;
use crate::front::context::Context;
use crate::front::jobs::Answer;

/// One that waits for a queue or for the metadata.
pub struct Request {
    /// Encoded.
    message_id: Vec<u8>,
    then: Then,
}

pub struct Response {
    pub link: String,
    message: Vec<u8>,
}

impl Wire {
    /// Those for the links of one name, or all.
    pub fn drop_responses(&mut self, link: Option<&str>, context: &mut Context) {
        self.responses.retain(|response| {
            let is_kept = link.is_some_and(|link| link != response.link);
            context.unfinished_bytes -= if is_kept { 0 } else { response.message.len() };
            is_kept
        });
    }
}

impl Link {
    pub fn on_request(
        &mut self,
        payload: &[u8],
        unsettled: Option<u32>,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        // RabbitMQ's Python client puts an empty body before the properties.
        let message = Sections::decode(payload).map_err(|error| Fault::link(DECODE_ERROR, error))?;
        let Properties { message_id, to, subject, .. } = message.properties;
        let message_id = encoded(|out| out.value(message_id));
        if message_id.len() > REQUEST_ID_BYTES {
            let detail = format!("a request's message-id takes more than {REQUEST_ID_BYTES} bytes");
            return Err(Fault::link(INVALID_FIELD, detail));
        }
        wire.verdicts.extend(unsettled, Verdict::Accepted);
        let (method, target) = (subject.as_str().unwrap_or_default(), to.as_str().unwrap_or_default());
        let progress = route(method, target, message.body.value().unwrap_or_default(), context);
        self.take_step(message_id, progress, wire, context)
    }

    pub fn go_on_with(
        &mut self,
        request: Request,
        answer: Answer,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        let progress = match request.then {
            Then::NoContent => step::outcome(answer).map(|_| Step::no_content()),
            Then::Queue(then) => queues::go_on(then, answer, context),
        };
        self.take_step(request.message_id, progress, wire, context)
    }

    fn take_step(
        &mut self,
        message_id: Vec<u8>,
        progress: Progress,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        let (status, body) = match progress {
            Ok(Step::Respond(status, body)) => (status, body),
            Err(Failure::Status(status, why)) => (status, encoded(|out| out.value(Value::text(&why)))),
            Err(Failure::Unauthorized(fault)) => return Err(fault),
            Ok(Step::Ask(queue, op, then)) => {
                self.ask(queue, op, Next::Request(Request { message_id, then }), context);
                return Ok(());
            }
            Ok(Step::Start(job, then)) => {
                self.start(job, Next::Request(Request { message_id, then }), context);
                return Ok(());
            }
        };
        let (status, correlation_id) = (status.to_string(), Value::from_encoded(&message_id));
        let message = encoded(|out| {
            Properties { subject: Value::text(&status), correlation_id, ..Properties::default() }.encode(out);
            out.describe(Section::ApplicationProperties.code())
                .map(|map| map.entry(Value::text("http:response"), Value::text("1.1")));
            out.describe(Section::Value.code()).value(Value::from_encoded(&body));
        });
        context.unfinished_bytes += message.len();
        wire.responses.push_back(Response { link: self.name.clone(), message });
        Ok(())
    }

    fn send_responses(&mut self, wire: &mut Wire, context: &mut Context) -> Result {
        let sender = &mut self.sender;
        loop {
            if !sender.is_within_message() {
                let Some(next) = wire.responses.iter().position(|it| it.link == self.name) else { break };
                if wire.remote_incoming_window == 0 || sender.credit == 0 {
                    return Ok(());
                }
                self.response = wire.responses.remove(next).map(|it| it.message).unwrap_or_default();
                sender.begin(self.response.len(), wire)?;
            }
            if !sender.transmit(&self.response, &[], wire, context) {
                return Ok(());
            }
            context.unfinished_bytes -= std::mem::take(&mut self.response).len();
        }
        if sender.must_drain || sender.must_echo {
            sender.send_flow(0, wire, context);
        }
        Ok(())
    }
}

impl Session {
    pub fn send_responses(&mut self, context: &mut Context) -> Result {
        for handle in self.responders.clone() {
            match self.links.get_mut(&handle).filter(|link| matches!(link.role, Role::Responses)) {
                Some(link) => link.send_responses(&mut self.wire, context)?,
                None => self.responders.retain(|&other| other != handle),
            }
        }
        Ok(())
    }
}

fn route(method: &str, target: &str, body: Value<'_>, context: &mut Context) -> Progress {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let name = |segment| {
        decoded(segment)
            .filter(|name| !name.contains(['\r', '\n']))
            .ok_or_else(|| Failure::bad_request("a name is UTF-8 of at most 255 bytes, with no line break"))
    };
    match (method, &path.splitn(5, '/').collect::<Vec<_>>()[..]) {
        ("GET", ["", "queues", queue]) => queues::get(&name(queue)?, context),
        ("PUT", ["", "queues", queue]) => queues::put(&name(queue)?, body, context),
        ("DELETE", ["", "queues", queue]) => queues::delete(&name(queue)?, context),
        ("DELETE", ["", "queues", queue, "messages"]) => queues::purge(&name(queue)?, context),
        ("PUT", ["", "exchanges", exchange]) => exchanges::put(name(exchange)?, body, context),
        ("DELETE", ["", "exchanges", exchange]) => exchanges::delete(name(exchange)?, context),
        ("POST", ["", "bindings"]) => exchanges::bind(body, context),
        ("GET", ["", "bindings"]) => exchanges::list_bindings(query, context),
        ("DELETE", ["", "bindings", binding]) => exchanges::unbind(binding, context),
        ("PUT", ["", "auth", "tokens"]) => {
            Err(Failure::bad_request("tokens are not supported: log in with a password"))
        }
        _ => Err(Failure::bad_request("no such method and path")),
    }
}
