//! The entries of the metadata log, and what applying one gives.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::Table;

use super::{Component, Definition, FirstUser, Limit, LinkChange, MetadataError, SharedSettings};
use crate::access::{Overlap, PasswordHash};
use crate::ids::{ClientId, Incarnation, QueueId};
use crate::policy::{ApplyTo, PolicyKind};
use crate::queue::QueueKind;
use crate::roster::{Placement, RosterChange, Site};

/// Deleting what does not exist succeeds, with [`Outcome::Unchanged`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Makes the vhost `/` and its administrator. Only the first in a cluster's life has an effect.
    Initialise {
        user: String,
        password_hash: PasswordHash,
        loopback_only: bool,
    },
    Roster(RosterChange),
    /// Takes effect only on the revision before `placement`'s.
    Place {
        queue: QueueId,
        placement: Placement,
    },

    PutVhost(VhostUpdate),
    DeleteVhost {
        name: String,
        if_no_queues: bool,
    },
    /// `None` clears the limit.
    SetVhostLimit {
        vhost: String,
        limit: Limit,
        value: Option<i64>,
    },

    PutUser {
        name: String,
        password_hash: PasswordHash,
        tags: Vec<String>,
        /// `None` ends the previous password at once.
        #[serde(default)]
        overlap: Option<Overlap>,
    },
    DeleteUser {
        name: String,
    },
    SetUserLimit {
        user: String,
        limit: Limit,
        value: Option<i64>,
    },
    PutPermission {
        vhost: String,
        user: String,
        configure: String,
        write: String,
        read: String,
    },
    DeletePermission {
        vhost: String,
        user: String,
    },
    PutTopicPermission {
        vhost: String,
        user: String,
        exchange: String,
        write: String,
        read: String,
    },
    /// For one exchange, or for all.
    DeleteTopicPermission {
        vhost: String,
        user: String,
        exchange: Option<String>,
    },

    DeclareExchange(ExchangeDeclaration),
    DeleteExchange {
        vhost: String,
        name: String,
        if_unused: bool,
    },
    DeclareQueue(QueueDeclaration),
    /// Makes the queue, or gives it these arguments and this type in place.
    ConvergeQueue(QueueDeclaration),
    DeleteQueue {
        queue: QueueId,
    },
    Bind(BindingSpec),
    Unbind(BindingSpec),

    PutPolicy(PolicySpec),
    DeletePolicy {
        vhost: String,
        kind: PolicyKind,
        name: String,
    },

    /// Runs `command` unless its object has another owner. If the object exists afterwards, it is `owner`'s.
    Owned {
        owner: String,
        command: Box<Command>,
    },
    /// Clears the object's owner, unless that is another.
    Release {
        owner: String,
        object: Object,
    },

    /// Refused if the exchange or any of the streams exists.
    DeclareSuperStream(SuperStreamDeclaration),
    /// Makes what is missing, and gives every partition these arguments. Refused if that would drop or
    /// move a partition.
    ConvergeSuperStream(SuperStreamDeclaration),
    /// From [`super::Metadata::super_stream_deletion`]. It lists the streams so that one bound after the
    /// permissions were checked does not go with them.
    DeleteSuperStream {
        vhost: String,
        name: String,
        streams: Vec<QueueId>,
    },

    /// From a backup. A new queue is placed as if it were declared at `site`.
    Import {
        definition: Box<Definition>,
        site: Site,
    },

    /// The value is JSON. `None` clears it.
    SetGlobalParameter {
        name: String,
        value: Option<String>,
    },
    /// A protected vhost cannot be deleted.
    ProtectVhost {
        name: String,
        is_protected: bool,
    },
    /// As `Initialise`, with another first user or none. It makes one only while there is no user and no vhost.
    Begin(Option<Box<FirstUser>>),
    ShareSettings(SharedSettings),
    Links(LinkChange),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VhostUpdate {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueKind,
    /// The user who gets every permission on the vhost, if it is new.
    pub creator: Option<String>,
    #[serde(default)]
    pub queue_defaults: Table,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeDeclaration {
    pub vhost: String,
    pub name: String,
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

impl ExchangeDeclaration {
    /// A durable exchange with no arguments.
    pub fn new(vhost: impl Into<String>, name: impl Into<String>, kind: impl Into<String>) -> Self {
        let (vhost, name, kind) = (vhost.into(), name.into(), kind.into());
        Self {
            vhost,
            name,
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueDeclaration {
    pub vhost: String,
    pub name: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: Option<(Incarnation, ClientId)>,
    /// The broker made the name up, so it may start with `amq.`.
    pub server_named: bool,
    pub arguments: Table,
    pub site: Site,
}

impl QueueDeclaration {
    /// A durable queue with no arguments.
    pub fn new(vhost: impl Into<String>, name: impl Into<String>, site: Site) -> Self {
        Self {
            vhost: vhost.into(),
            name: name.into(),
            durable: true,
            auto_delete: false,
            exclusive: None,
            server_named: false,
            arguments: Table::new(),
            site,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuperStreamDeclaration {
    pub vhost: String,
    pub name: String,
    pub partitions: Vec<Partition>,
    /// Each partition's queue arguments. The type is implied, and leaders are balanced unless they say otherwise.
    pub arguments: Table,
    pub site: Site,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub stream: String,
    pub binding_key: String,
}

impl Partition {
    /// With the conventional name for its stream.
    pub fn of(super_stream: &str, binding_key: String) -> Self {
        Self { stream: format!("{super_stream}-{binding_key}"), binding_key }
    }
}

/// Where a binding leads, by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindingSpec {
    pub vhost: String,
    pub source: String,
    pub destination: Target,
    pub key: Bytes,
    pub arguments: Table,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySpec {
    pub vhost: String,
    pub kind: PolicyKind,
    pub name: String,
    pub pattern: String,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: Table,
}

/// Something that can have an owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Vhost(String),
    User(String),
    Permission {
        vhost: String,
        user: String,
    },
    Exchange {
        vhost: String,
        name: String,
    },
    Queue {
        vhost: String,
        name: String,
    },
    TopicPermission {
        vhost: String,
        user: String,
        exchange: String,
    },
    Binding(BindingSpec),
    Policy {
        vhost: String,
        kind: PolicyKind,
        name: String,
    },
    /// The exchange, the streams that are bound to it, and those bindings.
    SuperStream {
        vhost: String,
        name: String,
    },
    Parameter {
        vhost: String,
        component: Component,
        name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Created,
    /// Updated, adopted or deleted.
    Changed,
    Unchanged,
    /// A queue's declaration.
    Queue {
        id: QueueId,
        created: bool,
    },
}

impl Outcome {
    pub fn is_creation(self) -> bool {
        matches!(self, Self::Created | Self::Queue { created: true, .. })
    }

    pub fn is_change(self) -> bool {
        !matches!(self, Self::Unchanged | Self::Queue { created: false, .. })
    }

    pub(super) fn changed_if(changed: bool) -> Self {
        if changed { Self::Changed } else { Self::Unchanged }
    }

    pub(super) fn of_put<T: PartialEq>(old: Option<&T>, new: &T) -> Self {
        old.map_or(Self::Created, |old| Self::changed_if(old != new))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Applied {
    pub result: Result<Outcome, MetadataError>,
    /// Each queue that was created, deleted or placed anew, or whose effective settings changed.
    pub queues: Vec<QueueId>,
}
