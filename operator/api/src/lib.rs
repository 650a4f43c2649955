//! Warren's custom resources, in the group `warrenmq.io/v1beta1`.
//!
//! Doc comments on the spec and status types become the descriptions that `kubectl explain` shows.

mod access;
mod cluster;
mod crds;
mod guardrails;
mod links;
mod names;
mod overrides;
mod rabbitmq;
mod reference;
mod routing;
mod schema;
mod status;
mod super_stream;
mod tenant;
mod tls;

pub use self::access::*;
pub use self::cluster::*;
pub use self::crds::crds;
pub use self::guardrails::*;
pub use self::links::*;
pub use self::names::*;
pub use self::overrides::*;
pub use self::rabbitmq::*;
pub use self::reference::*;
pub use self::routing::*;
pub use self::status::*;
pub use self::super_stream::*;
pub use self::tenant::*;
pub use self::tls::*;
