//! What a topology kind supplies to the generic reconciler.

use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde_json::Value;
use warren_api::client::{self, Client, DeleteIf, Path};
use warren_operator_api::{Arguments, ClusterReference, DeletionPolicy, RabbitCluster, Status};
use warren_operator_common::Object;
use warren_operator_common::status::Report;

use crate::Halt;
use crate::link_hosts::LinkHosts;
use crate::session::Session;
use crate::wakeups::Id;

/// The fields that every topology resource has.
pub trait Topology: Object {
    /// What its status holds besides conditions.
    type Details: Clone + Default + PartialEq + Serialize + Send + Sync;

    fn reference(&self) -> &ClusterReference;
    fn status(&self) -> Option<&Status<Self::Details>>;

    /// The RabbitCluster or connection Secret that leads to its broker.
    fn source(&self) -> Id {
        let reference = self.reference();
        let namespace =
            reference.namespace.as_deref().or(self.meta().namespace.as_deref()).unwrap_or_default();
        match &reference.connection_secret {
            Some(secret) => Id::new::<Secret>(namespace, &secret.name),
            None => Id::new::<RabbitCluster>(namespace, reference.name.as_deref().unwrap_or_default()),
        }
    }
}

pub trait Kind: Topology {
    /// Works out the broker object that the resource stands for. This runs before the namespace's rights are
    /// checked, and also for a deletion, so it must add nothing to the broker.
    fn resolve(
        &self,
        session: &Session<'_>,
    ) -> impl Future<Output = Result<Declaration<Self::Details>, Halt>> + Send;

    /// The spec's fields that the broker may find fault with, each under the word that the broker
    /// would use for it. The first is assumed when a refusal names none.
    fn fields(&self) -> Vec<Field>;

    fn observe(
        &self,
        broker: &Client,
        path: &Path,
    ) -> impl Future<Output = Result<Option<Existing>, client::Error>> + Send {
        Existing::at(broker, path)
    }

    fn write(
        &self,
        broker: &Client,
        path: &Path,
        body: &Value,
    ) -> impl Future<Output = Result<(), client::Error>> + Send {
        async move { broker.put(path, body).await.map(drop) }
    }

    /// Whether writing `body` would change nothing.
    fn is_current(&self, body: &Value, existing: &Value) -> bool {
        body.as_object().into_iter().flatten().all(|(key, value)| &existing[key] == value)
    }

    /// Whether writing `body` turned out to change the object. The broker shows a password as its hash.
    fn was_altered(&self, body: &Value, before: &Value, after: &Value) -> bool {
        let written = body.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        written.chain(["password_hash"]).any(|key| before[key] != after[key])
    }

    /// Names the parts that the object once had and now lacks, for a kind whose object has several.
    fn lost_parts(&self, _existing: &Value) -> Option<String> {
        None
    }

    /// The last word on a resource whose work is done for good. The broker is then left alone.
    fn conclusion(&self) -> Option<Report> {
        None
    }

    /// Why the object must not be declared, now that it is missing.
    fn cannot_return(&self) -> Option<Report> {
        None
    }

    /// For a vhost that another namespace uses, what its links may reach.
    fn link_hosts(&self, _session: &Session<'_>) -> Option<LinkHosts> {
        None
    }

    /// Adds what the broker shows to the status, and reports if there is more to say than that it is declared.
    fn inspect(&self, _existing: &Value, _details: &mut Self::Details) -> Option<Report> {
        None
    }

    /// Limits on the declared object, which the broker takes by separate requests.
    fn limits(&self, _details: &Self::Details) -> Option<Limits> {
        None
    }

    /// What follows once the object is in place. It records its progress in `details`, even if it stops short.
    fn follow_up(
        &self,
        _session: &Session<'_>,
        _body: &Value,
        _details: &mut Self::Details,
    ) -> impl Future<Output = Result<(), Halt>> + Send {
        async { Ok(()) }
    }

    /// Undoes what `follow_up` did, before the object is removed.
    fn wind_down(&self, _session: &Session<'_>) -> impl Future<Output = Result<(), Halt>> + Send {
        async { Ok(()) }
    }

    /// The object that was last declared, for a kind whose `resolve` can fail or can name another.
    fn last_declared(&self) -> Option<Path> {
        None
    }

    /// Whether its object is removed even after its namespace has lost the right to the cluster.
    fn leaves_without_grant(&self) -> bool {
        false
    }

    fn removal(&self) -> Removal {
        Removal::Delete(DeleteIf::default())
    }

    /// Why the object must stay for the sake of other resources, though its removal would delete it.
    fn needed_by_others(
        &self,
        _session: &Session<'_>,
    ) -> impl Future<Output = Result<Option<String>, Halt>> + Send {
        async { Ok(None) }
    }
}

/// Not `Debug`: a body may hold a password.
pub struct Declaration<Details> {
    pub target: Target,
    /// What must exist first, in the order in which to report it.
    pub needs: Vec<Target>,
    pub body: Value,
    pub details: Details,
}

pub struct Limits {
    pub path: Path,
    /// Each limit's name in the broker, and its value unless it is to be cleared.
    pub values: Vec<(&'static str, Option<i64>)>,
}

/// An object in the broker, and what to call it in messages.
pub struct Target {
    pub path: Path,
    pub description: String,
}

impl Target {
    pub fn vhost(name: &str) -> Self {
        Self { path: Path::vhost(name), description: format!("vhost '{name}'") }
    }

    pub fn user(name: &str) -> Self {
        Self { path: Path::user(name), description: format!("user '{name}'") }
    }

    pub fn exchange(vhost: &str, name: &str) -> Self {
        Self {
            path: Path::exchange(vhost, name),
            description: format!("exchange '{name}' in vhost '{vhost}'"),
        }
    }

    pub fn queue(vhost: &str, name: &str) -> Self {
        Self { path: Path::queue(vhost, name), description: format!("queue '{name}' in vhost '{vhost}'") }
    }
}

/// An object as the broker shows it, and where to delete it.
pub struct Existing {
    pub path: Path,
    pub fields: Value,
}

impl Existing {
    pub async fn at(broker: &Client, path: &Path) -> Result<Option<Self>, client::Error> {
        Ok(broker.find(path).await?.map(|fields| Self { path: path.clone(), fields }))
    }

    pub fn owner(&self) -> Option<&str> {
        self.fields["warren_owner"].as_str()
    }

    /// Whether its owner is a resource of this kind in this namespace.
    pub fn belongs_to<K: Object>(&self, namespace: &str) -> bool {
        self.owner().is_some_and(|owner| owner.starts_with(&Id::prefix::<K>(namespace)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    Delete(DeleteIf),
    Retain,
}

impl Removal {
    pub fn new(policy: DeletionPolicy, also: DeleteIf) -> Self {
        match policy {
            DeletionPolicy::Retain => Self::Retain,
            DeletionPolicy::Delete => Self::Delete(also),
            DeletionPolicy::DeleteIfEmpty => Self::Delete(DeleteIf { empty: true, ..also }),
        }
    }
}

pub struct Field {
    word: String,
    path: String,
}

impl Field {
    pub fn new(word: &str, path: &str) -> Self {
        Self { word: word.to_owned(), path: format!("spec.{path}") }
    }

    /// A field that the broker would refer to by quoting its value.
    pub fn quoted(value: &str, path: &str) -> Self {
        Self::new(&format!("'{value}'"), path)
    }

    /// A free-form field and each of its keys, followed by `others`.
    pub fn map(name: &str, map: &Arguments, others: &[(&str, &str)]) -> Vec<Self> {
        let keys = map.keys().map(|key| Self::new(key, &format!("{name}.{key}")));
        let others = others.iter().map(|(word, path)| Self::new(word, path));
        [Self::new(name, name)].into_iter().chain(keys).chain(others).collect()
    }

    /// The field that a refusal is about: the one whose word it mentions first.
    pub fn blame<'a>(fields: &'a [Self], reason: &str) -> &'a str {
        let mentions = fields.iter().skip(1).filter_map(|field| Some((field.position(reason)?, field)));
        let first = mentions.min_by_key(|(position, _)| *position).map(|(_, field)| field);
        first.or(fields.first()).map_or("spec", |field| &field.path)
    }

    fn position(&self, reason: &str) -> Option<usize> {
        let in_word = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
        let mut found = reason.match_indices(&self.word).map(|(start, word)| (start, start + word.len()));
        let whole = found.find(|(start, end)| {
            !reason[..*start].ends_with(in_word) && !reason[*end..].starts_with(in_word)
        });
        whole.filter(|_| !self.word.is_empty()).map(|(start, _)| start)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_is_traced_to_its_field() {
        let arguments = json!({ "x-max-length": 1, "x-max-length-bytes": "many" });
        let mut fields = Field::map(
            "arguments",
            arguments.as_object().unwrap(),
            &[("x-queue-type", "type"), ("durable", "durable")],
        );
        fields.push(Field::quoted("(a b", "pattern"));
        for (reason, expected) in [
            ("'(a b' is not a valid regular expression", "spec.pattern"),
            ("invalid arg 'x-max-length-bytes' for queue 'durable'", "spec.arguments.x-max-length-bytes"),
            ("invalid arg 'x-max-length' for queue 'q'", "spec.arguments.x-max-length"),
            ("inequivalent arg 'x-queue-type' for queue 'q'", "spec.type"),
            ("inequivalent arg 'x-expires' for queue 'q'", "spec.arguments"),
        ] {
            assert_eq!(Field::blame(&fields, reason), expected);
        }
    }

    #[test]
    fn only_the_policy_delete_may_destroy_messages() {
        let only = |empty, unused| DeleteIf { empty, unused };
        for (policy, also, expected) in [
            (DeletionPolicy::default(), only(false, false), Removal::Delete(only(true, false))),
            (DeletionPolicy::default(), only(false, true), Removal::Delete(only(true, true))),
            (DeletionPolicy::Delete, only(false, false), Removal::Delete(only(false, false))),
            (DeletionPolicy::Delete, only(true, false), Removal::Delete(only(true, false))),
            (DeletionPolicy::Retain, only(true, true), Removal::Retain),
        ] {
            assert_eq!(Removal::new(policy, also), expected);
        }
    }
}
