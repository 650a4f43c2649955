//! Every path under `/api`, with its handler and what answering it may cost. A handler checks the method and the
//! caller's rights.
//!
//! Routes are slice patterns over the decoded path, because RabbitMQ's clients send trailing slashes and names that
//! hold any character. `broker/tests/harness/sources.py` reads the patterns, for `surface/http-routes.txt`.

use futures::future::BoxFuture;
use warren_core::policy::PolicyKind::{Operator, Regular};

use super::call::{Call, Verb};
use super::load::Cost;
use super::{
    Answer, audit, backup, bindings, changes, channels, cluster, connections, consumers, definitions,
    exchanges, health, limits, links, messages, nodes, overview, parameters, permissions, policies, publish,
    queues, recovery, replay, replicas, restore, stream_clients, super_streams, trace, users, vhosts,
};
use crate::directory::{Protocol, Selection};

/// The routes that are answered without reading a body.
#[derive(PartialEq)]
pub enum Door {
    Live,
    Ready,
    Session,
}

pub fn door(path: &[&str]) -> Option<Door> {
    match *path {
        ["warren", "health", "live"] => Some(Door::Live),
        ["warren", "health", "ready"] => Some(Door::Ready),
        ["warren", "session"] => Some(Door::Session),
        _ => None,
    }
}

pub struct Route<'a> {
    pub cost: Cost,
    pub needs_ready_node: bool,
    /// Not begun yet.
    pub work: BoxFuture<'a, Answer>,
}

trait Work<'a>: Future<Output = Answer> + Send + 'a {}

impl<'a, T: Future<Output = Answer> + Send + 'a> Work<'a> for T {}

fn costing<'a>(cost: Cost, work: impl Work<'a>) -> Route<'a> {
    Route { cost, needs_ready_node: true, work: Box::pin(work) }
}

fn small<'a>(work: impl Work<'a>) -> Route<'a> {
    costing(Cost::Small, work)
}

fn list<'a>(work: impl Work<'a>) -> Route<'a> {
    costing(Cost::List, work)
}

fn report<'a>(work: impl Work<'a>) -> Route<'a> {
    costing(Cost::Report, work)
}

/// Also on a node that has no cluster, is catching up, or is stopping.
fn always<'a>(work: impl Work<'a>) -> Route<'a> {
    Route { needs_ready_node: false, ..small(work) }
}

fn check<'a>(call: &'a Call, work: impl Work<'a>) -> Route<'a> {
    always(async move {
        call.expect(Verb::Get)?;
        work.await
    })
}

/// The first pattern that matches counts.
pub fn find<'a>(call: &'a Call, path: &[&'a str]) -> Option<Route<'a>> {
    const STREAM: Option<Protocol> = Some(Protocol::Stream);
    Some(match *path {
        ["overview"] => small(overview::overview(call)),
        ["version"] => small(async move { overview::version(call) }),
        ["extensions"] => small(async move { overview::extensions(call) }),
        ["feature-flags"] => small(async move { overview::feature_flags(call) }),
        ["feature-flags", flag, "enable"] => small(async move { overview::enable_feature(call, flag) }),
        ["deprecated-features"] => small(async move { overview::deprecated_features(call) }),
        ["deprecated-features", "used"] => small(async move { overview::deprecated_features(call) }),
        ["nodes"] => small(nodes::list(call, None)),
        ["nodes", node] => small(nodes::list(call, Some(node))),
        ["nodes", node, "memory"] => small(nodes::memory(call, node, false)),
        ["nodes", node, "memory", "relative"] => small(nodes::memory(call, node, true)),
        ["auth", "attempts", node] => small(nodes::login_attempts(call, node)),
        ["definitions"] | ["all-configuration"] => list(definitions::serve(call, None)),
        ["definitions", vhost] => list(definitions::serve(call, Some(vhost))),

        ["aliveness-test", vhost] => small(async move { overview::aliveness(call, vhost) }),
        ["healthchecks", "node"] => check(call, async move { health::in_contact(call) }),
        ["health", "checks", "virtual-hosts"] => check(call, async move { health::in_contact(call) }),
        ["health", "checks", "alarms"] => check(call, async move { health::alarms(call, false) }),
        ["health", "checks", "local-alarms"] => check(call, async move { health::alarms(call, true) }),
        ["health", "checks", "is-in-service"] => check(call, async move { health::in_service(call) }),
        ["health", "checks", "metadata-store", "initialized"] => {
            check(call, async move { health::in_service(call) })
        }
        ["health", "checks", "metadata-store", "initialized", "with-data"] => {
            check(call, async move { health::in_service(call) })
        }
        ["health", "checks", "ready-to-serve-clients"] => {
            check(call, async move { health::ready_for_clients(call) })
        }
        ["health", "checks", "below-node-connection-limit"] => {
            check(call, async move { health::has_room(call) })
        }
        ["health", "checks", "reached-target-cluster-size"] => {
            check(call, async move { health::whole_cluster(call) })
        }
        ["health", "checks", "port-listener", port] => {
            check(call, async move { health::port_listener(call, port) })
        }
        ["health", "checks", "protocol-listener", protocols] => {
            check(call, async move { health::protocol_listener(call, protocols) })
        }
        ["health", "checks", "certificate-expiration", within, unit] => {
            check(call, async move { health::certificate(call, within, unit) })
        }
        ["health", "checks", "node-is-quorum-critical"] => check(call, health::quorum_critical(call)),
        ["health", "checks", "quorum-queues-without-elected-leaders", "all-vhosts"] => {
            check(call, health::leaderless(call, None, ""))
        }
        ["health", "checks", "quorum-queues-without-elected-leaders", "all-vhosts", "pattern", pattern] => {
            check(call, health::leaderless(call, None, pattern))
        }
        ["health", "checks", "quorum-queues-without-elected-leaders", "vhost", vhost] => {
            check(call, health::leaderless(call, Some(vhost), ""))
        }
        ["health", "checks", "quorum-queues-without-elected-leaders", "vhost", vhost, "pattern", pattern] => {
            check(call, health::leaderless(call, Some(vhost), pattern))
        }

        ["vhosts"] => small(vhosts::list(call)),
        ["vhosts", vhost] => small(vhosts::one(call, vhost)),
        ["vhosts", vhost, "deletion", "protection"] => small(vhosts::protection(call, vhost)),
        ["vhosts", vhost, "start", node] => small(async move { vhosts::start(call, vhost, node) }),
        ["vhost-limits"] => small(limits::of_vhosts(call, None)),
        ["vhost-limits", vhost] => small(limits::of_vhosts(call, Some(vhost))),
        ["vhost-limits", vhost, limit] => small(limits::set_for_vhost(call, vhost, limit)),

        ["whoami"] => small(async move { users::whoami(call) }),
        ["auth", "hash_password", password] => small(async move { users::hash_password(call, password) }),
        ["users"] => list(users::list(call, false)),
        ["users", "without-permissions"] => list(users::list(call, true)),
        ["users", "bulk-delete"] => small(users::bulk_delete(call)),
        ["users", user] => small(users::one(call, user)),
        ["user-limits"] => list(limits::of_users(call)),
        ["user-limits", user] => small(limits::of_user(call, user)),
        ["user-limits", user, limit] => small(limits::set_for_user(call, user, limit)),

        ["permissions"] => list(permissions::list(call, None, None)),
        ["vhosts", vhost, "permissions"] => list(permissions::list(call, Some(vhost), None)),
        ["users", user, "permissions"] => list(permissions::list(call, None, Some(user))),
        ["permissions", vhost, user] => small(permissions::one(call, vhost, user)),
        ["topic-permissions"] => list(permissions::list_topics(call, None, None)),
        ["vhosts", vhost, "topic-permissions"] => list(permissions::list_topics(call, Some(vhost), None)),
        ["users", user, "topic-permissions"] => list(permissions::list_topics(call, None, Some(user))),
        ["topic-permissions", vhost, user] => small(permissions::topics(call, vhost, user, None)),
        ["topic-permissions", vhost, user, exchange] => {
            small(permissions::topics(call, vhost, user, Some(exchange)))
        }

        ["policies"] => list(policies::list(call, Regular, None)),
        ["policies", vhost] => list(policies::list(call, Regular, Some(vhost))),
        ["policies", vhost, name] => small(policies::one(call, Regular, vhost, name)),
        ["operator-policies"] => list(policies::list(call, Operator, None)),
        ["operator-policies", vhost] => list(policies::list(call, Operator, Some(vhost))),
        ["operator-policies", vhost, name] => small(policies::one(call, Operator, vhost, name)),

        ["cluster-name"] => small(parameters::cluster_name(call)),
        ["global-parameters"] => small(async move { parameters::list_global(call) }),
        ["global-parameters", name] => small(parameters::global(call, name)),
        ["parameters"] => list(parameters::list(call, None, None)),
        ["parameters", component] => list(parameters::list(call, Some(component), None)),
        ["parameters", component, vhost] => list(parameters::list(call, Some(component), Some(vhost))),
        ["parameters", component, vhost, name] => small(parameters::one(call, component, vhost, name)),

        ["shovels"] => small(links::shovels(call, None)),
        ["shovels", vhost] => small(links::shovels(call, Some(vhost))),
        ["shovels", "vhost", vhost, name] => small(links::shovel(call, vhost, name)),
        ["shovels", "vhost", vhost, name, "restart"] => small(links::restart_shovel(call, vhost, name)),
        ["federation-links"] => small(links::federation(call, None, false)),
        ["federation-links", "state", "down"] => small(links::federation(call, None, true)),
        ["federation-links", vhost] => small(links::federation(call, Some(vhost), false)),
        ["federation-links", vhost, "state", "down"] => small(links::federation(call, Some(vhost), true)),
        ["federation-links", "vhost", vhost, id, _node, "restart"] => {
            small(links::restart_federation(call, vhost, id))
        }

        ["exchanges"] => list(exchanges::list(call, None)),
        ["exchanges", vhost] => list(exchanges::list(call, Some(vhost))),
        ["exchanges", vhost, name] => small(exchanges::one(call, vhost, name)),
        ["exchanges", vhost, name, "publish"] => small(publish::serve(call, vhost, name)),
        ["exchanges", vhost, name, "bindings", "source"] => list(bindings::from_exchange(call, vhost, name)),
        ["exchanges", vhost, name, "bindings", "destination"] => list(bindings::to(call, vhost, "e", name)),

        ["queues"] | ["queues", "detailed"] => list(queues::list(call, None)),
        ["queues", vhost] => list(queues::list(call, Some(vhost))),
        ["queues", vhost, name] => small(queues::one(call, vhost, name)),
        ["queues", vhost, name, "contents"] => small(queues::purge(call, vhost, name)),
        ["queues", vhost, name, "bindings"] => list(bindings::to(call, vhost, "q", name)),
        ["queues", vhost, name, "get"] => report(messages::get(call, vhost, name)),
        ["queues", "quorum", "replicas", "on", node, "grow"] => small(replicas::change_all(call, node, true)),
        ["queues", "quorum", "replicas", "on", node, "shrink"] => {
            small(replicas::change_all(call, node, false))
        }
        ["queues", "quorum", vhost, name, "replicas", "add"] => {
            small(replicas::change_one(call, vhost, name, true))
        }
        ["queues", "quorum", vhost, name, "replicas", "delete"] => {
            small(replicas::change_one(call, vhost, name, false))
        }
        ["queues", "quorum", vhost, name, "status"] => small(replicas::status(call, vhost, name)),
        ["rebalance", "queues"] => small(replicas::rebalance(call)),

        ["bindings"] => list(bindings::list(call, None)),
        ["bindings", vhost] => list(bindings::list(call, Some(vhost))),
        ["bindings", vhost, "e", source, kind @ ("q" | "e"), name] => {
            small(bindings::between(call, vhost, source, bindings::target(kind, name), None))
        }
        ["bindings", vhost, "e", source, kind @ ("q" | "e"), name, key] => {
            small(bindings::between(call, vhost, source, bindings::target(kind, name), Some(key)))
        }

        ["connections"] => list(connections::list(call, None, None)),
        ["vhosts", vhost, "connections"] => list(connections::list(call, None, Some(vhost))),
        ["connections", name] => small(connections::one(call, Selection::default(), name)),
        ["connections", "username", user] if call.verb == Verb::Get => list(connections::of_user(call, user)),
        ["connections", "username", user] => small(connections::of_user(call, user)),
        ["connections", name, "sessions"] => small(connections::sessions(call, name)),
        ["connections", name, "channels"] => small(channels::of_connection(call, name)),
        ["channels"] => list(channels::list(call, None)),
        ["vhosts", vhost, "channels"] => list(channels::list(call, Some(vhost))),
        ["channels", name] => small(channels::one(call, name)),
        ["consumers"] => list(consumers::list(call, None)),
        ["consumers", vhost] => list(consumers::list(call, Some(vhost))),

        ["stream", "super-streams", vhost, name] => small(super_streams::rabbitmq(call, vhost, name)),
        ["stream", "connections"] => list(connections::list(call, STREAM, None)),
        ["stream", "connections", vhost] => list(connections::list(call, STREAM, Some(vhost))),
        ["stream", "connections", vhost, name] => {
            small(connections::one(call, stream_clients::within(vhost), name))
        }
        ["stream", "connections", vhost, name, "publishers"] => {
            small(stream_clients::publishers_on(call, vhost, name))
        }
        ["stream", "connections", vhost, name, "consumers"] => {
            small(stream_clients::consumers_on(call, vhost, name))
        }
        ["stream", "publishers"] => list(stream_clients::publishers(call, None, None)),
        ["stream", "publishers", vhost] => list(stream_clients::publishers(call, Some(vhost), None)),
        ["stream", "publishers", vhost, stream] => {
            list(stream_clients::publishers(call, Some(vhost), Some(stream)))
        }
        ["stream", "consumers"] => list(stream_clients::consumers(call, None)),
        ["stream", "consumers", vhost] => list(stream_clients::consumers(call, Some(vhost))),
        ["stream", vhost, stream, "tracking"] => small(stream_clients::tracking(call, vhost, stream)),

        ["warren", "node"] => always(async move { cluster::node(call) }),
        ["warren", "found"] => always(cluster::found(call)),
        ["warren", "join"] => always(cluster::join(call)),
        ["warren", "cluster"] => always(cluster::cluster(call)),
        ["warren", "recovery"] => always(recovery::serve(call)),
        ["warren", "nodes", node, "decommission"] => small(cluster::decommission(call, node)),
        ["warren", "nodes", node, "zone"] => small(cluster::set_zone(call, node)),

        ["warren", "audit"] => list(audit::list(call)),
        ["warren", "vhosts", vhost, "link-hosts"] => small(vhosts::link_hosts(call, vhost)),
        ["warren", "exchanges", vhost, name, "trace"] => report(trace::serve(call, vhost, name)),
        ["warren", "queues", vhost, name] => small(queues::converge(call, vhost, name)),
        ["warren", "queues", vhost, name, "browse"] => report(messages::browse(call, vhost, name)),
        ["warren", "queues", vhost, name, "replay"] => {
            costing(Cost::Replay, replay::serve(call, vhost, name))
        }
        ["warren", "super-streams", vhost, name] => small(super_streams::warren(call, vhost, name)),
        ["warren", "changes"] => small(changes::since(call, None)),
        ["warren", "changes", cursor] => small(changes::since(call, Some(cursor))),
        ["warren", "queue-states"] => small(changes::queue_states(call, None)),
        ["warren", "queue-states", digest] => small(changes::queue_states(call, Some(digest))),

        ["warren", "backup", "definitions"] => list(backup::definitions(call)),
        ["warren", "backup", "mark"] => small(backup::mark(call)),
        ["warren", "backup", "page"] => small(backup::page(call)),
        ["warren", "restore", "check"] => small(restore::check(call)),
        ["warren", "restore", "definitions"] => small(restore::definitions(call)),
        ["warren", "restore", "messages"] => small(restore::messages(call)),
        _ => return None,
    })
}
