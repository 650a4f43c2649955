//! The state machine of the metadata group: nodes, vhosts, users, topology and policies.
//!
//! Every collection is persistent, so a clone costs nothing and is an immutable snapshot for readers.

mod beginning;
mod bindings;
pub mod bounds;
mod changes;
mod command;
mod definitions;
mod editions;
mod error;
mod exchanges;
mod import;
mod limits;
mod links;
mod owners;
mod parameters;
mod placement;
mod policies;
mod queues;
mod snapshot;
mod super_streams;
#[cfg(test)]
pub(crate) mod tests;
mod users;
pub(crate) mod values;
mod vhosts;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub use self::beginning::{FirstUser, SharedSettings};
pub use self::bindings::{Binding, BindingId, Destination};
pub use self::changes::{Changes, Cursor};
pub use self::command::*;
pub use self::definitions::{Definition, QueueDefinition, UserDefinition, VhostDefinition};
pub use self::editions::{Edition, Editions};
pub use self::error::{ErrorKind, MetadataError, Resource, ResourceKind};
pub use self::exchanges::{Exchange, ExchangeKind};
pub use self::limits::{Limit, Limits};
pub use self::links::{
    Component, LinkChange, LinkHome, LinkId, LinkKind, Parameter, ParameterSpec, SecretJson,
};
pub use self::queues::QueueRecord;
pub use self::super_streams::BoundStream;
pub use self::vhosts::Vhost;
use crate::access::{Permission, User};
use crate::ids::{NodeId, QueueId};
use crate::roster::Roster;

pub type Name = Arc<str>;

type Answer = Result<Outcome, MetadataError>;

/// Read it through [`Metadata::restore`], which rebuilds the fields that serde skips.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    initialised: bool,
    /// A name rather than a mark on the user, so that making `guest` anew does not lift it.
    loopback_user: Option<Name>,
    roster: Roster,
    last_queue: u64,
    users: OrdMap<Name, Arc<User>>,
    vhosts: OrdMap<Name, Arc<Vhost>>,
    queues: OrdMap<QueueId, Arc<QueueRecord>>,
    #[serde(default)]
    changes: Changes,
    /// Each as JSON.
    #[serde(default)]
    global_parameters: OrdMap<Name, Arc<str>>,
    #[serde(default)]
    shared_settings: SharedSettings,
    /// Each node's queues, and whether they are durable.
    #[serde(skip)]
    hosted: OrdSet<(NodeId, bool, QueueId)>,
    #[serde(default)]
    last_parameter: u64,
    #[serde(default)]
    link_homes: OrdMap<LinkId, LinkHome>,
}

impl Metadata {
    /// Changes nothing when it refuses.
    pub fn apply(&mut self, command: Command) -> Applied {
        let (mut next, mut queues) = (self.clone(), Vec::new());
        let author = if let Command::Owned { owner, .. } = &command { Some(owner.clone()) } else { None };
        let result = next.run(command, &mut queues);
        match result {
            Ok(outcome) if outcome.is_change() => {
                next.note_changes(self, author.as_deref(), outcome);
                *self = next;
            }
            _ => queues.clear(),
        }
        Applied { result, queues }
    }

    /// The answer to a command that would change nothing, which therefore need not enter the log.
    pub fn preview(&self, command: &Command) -> Option<Result<Outcome, MetadataError>> {
        let answer = self.clone().run(command.clone(), &mut Vec::new());
        Some(answer).filter(|answer| !answer.as_ref().is_ok_and(|outcome| outcome.is_change()))
    }

    /// May leave `self` half changed when it refuses.
    fn run(&mut self, command: Command, touched: &mut Vec<QueueId>) -> Answer {
        match command {
            Command::Initialise { user, password_hash, loopback_only } => {
                self.initialise(user, password_hash, loopback_only)
            }
            Command::Roster(change) => self.change_roster(change, touched),
            Command::Place { queue, placement } => self.place(queue, placement, touched),
            Command::PutVhost(update) => self.put_vhost(update, touched),
            Command::DeleteVhost { name, if_no_queues } => self.delete_vhost(&name, if_no_queues, touched),
            Command::SetVhostLimit { vhost, limit, value } => {
                self.vhost_mut(&vhost)?.limits.set(&Limit::OF_VHOSTS, limit, value)
            }
            Command::PutUser { name, password_hash, tags, overlap } => {
                self.put_user(&name, password_hash, tags, overlap)
            }
            Command::DeleteUser { name } => Ok(self.delete_user(&name)),
            Command::SetUserLimit { user, limit, value } => {
                self.user_mut(&user)?.limits.set(&Limit::OF_USERS, limit, value)
            }
            Command::PutPermission { vhost, user, configure, write, read } => {
                self.put_permission(&vhost, &user, [&configure, &write, &read])
            }
            Command::DeletePermission { vhost, user } => {
                Ok(Outcome::changed_if(self.vhost_mut(&vhost)?.permissions.remove(&*user).is_some()))
            }
            Command::PutTopicPermission { vhost, user, exchange, write, read } => {
                self.put_topic_permission(&vhost, &user, &exchange, write, read)
            }
            Command::DeleteTopicPermission { vhost, user, exchange } => {
                self.delete_topic_permission(&vhost, &user, exchange.as_deref())
            }
            Command::DeclareExchange(exchange) => self.vhost_mut(&exchange.vhost)?.declare_exchange(exchange),
            Command::DeleteExchange { vhost, name, if_unused } => {
                self.vhost_mut(&vhost)?.delete_exchange(&name, if_unused)
            }
            Command::DeclareQueue(queue) => self.declare_queue(queue, touched),
            Command::ConvergeQueue(queue) => self.converge_queue(queue, touched),
            Command::DeleteQueue { queue } => Ok(self.delete_queue(queue, touched)),
            Command::Bind(binding) => self.vhost_mut(&binding.vhost)?.bind(binding),
            Command::Unbind(binding) => self.vhost_mut(&binding.vhost)?.unbind(&binding),
            Command::PutPolicy(policy) => self.put_policy(policy, touched),
            Command::DeletePolicy { vhost, kind, name } => self.delete_policy(&vhost, kind, &name, touched),
            Command::Owned { owner, command } => self.run_owned(&owner, *command, touched),
            Command::Release { owner, object } => self.release(&owner, &object),
            Command::DeclareSuperStream(declared) => self.declare_super_stream(&declared, touched),
            Command::ConvergeSuperStream(declared) => self.converge_super_stream(&declared, touched),
            Command::DeleteSuperStream { vhost, name, streams } => {
                self.delete_super_stream(&vhost, &name, &streams, touched)
            }
            Command::Import { definition, site } => self.import(*definition, site, touched),
            Command::SetGlobalParameter { name, value } => self.set_global_parameter(&name, value),
            Command::ProtectVhost { name, is_protected } => {
                let was = std::mem::replace(&mut self.vhost_mut(&name)?.is_protected, is_protected);
                Ok(Outcome::changed_if(was != is_protected))
            }
            Command::Begin(first) => self.begin(first, touched),
            Command::ShareSettings(settings) => self.share_settings(settings, touched),
            Command::Links(change) => self.change_links(change),
        }
    }

    /// Whether [`Command::Initialise`] or [`Command::Begin`] has been applied.
    pub fn is_initialised(&self) -> bool {
        self.initialised
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn vhost(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(name).map(|vhost| &**vhost)
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values().map(|vhost| &**vhost)
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    pub fn is_loopback_only(&self, user: &str) -> bool {
        match &self.shared_settings.loopback_users {
            Some(users) => users.iter().any(|name| name == user),
            None => self.was_made_loopback_only(user),
        }
    }

    fn was_made_loopback_only(&self, user: &str) -> bool {
        self.loopback_user.as_deref() == Some(user)
    }

    pub fn permission(&self, vhost: &str, user: &str) -> Option<&Arc<Permission>> {
        self.vhost(vhost)?.permissions.get(user).or_else(|| self.link_permission(user))
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Option<&Arc<Exchange>> {
        self.vhost(vhost)?.exchange(name)
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Option<&Arc<QueueRecord>> {
        self.queue_by_id(self.vhost(vhost)?.queue_id(name)?)
    }

    pub fn queue_by_id(&self, id: QueueId) -> Option<&Arc<QueueRecord>> {
        self.queues.get(&id)
    }

    /// Every queue, by id.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueRecord>> {
        self.queues.values()
    }

    /// How many have been made, and how many of them deleted, in the cluster's life.
    pub fn queue_turnover(&self) -> [u64; 2] {
        [self.last_queue, self.last_queue.saturating_sub(self.queues.len() as u64)]
    }

    /// One vhost's queues, by name.
    pub fn queues_in<'a>(&'a self, vhost: &'a Vhost) -> impl Iterator<Item = &'a Arc<QueueRecord>> {
        vhost.queues.values().filter_map(|&id| self.queue_by_id(id))
    }

    fn vhost_mut(&mut self, name: &str) -> Result<&mut Vhost, MetadataError> {
        self.vhosts.get_mut(name).map(Arc::make_mut).ok_or_else(|| MetadataError::no_vhost(name))
    }

    fn user_mut(&mut self, name: &str) -> Result<&mut User, MetadataError> {
        self.users.get_mut(name).map(Arc::make_mut).ok_or_else(|| MetadataError::no_user(name))
    }

    fn queue_mut(&mut self, id: QueueId) -> Option<&mut QueueRecord> {
        self.queues.get_mut(&id).map(Arc::make_mut)
    }
}
