//! The broker container's variables. All pods share one template, so the kubelet fills in what differs.

use serde_json::{Value, json};
use warren_operator_api::{CLUSTER_PORT, CLUSTER_SECRET_KEY, RabbitCluster};

use crate::{additional_config, ports, tls};

pub const VOLUME_PATH: &str = "/var/lib/warren";

/// Each placeholder of `spec.stream`, the variable that replaces it, and the pod's field for that.
const PLACEHOLDERS: [(&str, &str, &str); 3] = [
    ("{pod}", "WARREN_NODE_NAME", "metadata.name"),
    ("{ordinal}", "POD_ORDINAL", "metadata.labels['apps.kubernetes.io/pod-index']"),
    ("{hostIP}", "POD_HOST_IP", "status.hostIP"),
];

pub fn environment(cluster: &RabbitCluster) -> Vec<Value> {
    // The kubelet reads `$$` as `$`.
    let configured = additional_config::variables(cluster).into_iter();
    let configured =
        configured.map(|(name, value)| json!({ "name": name, "value": value.replace('$', "$$") }));
    own_variables(cluster).into_iter().chain(configured).collect()
}

/// Those that come from fields of the spec.
pub fn own_variables(cluster: &RabbitCluster) -> Vec<Value> {
    let (names, stream) = (cluster.names(), &cluster.spec.stream);
    let plain = |name: &str, value: String| json!({ "name": name, "value": value });
    let listen = |name: &str, port: u16| plain(name, format!("0.0.0.0:{port}"));
    let from = |name: &str, source: Value| json!({ "name": name, "valueFrom": source });
    let secret = |name: &str, secret: String, key: &str| {
        from(name, json!({ "secretKeyRef": { "name": secret, "key": key } }))
    };
    let own_host = format!("{{pod}}.{}.{}.svc", names.headless_service(), names.namespace);
    // First, because a variable can refer only to earlier ones.
    let fields = PLACEHOLDERS
        .map(|(_, name, path)| from(name, json!({ "fieldRef": { "apiVersion": "v1", "fieldPath": path } })));
    let settings = [
        plain("WARREN_CLUSTER_ADVERTISE", expand(&format!("{own_host}:{CLUSTER_PORT}"))),
        plain("WARREN_STREAM_ADVERTISED_HOST", expand(stream.advertised_host.as_ref().unwrap_or(&own_host))),
        plain("WARREN_FOUNDING", "external".to_owned()),
        // Below the mount point, which may hold the file system's own `lost+found`.
        plain("WARREN_DATA_DIR", format!("{VOLUME_PATH}/data")),
        listen("WARREN_CLUSTER_LISTEN", CLUSTER_PORT),
        secret("WARREN_CLUSTER_SECRET", names.cluster_secret(), CLUSTER_SECRET_KEY),
        secret("WARREN_DEFAULT_USER", names.default_user_secret(), "username"),
        secret("WARREN_DEFAULT_PASSWORD", names.default_user_secret(), "password"),
    ];
    let listeners = ports::for_clients(cluster).map(|port| listen(port.setting, port.number));
    let optional = [
        ("WARREN_STREAM_ADVERTISED_PORT", stream.advertised_port.as_deref().map(expand)),
        ("WARREN_STREAM_ADVERTISED_TLS_PORT", stream.advertised_tls_port.as_deref().map(expand)),
        // For warrenctl.
        ("WARREN_URL", (!cluster.has_plain_ports()).then(|| format!("cluster://127.0.0.1:{CLUSTER_PORT}"))),
    ];
    let optional = optional.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let chosen = optional.chain(cluster.tls().into_iter().flat_map(tls::settings));
    fields
        .into_iter()
        .chain(settings)
        .chain(listeners)
        .chain(chosen.map(|(name, value)| plain(name, value)))
        .collect()
}

fn expand(template: &str) -> String {
    PLACEHOLDERS.iter().fold(template.to_owned(), |text, (placeholder, variable, _)| {
        text.replace(placeholder, &format!("$({variable})"))
    })
}
