//! What shovels and federation links are doing, without the figures that move with every message.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use warren_api::client::{self, Client, Path};
use warren_operator_common::status::shorten;

use crate::kind::Existing;

pub const SHOVEL: &str = "shovel";
pub const UPSTREAM: &str = "federation-upstream";
/// Where [`observe`] puts the links, among a parameter's own fields.
const LINKS: &str = "observed links";

/// The worst comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    Error,
    #[default]
    Starting,
    Running,
    Finished,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Finished => "finished",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub state: State,
    /// For federation: `exchange` or `queue`, and its name.
    pub kind: String,
    pub name: String,
    pub node: Option<String>,
    pub error: Option<String>,
}

impl Link {
    fn new(shown: &Value, state: &str, error: &str) -> Self {
        let state = match shown[state].as_str() {
            Some("running") => State::Running,
            Some("finished") => State::Finished,
            Some("starting") | None => State::Starting,
            Some(_) => State::Error,
        };
        let error = shown[error].as_str().unwrap_or("the broker gives no reason");
        Self {
            state,
            node: shown["node"].as_str().map(str::to_owned),
            error: (state == State::Error).then(|| shorten(error)),
            ..Self::default()
        }
    }

    fn shovel(shown: &Value) -> Self {
        Self::new(shown, "state", "reason")
    }

    fn federated(shown: &Value) -> Self {
        let kind = text(shown, "type");
        Self {
            kind: kind.to_owned(),
            name: text(shown, kind).to_owned(),
            ..Self::new(shown, "status", "error")
        }
    }

    /// A link that fails starts again every few seconds, and status should not follow each attempt.
    pub fn still_failing(self, earlier_error: Option<&String>) -> Self {
        match earlier_error {
            Some(error) if self.state == State::Starting => {
                Self { state: State::Error, error: Some(error.clone()), ..self }
            }
            _ => self,
        }
    }
}

fn text<'a>(shown: &'a Value, field: &str) -> &'a str {
    shown[field].as_str().unwrap_or_default()
}

pub fn parameter(component: &str, vhost: &str, name: &str) -> Path {
    Path::new(["parameters", component, vhost, name])
}

/// Sorted links, by the parameter that they come from.
pub type Links = HashMap<Path, Vec<Link>>;

fn group(shovels: &[Value], federated: &[Value]) -> Links {
    let shovels = shovels.iter().map(|it| (SHOVEL, it, "name", Link::shovel(it)));
    let federated = federated.iter().map(|it| (UPSTREAM, it, "upstream", Link::federated(it)));
    let mut links = Links::new();
    for (component, shown, name, link) in shovels.chain(federated) {
        links.entry(parameter(component, text(shown, "vhost"), text(shown, name))).or_default().push(link);
    }
    links.values_mut().for_each(|links| links.sort());
    links
}

pub async fn all(broker: &Client) -> Result<Links, client::Error> {
    let shovels: Vec<Value> = broker.get(&Path::new(["shovels"])).await?;
    let federated: Vec<Value> = broker.get(&Path::new(["federation-links"])).await?;
    Ok(group(&shovels, &federated))
}

/// The parameter at `path`, with its links for [`observed`] to read.
pub async fn observe(broker: &Client, path: &Path) -> Result<Option<Existing>, client::Error> {
    let Some(mut existing) = Existing::at(broker, path).await? else { return Ok(None) };
    let mut links = match path.segments() {
        [_, component, vhost, name] if component == SHOVEL => {
            let shown = broker.find::<Value>(&Path::new(["shovels", "vhost", vhost, name])).await?;
            group(shown.as_slice(), &[])
        }
        [_, _, vhost, _] => {
            let shown = broker.find::<Vec<Value>>(&Path::new(["federation-links", vhost])).await?;
            group(&[], &shown.unwrap_or_default())
        }
        _ => Links::new(),
    };
    if let Some(fields) = existing.fields.as_object_mut() {
        fields.insert(LINKS.to_owned(), json!(links.remove(path).unwrap_or_default()));
    }
    Ok(Some(existing))
}

/// `None` for an object of any other kind.
pub fn observed(existing: &Value) -> Option<Vec<Link>> {
    Vec::deserialize(existing.get(LINKS)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_and_order_make_no_difference() {
        let shovel =
            |forwarded| json!({ "vhost": "/", "name": "s", "state": "running", "forwarded": forwarded });
        let link = |queue, status| json!({ "vhost": "/", "upstream": "u", "type": "queue", "queue": queue, "status": status, "error": "why" });
        let links = group(&[shovel(1)], &[link("a", "running"), link("b", "error")]);
        assert_eq!(links, group(&[shovel(2)], &[link("b", "error"), link("a", "running")]));
        let seen: Vec<_> =
            links[&parameter(UPSTREAM, "/", "u")].iter().map(|it| (&*it.name, it.error.as_deref())).collect();
        assert_eq!(seen, [("b", Some("why")), ("a", None)]);
    }

    #[test]
    fn only_success_clears_an_error() {
        let earlier = "refused".to_owned();
        let after = |state| Link { state, ..Link::default() }.still_failing(Some(&earlier)).state;
        assert_eq!([State::Starting, State::Running].map(after), [State::Error, State::Running]);
    }
}
