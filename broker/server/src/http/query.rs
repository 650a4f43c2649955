//! A request's query. A parameter that the route has no use for is refused.

use axum::extract::Query;
use axum::http::Uri;

use super::ApiError;
use super::call::Verb;
use super::rates::Pasts;
use super::shape::{Shape, read_switch};

#[derive(Default)]
pub struct Flags {
    pub shape: Shape,
    pub if_empty: bool,
    pub if_unused: bool,
    pub release: bool,
    pub pasts: Pasts,
    /// The caller has no use for what only other nodes could tell.
    pub disable_stats: bool,
    pub memory: bool,
    /// Which of a stream's tracked names.
    pub kind: Option<String>,
}

pub fn read_flags(uri: &Uri, verb: Verb, path: &[&str]) -> Result<Flags, ApiError> {
    let known: &[&str] = match (verb, path) {
        (Verb::Get, ["nodes", _]) => &["memory"],
        (Verb::Get, ["stream", _, _, "tracking"]) => &["type"],
        // Warren's answers always have the totals, and `page` implies the last.
        (Verb::Get, _) => &["disable_stats", "enable_queue_totals", "pagination"],
        (Verb::Delete, ["queues", _, _]) => &["if-empty", "if-unused", "release"],
        (Verb::Delete, ["topic-permissions", _, _, _]) => &["release"],
        (
            Verb::Delete,
            ["parameters", "shovel" | "federation-upstream" | "federation-upstream-set", _, _],
        ) => &["release"],
        (Verb::Delete, ["exchanges", _, _]) => &["if-unused", "release"],
        (Verb::Delete, ["vhosts", _] | ["stream" | "warren", "super-streams", _, _]) => {
            &["if-empty", "release"]
        }
        (Verb::Delete, ["users" | "permissions" | "bindings" | "policies" | "operator-policies", ..]) => {
            &["release"]
        }
        _ => &[],
    };
    let Query(parameters) = Query::<Vec<(String, String)>>::try_from_uri(uri)
        .map_err(|error| ApiError::bad_request(error.body_text()))?;
    let has_rates = matches!(
        path,
        [
            "overview" | "nodes" | "vhosts" | "queues" | "exchanges" | "connections" | "channels" | "stream",
            ..
        ]
    );
    let mut flags = Flags::default();
    for (name, value) in parameters {
        if verb == Verb::Get
            && (flags.shape.read(&name, &value)? || (has_rates && flags.pasts.read(&name, &value)?))
        {
            continue;
        }
        if !known.contains(&name.as_str()) {
            return Err(ApiError::bad_request(format!("the query parameter '{name}' is not supported here")));
        }
        if name == "type" {
            flags.kind = Some(value);
            continue;
        }
        let value = read_switch(&name, &value)?;
        match name.as_str() {
            "if-empty" => flags.if_empty |= value,
            "if-unused" => flags.if_unused |= value,
            "release" => flags.release |= value,
            "disable_stats" => flags.disable_stats |= value,
            "memory" => flags.memory |= value,
            _ => {}
        }
    }
    flags.pasts.check()?;
    if flags.release && (flags.if_empty || flags.if_unused) {
        return Err(ApiError::bad_request("release=true deletes nothing, so it takes no condition"));
    }
    Ok(flags)
}
