//! Administrators who declare, bind and delete, and what the answers that they got promise.
//!
//! Each object is made once and deleted at most once, so every change that is answered must have done something.

use std::collections::BTreeMap;

use warren_cluster::ChangeError;
use warren_cluster::client::Ticket;
use warren_core::metadata::{
    BindingSpec, Command, ExchangeDeclaration, Metadata, Outcome, QueueDeclaration, Target,
};
use warren_core::roster::Site;
use warren_protocol::amqp091::Table;

use crate::history::History;
use crate::summary::Milestone;

/// How the names of these objects begin.
pub const PREFIX: &str = "scratch-";
const MAX_QUEUES: usize = 3;
const SOURCE: &str = "amq.direct";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Exchange,
    Binding,
    Queue,
    /// It deletes itself soon.
    ExpiringQueue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Object {
    number: u64,
    kind: Kind,
}

impl Object {
    fn name(self) -> String {
        format!("{PREFIX}{}", self.number)
    }

    fn binding(self) -> BindingSpec {
        BindingSpec {
            vhost: "/".to_owned(),
            source: SOURCE.to_owned(),
            destination: Target::Queue("dead".to_owned()),
            key: self.name().into(),
            arguments: Table::new(),
        }
    }

    fn is_in(self, metadata: &Metadata) -> bool {
        let name = self.name();
        match self.kind {
            Kind::Exchange => metadata.exchange("/", &name).is_some(),
            Kind::Binding => {
                metadata.exchange("/", SOURCE).is_some_and(|it| it.bindings().any(|(id, _)| id.key == name))
            }
            Kind::Queue | Kind::ExpiringQueue => metadata.queue("/", &name).is_some(),
        }
    }

    fn creation(self, site: Site, random: &mut fastrand::Rng) -> Command {
        let mut queue = QueueDeclaration::new("/", self.name(), site);
        let types = ["classic", "quorum", "stream"];
        match self.kind {
            Kind::Exchange => {
                return Command::DeclareExchange(ExchangeDeclaration::new("/", self.name(), "topic"));
            }
            Kind::Binding => return Command::Bind(self.binding()),
            Kind::Queue => queue.arguments.insert("x-queue-type", types[random.usize(..3)]),
            Kind::ExpiringQueue => {
                queue.arguments.insert("x-queue-type", types[random.usize(..2)]);
                queue.arguments.insert("x-expires", random.i32(500..5_000))
            }
        };
        Command::DeclareQueue(queue)
    }

    /// `None` on a node that has not heard of it.
    fn deletion(self, metadata: &Metadata) -> Option<Command> {
        let command = match self.kind {
            Kind::Exchange => {
                Command::DeleteExchange { vhost: "/".to_owned(), name: self.name(), if_unused: false }
            }
            Kind::Binding => Command::Unbind(self.binding()),
            Kind::Queue => Command::DeleteQueue { queue: metadata.queue("/", &self.name())?.id },
            Kind::ExpiringQueue => return None,
        };
        self.is_in(metadata).then_some(command)
    }
}

#[derive(Default)]
pub struct Topology {
    tickets: Ticket,
    /// Each with whether it is to exist afterwards.
    asked: BTreeMap<Ticket, (Object, bool)>,
    /// Whether each object exists. One whose last change got no answer may or may not, and is left out.
    promised: BTreeMap<Object, bool>,
}

impl Topology {
    pub fn next_change(
        &mut self,
        metadata: &Metadata,
        site: Site,
        random: &mut fastrand::Rng,
    ) -> (Ticket, Command) {
        self.tickets += 1;
        let existing: Vec<Object> = self.promised.iter().filter(|it| *it.1).map(|it| *it.0).collect();
        if let Some(object) = random.choice(existing).filter(|_| random.bool())
            && let Some(command) = object.deletion(metadata)
        {
            self.promised.remove(&object);
            self.asked.insert(self.tickets, (object, false));
            return (self.tickets, command);
        }
        let has_room = metadata.queues().filter(|it| it.name.starts_with(PREFIX)).count() < MAX_QUEUES;
        let kinds = [Kind::Exchange, Kind::Binding, Kind::Queue, Kind::ExpiringQueue];
        let object =
            Object { number: self.tickets, kind: kinds[random.usize(..if has_room { 4 } else { 2 })] };
        self.asked.insert(self.tickets, (object, true));
        (self.tickets, object.creation(site, random))
    }

    /// `shown` is what the answering node's clients route by, unless the node has been removed.
    pub fn answered(
        &mut self,
        ticket: Ticket,
        result: &Result<Outcome, ChangeError>,
        shown: Option<&Metadata>,
        history: &mut History,
    ) {
        let Some((object, exists)) = self.asked.remove(&ticket) else {
            return history.violate(format!("a change was answered again, with {result:?}"));
        };
        match result {
            Err(ChangeError::Unavailable) => history.reach(Milestone::ChangeUnanswered),
            Err(ChangeError::Refused(_)) => _ = self.promised.insert(object, !exists),
            Ok(outcome) if !outcome.is_change() => history
                .violate(format!("a change to {object:?} was applied twice, or an earlier one was lost")),
            Ok(_) if object.kind == Kind::ExpiringQueue => {}
            Ok(_) => {
                if shown.is_some_and(|metadata| object.is_in(metadata) != exists) {
                    history.violate(format!("a node answered a change to {object:?}, and does not show it"));
                }
                if !exists {
                    history.reach(Milestone::DeletionAnswered);
                }
                self.promised.insert(object, exists);
            }
        }
    }

    /// The metadata goes on from one of these copies, and may lose whatever they do not all have.
    pub fn fall_back(&mut self, copies: &[&Metadata]) {
        self.promised.retain(|object, exists| *exists && copies.iter().all(|copy| object.is_in(copy)));
    }

    pub fn check(&self, metadata: &Metadata) -> Result<(), String> {
        match self.promised.iter().find(|&(object, &exists)| object.is_in(metadata) != exists) {
            Some((object, true)) => Err(format!("{object:?} was declared, and is gone")),
            Some((object, false)) => Err(format!("{object:?} was deleted or refused, and is there")),
            None => Ok(()),
        }
    }
}
