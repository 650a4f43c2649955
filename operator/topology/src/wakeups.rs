//! Wakes a resource when something that it depends on changes.
//!
//! A reconcile subscribes before it looks, so no change falls between the two. A subscription fires
//! once, which bounds what is queued by the number of subscriptions.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::channel::mpsc;
use futures::{Stream, StreamExt};
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use warren_api::client::Path;
use warren_operator_common::Object;

/// Names a Kubernetes object. As text, it is what the broker records as an owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    kind: String,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new<K: Object>(namespace: &str, name: &str) -> Self {
        Self { kind: K::kind(&()).into_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of<K: Object>(object: &K) -> Self {
        Self::new::<K>(&object.namespace().unwrap_or_default(), &object.name_any())
    }

    /// How the text of every id of this kind and namespace begins.
    pub fn prefix<K: Object>(namespace: &str) -> String {
        Self::new::<K>(namespace, "").to_string()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Resource(Id),
    /// An object in the broker at this host was made, removed or released.
    Object(String, Path),
    /// The change feed of the broker behind this RabbitCluster or Secret named this owner.
    Owner(Id, String),
    /// Anything in that broker may have changed.
    Broker(Id),
    /// Someone other than an owner made an object in that broker.
    Creation(Id),
    /// What Tenants give this namespace changed.
    Grants(String),
}

#[derive(Clone, Default)]
pub struct Wakeups(Arc<Mutex<Subscriptions>>);

#[derive(Default)]
struct Subscriptions {
    waiting: HashMap<Topic, HashSet<Id>>,
    /// The same by subscriber, so that deleting a resource searches no other's.
    topics: HashMap<Id, HashSet<Topic>>,
    controllers: HashMap<String, mpsc::UnboundedSender<Id>>,
}

impl Wakeups {
    /// The resources of one kind, as they are woken.
    pub fn stream<K: Object>(&self) -> impl Stream<Item = ObjectRef<K>> + use<K> {
        let (sender, receiver) = mpsc::unbounded::<Id>();
        self.lock().controllers.insert(K::kind(&()).into_owned(), sender);
        receiver.map(|id| ObjectRef::new(&id.name).within(&id.namespace))
    }

    pub fn subscribe(&self, topic: Topic, resource: &Id) {
        let mut subscriptions = self.lock();
        subscriptions.topics.entry(resource.clone()).or_default().insert(topic.clone());
        subscriptions.waiting.entry(topic).or_default().insert(resource.clone());
    }

    pub fn is_awaited(&self, topic: &Topic) -> bool {
        self.lock().waiting.contains_key(topic)
    }

    /// Wakes the topic's subscribers, other than the one that caused the change.
    pub fn notify(&self, topic: &Topic, cause: Option<&Id>) {
        let mut subscriptions = self.lock();
        for id in subscriptions.waiting.remove(topic).unwrap_or_default() {
            if Some(&id) == cause {
                subscriptions.waiting.entry(topic.clone()).or_default().insert(id);
                continue;
            }
            if let Some(topics) = subscriptions.topics.get_mut(&id) {
                topics.remove(topic);
            }
            if let Some(controller) = subscriptions.controllers.get(&id.kind) {
                // A closed channel means that the operator is stopping.
                let _ = controller.unbounded_send(id);
            }
        }
    }

    pub fn forget(&self, resource: &Id) {
        let mut subscriptions = self.lock();
        for topic in subscriptions.topics.remove(resource).unwrap_or_default() {
            let Some(subscribers) = subscriptions.waiting.get_mut(&topic) else { continue };
            subscribers.remove(resource);
            if subscribers.is_empty() {
                subscriptions.waiting.remove(&topic);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Subscriptions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use warren_operator_api::Queue;

    use super::*;

    #[test]
    fn a_change_wakes_its_other_subscribers_once() {
        let wakeups = Wakeups::default();
        let mut stream = wakeups.stream::<Queue>();
        let mut woken =
            || std::iter::from_fn(|| Some(stream.next().now_or_never()??.name)).collect::<Vec<_>>();
        let topic = |vhost| Topic::Object("mq".into(), Path::vhost(vhost));
        let [cause, waiter, deleted, other] =
            ["cause", "waiter", "deleted", "other"].map(|name| Id::new::<Queue>("shop", name));
        for id in [&cause, &waiter, &deleted] {
            wakeups.subscribe(topic("a"), id);
        }
        wakeups.subscribe(topic("b"), &other);
        wakeups.forget(&deleted);

        wakeups.notify(&topic("a"), Some(&cause));
        assert_eq!(woken(), ["waiter"]);
        wakeups.notify(&topic("a"), None);
        assert_eq!(woken(), ["cause"]);
    }
}
