//! What one node can ask another, and the answers.

use serde::{Deserialize, Serialize};
use warren_cluster::client::QueueReport;
use warren_cluster::founding::Charter;
use warren_core::ids::{ClientId, ClusterId, Millis, NodeId, QueueId};
use warren_core::metadata::Name;
use warren_core::trend::Measured;

use crate::broker::NodeReport;
use crate::broker::streams::{Finding, Lookup};
use crate::directory::{ConnectionReport, Selection};
use crate::front::{Declared, Login, Usage};

/// A question to one node, outside the state machines.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    QueueReports(Option<QueueId>),
    /// With that much of its past.
    NodeReport(Millis),
    Usage(Login),
    OutdatedDeclarers(Option<QueueId>),
    /// Of this vhost.
    QuotaUse(Name),
    /// Add the caller to this cluster.
    Admit(ClusterId),
    /// Answered by a node that has the stream's log.
    Stream(QueueId, Lookup),
    Positions,
    /// Begin the metadata group again, without these nodes.
    RescueMetadata(Vec<NodeId>),
    Connections(Selection),
    CloseConnection {
        client: ClientId,
        reason: String,
    },
    Look(crate::broker::browse::Look),
    MemoryUse,
    Audit,
    LoginCounts {
        resets: bool,
    },
    ExchangeTraffic {
        vhost: Option<Name>,
        name: Option<Name>,
    },
    /// Of one vhost, or of all.
    Links(Option<Name>),
    Hunger(Vec<QueueId>),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    QueueReports(Vec<QueueReport>),
    NodeReport(Box<NodeReport>),
    Usage(Usage),
    OutdatedDeclarers(Vec<(QueueId, Declared)>),
    QuotaUse(crate::quota::QuotaUse),
    Admission(Result<Charter, String>),
    Stream(Option<Finding>),
    /// Where each group's log ends, and the metadata's voters.
    Positions(Vec<(QueueId, warren_cluster::Position)>, Vec<NodeId>),
    Rescuing,
    Connections(Vec<ConnectionReport>),
    ConnectionClosed(bool),
    Sight(crate::broker::browse::Sight),
    MemoryUse(crate::broker::MemoryUse),
    Audit(Option<Vec<crate::audit::Entry>>),
    LoginCounts(Vec<(String, [u64; 2])>),
    /// By vhost and name.
    ExchangeTraffic(Vec<((Name, Name), Measured)>),
    Links(Vec<(warren_core::metadata::LinkId, crate::links::Report)>),
    /// The queues that the node leads, and whose consumers wait for messages.
    Hunger(Vec<QueueId>),
    /// The call is of a later version.
    UnknownCall,
}
