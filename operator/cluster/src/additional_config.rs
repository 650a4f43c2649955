//! `spec.rabbitmq.additionalConfig`, as variables for the broker. No value ever reaches a message.

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use warren_api::conf::{self, Remark, Setting, Surroundings};
use warren_operator_api::{ClusterStatus, HTTP_PORT, METRICS_PORT, RabbitCluster};
use warren_operator_common::events;
use warren_operator_common::secrets::text;
use warren_operator_common::status::Report;

use crate::environment::own_variables;
use crate::objects::CONTAINER;
use crate::{Context, tls};

const FIELD: &str = "spec.rabbitmq.additionalConfig";
/// The name of the lines that other fields of the spec stand for.
const IMPLIED: &str = "spec.tls";
const ANY_HOST: &str = "0.0.0.0";
const MAX_IGNORED: usize = 100;

#[derive(Default)]
pub struct Additions {
    variables: Vec<(&'static str, String)>,
    /// By their keys in the default user's Secret.
    login: Vec<(&'static str, Setting)>,
    ignored: Vec<Remark>,
    refused: Vec<Remark>,
}

impl Additions {
    pub fn login(&self, key: &str) -> Option<&str> {
        self.login.iter().find(|(known, _)| *known == key).map(|(_, setting)| setting.value.as_str())
    }

    pub fn default_vhost(&self) -> &str {
        self.variables
            .iter()
            .find(|(name, _)| *name == "WARREN_DEFAULT_VHOST")
            .map_or("/", |(_, value)| value)
    }

    fn add(&mut self, cluster: &RabbitCluster, own: &[Value], setting: Setting) {
        let Setting { variable, value, origin } = setting.clone();
        let own_value = own.iter().find(|it| it["name"] == variable).map(|it| &it["value"]);
        let mut refuse = |why: &str| self.refused.push(origin.remark(why));
        let mut ignore = |why: &str| self.ignored.push(origin.remark(why));
        match variable {
            "WARREN_DEFAULT_USER" => self.login.push(("username", setting)),
            "WARREN_DEFAULT_PASSWORD" => self.login.push(("password", setting)),
            _ if own_value.is_some_and(|own| *own == value) => {}
            "WARREN_DEFAULT_USER_TAGS" if value == "administrator" => {}
            "WARREN_DEFAULT_USER_TAGS" => refuse("the operator's user is an administrator: make a User"),
            "WARREN_DEFAULT_CONFIGURE" | "WARREN_DEFAULT_WRITE" | "WARREN_DEFAULT_READ"
                if fancy_regex::Regex::new(&value).is_err() =>
            {
                refuse("it is not a regular expression")
            }
            "WARREN_AMQP_TLS_ONLY" | "WARREN_STREAM_TLS_ONLY" if !cluster.has_plain_ports() => {}
            "WARREN_AMQP_TLS_ONLY" | "WARREN_STREAM_TLS_ONLY" => {
                refuse("use spec.tls.disableNonTLSListeners")
            }
            "WARREN_TLS_CERTIFICATE" | "WARREN_TLS_KEY" | "WARREN_TLS_CLIENT_CA" => {
                refuse("certificates come from the Secrets that spec.tls names")
            }
            _ if variable.ends_with("_TLS_LISTEN") && cluster.tls().is_none() => refuse("it needs spec.tls"),
            _ if variable.ends_with("_LISTEN")
                && !value.starts_with(ANY_HOST)
                && !value.starts_with("[::]") =>
            {
                refuse("pods listen on every address: use a NetworkPolicy")
            }
            _ if variable.ends_with("_LISTEN") => ignore("the operator chooses the pods' ports"),
            "WARREN_PEERS" => ignore("the operator introduces the nodes to each other"),
            _ if variable.starts_with("WARREN_STREAM_ADVERTISED_") => ignore("use spec.stream"),
            _ if is_overridden(cluster, variable) => ignore("a variable in spec.override overrules it"),
            _ => self.variables.push((variable, value)),
        }
    }
}

fn is_overridden(cluster: &RabbitCluster, variable: &str) -> bool {
    fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
        list.as_array()?.iter().find(|item| item["name"] == name)
    }
    let patch =
        cluster.spec.overrides.as_ref().and_then(|all| all.stateful_set.as_ref()?.spec.template.get("spec"));
    patch.and_then(|pod| named(&named(&pod["containers"], CONTAINER)?["env"], variable)).is_some()
}

/// What RabbitMQ's operator would have put before the user's lines, which may rely on it.
fn implied(cluster: &RabbitCluster) -> String {
    let mut lines = format!("management.tcp.port = {HTTP_PORT}\nprometheus.tcp.port = {METRICS_PORT}\n");
    for (variable, value) in cluster.tls().into_iter().flat_map(tls::settings) {
        lines += &match variable {
            "WARREN_TLS_CLIENT_CA" => format!(
                "ssl_options.cacertfile = {value}\nssl_options.verify = verify_peer\n\
                 ssl_options.fail_if_no_peer_cert = false\n"
            ),
            "WARREN_TLS_REQUIRE_CLIENT_CERTIFICATE" => "ssl_options.fail_if_no_peer_cert = true\n".to_owned(),
            "WARREN_TLS_CERTIFICATE_LOGIN" => "ssl_cert_login_from = common_name\n".to_owned(),
            _ => continue,
        };
    }
    lines
}

pub fn read(cluster: &RabbitCluster) -> Result<Additions, Report> {
    let Some(text) = cluster.spec.rabbitmq.as_ref().and_then(|it| it.additional_config.as_deref()) else {
        return Ok(Additions::default());
    };
    let invalid = |message: String| Report::stalled("InvalidSpec", message);
    let mut lines = conf::parse(&implied(cluster), IMPLIED).map_err(invalid)?;
    lines.extend(conf::parse(text, FIELD).map_err(invalid)?);
    let variable =
        |_: &str| Err("$(NAME) cannot be used here: set Warren's variable in spec.override".to_owned());
    let found = conf::translate(lines, &Surroundings { host: ANY_HOST, variable: &variable });

    let (ignored, refused) = (found.ignored, found.refused);
    let (mut additions, own) =
        (Additions { ignored, refused, ..Additions::default() }, own_variables(cluster));
    additions.ignored.extend(found.discovery);
    for setting in found.settings.into_iter().filter(|it| it.origin.place.starts_with(FIELD)) {
        additions.add(cluster, &own, setting);
    }
    additions.ignored.retain(|it| it.origin.place.starts_with(FIELD));
    match additions.refused.iter().map(ToString::to_string).collect::<Vec<_>>() {
        refused if refused.is_empty() => Ok(additions),
        refused => Err(invalid(refused.join("; "))),
    }
}

/// None for a text that [`read`] refuses, from which no pod is made.
pub fn variables(cluster: &RabbitCluster) -> Vec<(&'static str, String)> {
    read(cluster).map(|additions| additions.variables).unwrap_or_default()
}

pub fn ignored(cluster: &RabbitCluster, default_user: Option<&Secret>) -> Vec<String> {
    let Additions { mut ignored, login, .. } = read(cluster).unwrap_or_default();
    for (key, Setting { value, origin, .. }) in login {
        if default_user.is_some_and(|secret| text(secret, key) != Some(&value)) {
            ignored.push(origin.remark("it only fills a new Secret: edit the default user's Secret instead"));
        }
    }
    let mut lines: Vec<String> = ignored.iter().map(|it| format!("{}: {}", it.origin.key, it.why)).collect();
    lines.sort();
    if lines.len() > MAX_IGNORED {
        let more = lines.split_off(MAX_IGNORED - 1).len();
        lines.push(format!("and {more} more"));
    }
    lines
}

pub async fn warn_once(
    context: &Context,
    cluster: &RabbitCluster,
    previous: &ClusterStatus,
    status: &ClusterStatus,
) {
    let ignored = &status.details.ignored_config;
    if !ignored.is_empty() && *ignored != previous.details.ignored_config {
        let note = format!("these keys of {FIELD} have no effect: {}", ignored.join("; "));
        events::warning(&context.client, cluster, "ConfigIgnored", &note).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What is expected lists variables, then ignored keys after `?`; or it is the refused key.
    #[track_caller]
    fn check(mut spec: Value, text: &str, expected: Result<&str, &str>) {
        spec["rabbitmq"] = json!({ "additionalConfig": text.replace(';', "\n") });
        let cluster = json!({ "metadata": { "name": "mq", "namespace": "shop" }, "spec": spec });
        let seen = read(&serde_json::from_value(cluster).unwrap()).map(|it| {
            let variables = it.variables.iter().map(|(name, value)| format!("{name}={value}"));
            variables
                .chain(it.ignored.iter().map(|it| format!("?{}", it.origin.key)))
                .collect::<Vec<_>>()
                .join(" ")
        });
        let seen = seen.as_deref().map_err(|report| report.message.split(' ').next().unwrap());
        assert_eq!(seen, expected);
    }

    #[test]
    fn what_the_operator_decides_stays_its_own() {
        check(json!({}), "default_pass = secret;heartbeat = 5", Ok("WARREN_HEARTBEAT_SECONDS=5"));
        check(json!({}), "listeners.tcp.a = 5672;management.tcp.port = 80", Ok("?management.tcp.port"));
        check(json!({}), "management.tcp.ip = 127.0.0.1", Err("management.tcp.ip"));
        check(json!({}), "listeners.tcp = none", Err("listeners.tcp"));
        check(json!({}), "heartbeat = $(H)", Err("heartbeat"));
        check(json!({}), "default_permissions.read = (", Err("default_permissions.read"));
        let pod = json!({ "containers": [{ "name": "rabbitmq", "env": [{ "name": "WARREN_LOG", "value": "warn" }] }] });
        let overridden =
            json!({ "override": { "statefulSet": { "spec": { "template": { "spec": pod } } } } });
        check(overridden, "log.console.level = debug", Ok("?log.console.level"));
    }

    #[test]
    fn tls_keys_build_on_the_spec() {
        let (tls, required) =
            (json!({ "secretName": "a", "caSecretName": "b" }), "ssl_options.fail_if_no_peer_cert");
        check(json!({ "tls": tls }), "", Ok(""));
        check(
            json!({ "tls": tls }),
            &format!("{required} = true"),
            Ok("WARREN_TLS_REQUIRE_CLIENT_CERTIFICATE=true"),
        );
        check(json!({}), &format!("{required} = true"), Err(required));
        check(json!({}), "ssl_options.certfile = /a", Err("ssl_options.certfile"));
    }
}
