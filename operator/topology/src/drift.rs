//! Tells a change that someone made in the broker from an edit of the resource, and says which in an Event.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use kube::ResourceExt;
use serde_json::Value;
use warren_operator_api::READY;
use warren_operator_common::events;

use crate::kind::{Declaration, Existing, Kind};
use crate::session::Session;

/// How a declaration relates to the last one that took effect.
#[derive(Clone, Copy)]
pub struct Precedent {
    fingerprint: u64,
    /// The resource has had this object before.
    held: bool,
    /// And it asks for the same as it did then.
    pub unchanged: bool,
}

/// What a write did, where that is worth an Event.
#[derive(Debug, PartialEq)]
pub enum News {
    Adopted,
    Updated,
    /// With what had happened to the object.
    Restored(String),
}

impl Precedent {
    /// Goes by the status when the operator has restarted since.
    pub fn of<K: Kind>(session: &Session<'_>, resource: &K, declaration: &Declaration<K::Details>) -> Self {
        let (path, generation) = (&declaration.target.path, resource.meta().generation);
        let mut hasher = DefaultHasher::new();
        (generation, path, &declaration.body, resource.link_hosts(session).map(|it| it.hosts))
            .hash(&mut hasher);
        let fingerprint = hasher.finish();

        let remembered = session.context.declared.recent(&resource.uid().unwrap_or_default(), Duration::MAX);
        let ready = resource.status().filter(|status| status.is(READY));
        let held = (remembered.is_some() || ready.is_some())
            && resource.last_declared().is_none_or(|last| last == *path);
        let same_spec = ready.is_some_and(|status| status.observed_generation == generation);
        Self {
            fingerprint,
            held,
            unchanged: held && remembered.map_or(same_spec, |last| last == fingerprint),
        }
    }

    /// Remembers that the declaration has taken effect.
    pub fn renew(self, session: &Session<'_>, resource: &impl Kind) {
        session.context.declared.put(resource.uid().unwrap_or_default(), self.fingerprint);
    }

    pub fn news(
        self,
        resource: &impl Kind,
        body: &Value,
        before: Option<&Existing>,
        after: &Existing,
    ) -> Option<News> {
        let restored = |what: &str| News::Restored(what.to_owned());
        match before {
            None => self.held.then(|| restored("was missing from the broker")),
            Some(before) if before.owner().is_none() && self.held => {
                Some(restored("had been replaced in the broker, and is adopted again"))
            }
            Some(before) if before.owner().is_none() => Some(News::Adopted),
            Some(before) => match resource.lost_parts(&before.fields) {
                Some(parts) => Some(News::Restored(format!("had lost {parts}"))),
                None if !resource.was_altered(body, &before.fields, &after.fields) => None,
                None if self.unchanged => Some(restored("had been changed in the broker")),
                None => Some(News::Updated),
            },
        }
    }
}

impl News {
    pub async fn report(self, session: &Session<'_>, resource: &impl Kind, object: &str) {
        let client = &session.context.client;
        match self {
            Self::Adopted => {
                events::normal(client, resource, "Adopted", &format!("{object} existed, and had no owner"))
                    .await;
            }
            Self::Updated => {
                events::normal(client, resource, "Updated", &format!("{object} is changed in place")).await;
            }
            Self::Restored(what) => {
                events::warning(client, resource, "Restored", &format!("{object} {what}")).await;
            }
        }
    }
}

/// For a part of the object that the broker takes by a request of its own.
pub async fn report_changed_part(session: &Session<'_>, resource: &impl Kind, part: &str, object: &str) {
    let news = News::Restored("had been changed in the broker".to_owned());
    news.report(session, resource, &format!("the {part} of {object}")).await;
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use warren_api::client::Path;
    use warren_operator_api::Vhost;

    use super::*;

    #[test]
    fn only_what_the_resource_did_not_ask_for_is_drift() {
        let spec = json!({ "name": "v", "rabbitmqClusterReference": { "name": "mq" } });
        let resource = Vhost::new("v", serde_json::from_value(spec).unwrap());
        let shown = |(owner, tag): (Option<&str>, &str)| Existing {
            path: Path::vhost("v"),
            fields: json!({ "warren_owner": owner, "tags": [tag] }),
        };
        let (ours, restored) = (Some("Vhost shop/v"), |what: &str| Some(News::Restored(what.to_owned())));
        let (new, edited, same) = ((false, false), (true, false), (true, true));
        for ((held, unchanged), before, expected) in [
            (new, None, None),
            (new, Some((None, "wanted")), Some(News::Adopted)),
            (edited, Some((ours, "other")), Some(News::Updated)),
            (edited, None, restored("was missing from the broker")),
            (same, Some((ours, "wanted")), None),
            (same, Some((ours, "other")), restored("had been changed in the broker")),
            (same, Some((None, "wanted")), restored("had been replaced in the broker, and is adopted again")),
        ] {
            let (precedent, body) =
                (Precedent { fingerprint: 0, held, unchanged }, json!({ "tags": ["wanted"] }));
            let news = precedent.news(&resource, &body, before.map(shown).as_ref(), &shown((ours, "wanted")));
            assert_eq!(news, expected, "{before:?}");
        }
    }
}
