//! The `list_*` commands. Columns have `rabbitmqctl`'s names.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::InVhost;
use crate::context::{Context, vhost_named};
use crate::failure::{Failure, Status};
use crate::output::Output;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Lists queues with their counts.
    #[command(name = "list_queues")]
    Queues(Scope),
    /// Lists exchanges.
    #[command(name = "list_exchanges")]
    Exchanges(Scope),
    /// Lists bindings.
    #[command(name = "list_bindings")]
    Bindings(Scope),
    /// Lists consumers.
    #[command(name = "list_consumers")]
    Consumers(Scope),
    /// Lists policies.
    #[command(name = "list_policies")]
    Policies(Scope),
    /// Lists operator policies.
    #[command(name = "list_operator_policies")]
    OperatorPolicies(Scope),
    /// Lists vhosts' limits.
    #[command(name = "list_vhost_limits")]
    VhostLimits(Scope),
    /// Lists who may do what in a vhost.
    #[command(name = "list_permissions")]
    Permissions(InVhost),
    /// Lists the topic permissions in a vhost.
    #[command(name = "list_topic_permissions")]
    TopicPermissions(InVhost),
    /// Lists what a user may do in each vhost.
    #[command(name = "list_user_permissions")]
    UserPermissions { user: String },
    /// Lists a user's topic permissions.
    #[command(name = "list_user_topic_permissions")]
    UserTopicPermissions { user: String },
    /// Lists virtual hosts.
    #[command(name = "list_vhosts")]
    Vhosts(Columns),
    /// Lists users with their tags.
    #[command(name = "list_users")]
    Users(Columns),
    /// Lists the connections to every node.
    #[command(name = "list_connections")]
    Connections(Columns),
    /// Lists the channels on every node.
    #[command(name = "list_channels")]
    Channels(Columns),
    /// Lists feature flags, which are all on.
    #[command(name = "list_feature_flags")]
    FeatureFlags(Columns),
    /// Lists the cluster's parameters.
    #[command(name = "list_global_parameters")]
    GlobalParameters(Columns),
    /// Lists users' limits.
    #[command(name = "list_user_limits")]
    UserLimits {
        /// Only this user's [default: every user's]
        #[arg(long)]
        user: Option<String>,
        /// Every user's.
        #[arg(long, conflicts_with = "user")]
        global: bool,
    },
    /// Lists the connections that speak the stream protocol.
    #[command(name = "list_stream_connections")]
    StreamConnections(Columns),
    /// Lists the publishers of stream connections.
    #[command(name = "list_stream_publishers")]
    StreamPublishers(Scope),
    /// Lists the consumers of stream connections, and how far each is behind.
    #[command(name = "list_stream_consumers")]
    StreamConsumers(Scope),
}

#[derive(Args)]
pub struct Columns {
    /// Naming an unknown one lists those that there are.
    #[arg(value_name = "COLUMN", value_delimiter = ',')]
    columns: Vec<String>,
}

#[derive(Args)]
pub struct Scope {
    /// Only those of this vhost [default: all vhosts; as rabbitmqctl, /]
    #[arg(short = 'p', long)]
    vhost: Option<String>,
    #[command(flatten)]
    columns: Columns,
}

/// Columns are apart by spaces. `NAME=/POINTER` is one that the API has under another name.
struct Listing {
    route: &'static str,
    known: &'static str,
    usual: &'static str,
    /// What `rabbitmqctl` shows by default.
    traditional: &'static str,
}

const QUEUES: Listing = Listing {
    route: "queues",
    known: "vhost name type state durable auto_delete exclusive arguments policy operator_policy \
            effective_policy_definition messages messages_ready messages_unacknowledged messages_delayed \
            messages_dlx message_bytes message_bytes_ready message_bytes_unacknowledged consumers node leader \
            members online consumer_capacity consumer_utilisation drain_seconds=/warren_drain_seconds \
            publish_rate=/message_stats/publish_details/rate deliver_rate=/message_stats/deliver_get_details/rate \
            ack_rate=/message_stats/ack_details/rate owner=/warren_owner warnings=/warren_warnings",
    usual: "vhost name type state messages_ready messages_unacknowledged consumers node",
    traditional: "name messages",
};
const EXCHANGES: Listing = Listing {
    route: "exchanges",
    known: "vhost name type durable auto_delete internal arguments policy owner=/warren_owner",
    usual: "vhost name type",
    traditional: "name type",
};
const BINDINGS: Listing = Listing {
    route: "bindings",
    known: "vhost source_name=/source source_kind destination_name=/destination \
            destination_kind=/destination_type routing_key arguments",
    usual: "vhost source_name destination_name destination_kind routing_key arguments",
    traditional: "source_name source_kind destination_name destination_kind routing_key arguments",
};
const CONSUMERS: Listing = Listing {
    route: "consumers",
    known: "vhost=/queue/vhost queue_name=/queue/name channel_pid=/channel_details/name \
            channel=/channel_details/name consumer_tag ack_required prefetch_count active activity_status \
            arguments",
    usual: "vhost queue_name channel consumer_tag ack_required prefetch_count",
    traditional: "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
};
const POLICY_COLUMNS: &str = "vhost name pattern apply-to definition priority";
const POLICIES: Listing = Listing::plain("policies", POLICY_COLUMNS);
const OPERATOR_POLICIES: Listing = Listing::plain("operator-policies", POLICY_COLUMNS);
const VHOST_LIMITS: Listing =
    Listing { known: "vhost limits=/value", ..Listing::plain("vhost-limits", "vhost limits") };
const VHOSTS: Listing = Listing {
    route: "vhosts",
    known: "name description tags default_queue_type tracing cluster_state protected_from_deletion messages \
            owner=/warren_owner",
    usual: "name default_queue_type tags",
    traditional: "name",
};
const USERS: Listing = Listing {
    route: "users",
    known: "user=/name name tags limits owner=/warren_owner",
    usual: "name tags",
    traditional: "user tags",
};
const CONNECTIONS: Listing = Listing {
    route: "connections",
    known: "name user vhost node state protocol host port peer_host peer_port ssl auth_mechanism channels \
            channel_max frame_max timeout connected_at client_properties user_provided_name recv_oct send_oct",
    usual: "name user vhost protocol state channels node",
    traditional: "user peer_host peer_port state",
};
const CHANNELS: Listing = Listing {
    route: "channels",
    known: "name pid=/name connection=/connection_details/name number user vhost node state transactional \
            confirm consumer_count messages_unacknowledged messages_unconfirmed messages_uncommitted \
            acks_uncommitted prefetch_count global_prefetch_count",
    usual: "name user vhost consumer_count messages_unacknowledged messages_unconfirmed",
    traditional: "pid user consumer_count messages_unacknowledged",
};
const FEATURE_FLAGS: Listing = Listing {
    known: "name state stability provided_by desc doc_url",
    ..Listing::plain("feature-flags", "name state")
};
const GLOBAL_PARAMETERS: Listing = Listing::plain("global-parameters", "name value");
const USER_LIMITS: Listing =
    Listing { known: "user limits=/value", ..Listing::plain("user-limits", "user limits") };
const STREAM_CONNECTIONS: Listing = Listing { route: "stream/connections", ..CONNECTIONS };
const STREAM_PUBLISHERS: Listing = Listing {
    route: "stream/publishers",
    known: "vhost=/queue/vhost connection_pid=/connection_details/name stream=/queue/name publisher_id reference \
            messages_published=/published messages_confirmed=/confirmed messages_errored=/errored",
    usual: "vhost stream reference messages_published messages_confirmed messages_errored",
    traditional: "connection_pid stream publisher_id reference messages_published messages_confirmed messages_errored",
};
const STREAM_CONSUMERS: Listing = Listing {
    route: "stream/consumers",
    known: "vhost=/queue/vhost connection_pid=/connection_details/name subscription_id stream=/queue/name \
            messages_consumed=/consumed offset offset_lag credits active activity_status properties",
    usual: "vhost stream messages_consumed offset offset_lag activity_status",
    traditional: "connection_pid subscription_id stream messages_consumed offset offset_lag credits active \
                  activity_status properties",
};

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    let permissions = async |parent: &str, name: &str, route: &str, columns: &[&str]| {
        let rows = context.get(&[&format!("{parent}s"), name, route], format!("{parent} '{name}'")).await?;
        Ok(context.list(&rows, columns))
    };
    match verb {
        Verb::Queues(scope) => QUEUES.of_scope(context, scope).await,
        Verb::Exchanges(scope) => EXCHANGES.of_scope(context, scope).await,
        Verb::Bindings(scope) => BINDINGS.of_scope(context, scope).await,
        Verb::Consumers(scope) => CONSUMERS.of_scope(context, scope).await,
        Verb::Policies(scope) => POLICIES.of_scope(context, scope).await,
        Verb::OperatorPolicies(scope) => OPERATOR_POLICIES.of_scope(context, scope).await,
        Verb::VhostLimits(scope) => VHOST_LIMITS.of_scope(context, scope).await,
        Verb::Vhosts(columns) => VHOSTS.show(context, None, columns).await,
        Verb::Users(columns) => USERS.show(context, None, columns).await,
        Verb::Connections(columns) => CONNECTIONS.show(context, None, columns).await,
        Verb::Channels(columns) => CHANNELS.show(context, None, columns).await,
        Verb::FeatureFlags(columns) => FEATURE_FLAGS.show(context, None, columns).await,
        Verb::GlobalParameters(columns) => GLOBAL_PARAMETERS.show(context, None, columns).await,
        Verb::UserLimits { user, .. } => {
            if let Some(user) = user {
                context.get(&["user-limits", user], format!("user '{user}'")).await?;
            }
            USER_LIMITS.show(context, user.as_deref(), &Columns { columns: Vec::new() }).await
        }
        Verb::StreamConnections(columns) => STREAM_CONNECTIONS.show(context, None, columns).await,
        Verb::StreamPublishers(scope) => STREAM_PUBLISHERS.of_scope(context, scope).await,
        Verb::StreamConsumers(scope) => STREAM_CONSUMERS.of_scope(context, scope).await,
        Verb::Permissions(place) => {
            permissions("vhost", &place.vhost, "permissions", &["user", "configure", "write", "read"]).await
        }
        Verb::TopicPermissions(place) => {
            permissions("vhost", &place.vhost, "topic-permissions", &["user", "exchange", "write", "read"])
                .await
        }
        Verb::UserPermissions { user } => {
            permissions("user", user, "permissions", &["vhost", "configure", "write", "read"]).await
        }
        Verb::UserTopicPermissions { user } => {
            permissions("user", user, "topic-permissions", &["vhost", "exchange", "write", "read"]).await
        }
    }
}

impl Listing {
    const fn plain(route: &'static str, columns: &'static str) -> Self {
        Self { route, known: columns, usual: columns, traditional: columns }
    }

    fn fields(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.known
            .split(' ')
            .map(|it| it.split_once('=').map_or((it, None), |(name, from)| (name, Some(from))))
    }

    async fn of_scope(&self, context: &Context, scope: &Scope) -> Result<Output, Failure> {
        self.show(context, scope.vhost.as_deref().or(context.is_alias.then_some("/")), &scope.columns).await
    }

    async fn show(
        &self,
        context: &Context,
        vhost: Option<&str>,
        chosen: &Columns,
    ) -> Result<Output, Failure> {
        let columns = self.choose(context, chosen)?;
        let path: Vec<_> = self.route.split('/').chain(vhost).collect();
        let mut rows = context.get(&path, vhost_named(vhost.unwrap_or_default())).await?;
        for row in rows.as_array_mut().into_iter().flatten().filter(|row| row.is_object()) {
            for (name, from) in self.fields() {
                match from {
                    Some(from) => row[name] = row.pointer(from).cloned().unwrap_or(Value::Null),
                    None if name == "source_kind" => row[name] = json!("exchange"),
                    None => {}
                }
            }
        }
        if context.is_alias || !chosen.columns.is_empty() {
            return Ok(context.list(&rows, &columns));
        }
        // With no columns chosen, JSON has them all.
        let all: Vec<_> = self.fields().map(|(name, _)| name).collect();
        Ok(Output { text: context.lay_out(&rows, &columns), ..context.list(&rows, &all) })
    }

    fn choose<'a>(
        &'a self,
        context: &Context,
        Columns { columns }: &'a Columns,
    ) -> Result<Vec<&'a str>, Failure> {
        if columns.is_empty() {
            return Ok(if context.is_alias { self.traditional } else { self.usual }.split(' ').collect());
        }
        let known: Vec<_> = self.fields().map(|(name, _)| name).collect();
        match columns.iter().find(|column| !known.contains(&column.as_str())) {
            Some(unknown) => Err(Failure::new(
                Status::Usage,
                format!("there is no column '{unknown}': use {}", known.join(", ")),
            )),
            None => Ok(columns.iter().map(String::as_str).collect()),
        }
    }
}
