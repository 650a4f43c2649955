//! The keys that have no counterpart in Warren.

use super::sheet::Sheet;

const OWN_USERS: &str = "Warren checks only its own users and permissions";
const HTTP_CLIENTS: &str = "HTTP clients are never asked for a certificate";

/// Each with the values that ask for what Warren does anyway. With any other, dropping the key would let in or
/// allow what it was meant to stop.
const GUARDS: &[(&str, &[&str], &str)] = &[
    ("auth_backends", &["internal", "rabbit_auth_backend_internal"], OWN_USERS),
    ("auth_backend", &[], "the key is auth_backends"),
    (
        "credential_validator",
        &["rabbit_credential_validator_accept_everything"],
        "Warren has no rules for passwords",
    ),
    ("proxy_protocol", &["false"], "Warren does not speak the PROXY protocol"),
    ("ssl_options.crl_check", &["false"], "revocation lists are not checked"),
    ("ssl_options.password", &[], "the key must not be encrypted"),
    ("management.ssl.password", &[], "the key must not be encrypted"),
    ("prometheus.ssl.password", &[], "the key must not be encrypted"),
    ("management.ssl.verify", &["verify_none"], HTTP_CLIENTS),
    ("management.ssl.fail_if_no_peer_cert", &["false"], HTTP_CLIENTS),
    ("management.listener.ssl_opts.verify", &["verify_none"], HTTP_CLIENTS),
    ("management.listener.ssl_opts.fail_if_no_peer_cert", &["false"], HTTP_CLIENTS),
    ("prometheus.ssl.verify", &["verify_none"], HTTP_CLIENTS),
    ("prometheus.ssl.fail_if_no_peer_cert", &["false"], HTTP_CLIENTS),
    ("management.disable_basic_auth", &["false"], "the management API always takes passwords"),
    ("management.restrictions", &["false"], "administrators cannot be restricted"),
    ("prometheus.authentication.enabled", &["false"], "metrics need no login: bind their port to loopback"),
    ("definitions.https", &[], "definitions are read only from files"),
];

/// Lines that ask for what Warren does anyway.
const ALREADY_SO: &[(&str, &str)] = &[
    ("log.console", "true"),
    ("log.file", "false"),
    ("password_hashing_module", "rabbit_password_hashing_sha256"),
    ("deprecated_features.permit.transient_nonexcl_queues", "true"),
    ("deprecated_features.permit.global_qos", "true"),
];

/// The first that matches counts. A name stands for the keys below it too, and one that ends in `_` for any ending.
const IGNORED: &[(&[&str], &str)] = &[
    (&["log"], "the log goes to standard error, with one level and format"),
    (&["auth_ldap", "auth_oauth2", "auth_http", "auth_cache", "management.oauth_"], OWN_USERS),
    (&["mqtt", "stomp", "web_mqtt", "web_stomp", "web_amqp"], "Warren does not speak that protocol"),
    (&["session_max_", "link_max_"], "sessions count as channels, and the limit of links is fixed"),
    (
        &["shovel", "federation", "amqp_client", "amqp10_client"],
        "shovels and federation are set through parameters only",
    ),
    (
        &["ssl_", "management.ssl", "management.listener.ssl_opts", "prometheus.ssl"],
        "TLS has fixed options, with forward-secret AEAD ciphers only",
    ),
    (
        &["cluster_partition_handling", "net_ticktime", "cluster_keepalive_interval"],
        "in a partition the majority goes on, and the others wait",
    ),
    (
        &["cluster_formation", "distribution"],
        "nodes found a cluster from WARREN_PEERS, or through the operator",
    ),
    (&["default_users"], "make users with definitions, warrenctl or a User resource"),
    (&["default_limits", "default_policies"], "set limits and operator policies on each vhost"),
    (
        &["queue_leader_locator", "queue_master_locator", "quorum_queue.initial_cluster_size"],
        "use the queue argument or policy key",
    ),
    (
        &[
            "vhost_max",
            "channel_max_per_node",
            "consumer_max_",
            "ranch_connection_max",
            "cluster_queue_limit",
        ],
        "Warren has its own limits; vhosts and users can have lower ones",
    ),
    (&["cluster_exchange_limit", "runtime_parameters", "initial_frame_max"], "that limit is fixed"),
    (&["handshake_timeout", "consumer_disconnected_timeout"], "Warren has no such node-wide timeout"),
    (
        &[
            "raft",
            "quorum_queue",
            "classic_queue",
            "queue_index_",
            "mnesia_",
            "metadata_store",
            "message_store_",
        ],
        "it tunes RabbitMQ's storage, and Warren has its own",
    ),
    (&["mirroring_"], "Warren has no mirrored classic queues: use quorum queues"),
    (
        &[
            "vm_memory_",
            "memory_monitor_interval",
            "background_gc_",
            "hipe_compile",
            "sysmon_handler",
            "erlang",
        ],
        "it tunes the Erlang runtime",
    ),
    (
        &[
            "num_acceptors",
            "tcp_listen_options",
            "socket_writer",
            "delegate_count",
            "default_worker_pool_size",
        ],
        "Warren chooses its socket options and threads itself",
    ),
    (
        &["collect_statistics", "collect_statistics_", "management_agent"],
        "statistics are read when asked for",
    ),
    (&["prometheus"], "the paths are fixed: /metrics has sums, and /metrics/per-object each queue"),
    (&["management", "stream", "definitions"], "Warren has no such option"),
    (&["deprecated_features", "queue_types", "exchange_types"], "features cannot be turned on or off"),
    (&["password_hashing_module"], "new passwords are hashed with salted SHA-256"),
    (&["message_interceptors", "channel_interceptor"], "Warren has no interceptors"),
    (
        &["cluster_tags", "node_tags", "product", "motd_file", "reverse_dns_lookups"],
        "Warren does not show that",
    ),
];

fn covers(name: &str, key: &str) -> bool {
    key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.') || name.ends_with('_'))
}

pub fn read(sheet: &mut Sheet<'_>) {
    for line in sheet.take_rest() {
        let (key, value) = (line.origin.key.as_str(), line.value.as_str());
        if let Some((_, harmless, why)) = GUARDS.iter().find(|(name, ..)| covers(name, key)) {
            if !harmless.contains(&value) {
                sheet.refuse(&line.origin, *why);
            }
        } else if key.starts_with(|first: char| first.is_ascii_uppercase()) {
            sheet.refuse(&line.origin, "keys are in lower case");
        } else if !ALREADY_SO.contains(&(key, value)) {
            let known = IGNORED.iter().find(|(names, _)| names.iter().any(|name| covers(name, key)));
            sheet.ignore(&line.origin, known.map_or("Warren does not know this key", |(_, why)| why));
        }
    }
}
