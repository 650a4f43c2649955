//! Follows each broker's change feed, and wakes the resources that it names.
//!
//! A broker gets one task, from the first reconcile that reaches it until no resource follows it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::time::sleep;
use warren_api::changes::POLL_WAIT;
use warren_api::client::{self, Client, Path};

use crate::link_states::{self, Link};
use crate::wakeups::{Id, Topic, Wakeups};

/// Gathers a burst of changes into one answer.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// For a broker that has no feed, or does not let the operator read it.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);
/// Fewer are a node that restarts, and the next request finds another.
const FAILURES_OF_AN_OUTAGE: u32 = 6;
const STATES_INTERVAL: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = POLL_WAIT.saturating_add(Duration::from_secs(3));
/// A resource that has been woken follows again only when its turn comes.
const LINGER: Duration = Duration::from_secs(60);

/// By the RabbitCluster or the connection Secret that leads to the broker.
#[derive(Clone, Default)]
pub struct Feeds(Arc<Mutex<HashMap<Id, Access>>>);

/// From the latest reconcile, as credentials can change.
struct Access {
    broker: Client,
    renewed: Instant,
    /// By resource, its parameter and the links that it last saw.
    links: HashMap<Id, (Path, Vec<Link>)>,
}

impl Feeds {
    /// Wakes `resource` at the next change to what it owns in the broker.
    pub fn follow(&self, wakeups: &Wakeups, source: Id, broker: &Client, resource: &Id) {
        wakeups.subscribe(Topic::Owner(source.clone(), resource.to_string()), resource);
        wakeups.subscribe(Topic::Broker(source.clone()), resource);
        let broker = broker.clone().without_owner().with_timeout(TIMEOUT);
        let mut feeds = self.lock();
        if let Some(access) = feeds.get_mut(&source) {
            (access.broker, access.renewed) = (broker, Instant::now());
        } else {
            feeds.insert(source.clone(), Access { broker, renewed: Instant::now(), links: HashMap::new() });
            tokio::spawn(Feed { feeds: self.clone(), wakeups: wakeups.clone(), source }.run());
        }
    }

    /// Wakes a resource that follows the broker once the links of its parameter differ from those seen.
    pub fn watch_links(&self, source: &Id, resource: &Id, parameter: &Path, seen: Vec<Link>) {
        if let Some(access) = self.lock().get_mut(source) {
            access.links.insert(resource.clone(), (parameter.clone(), seen));
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Id, Access>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Feed {
    feeds: Feeds,
    wakeups: Wakeups,
    source: Id,
}

impl Feed {
    async fn run(self) {
        tokio::select! {
            () = self.follow_changes() => {}
            () = self.follow_queue_states() => {}
            () = self.follow_links() => {}
        }
    }

    async fn follow_changes(&self) {
        let (mut cursor, mut failures) = (None, 0u32);
        while let Some(broker) = self.broker_if_followed() {
            let pause = match broker.changes(cursor.as_deref()).await {
                Ok(changes) => {
                    if changes.everything || failures >= FAILURES_OF_AN_OUTAGE {
                        self.wake_all();
                    }
                    changes.owners.into_iter().for_each(|owner| self.wake(owner));
                    (cursor, failures) = (Some(changes.cursor), 0);
                    PAUSE
                }
                Err(client::Error::Unavailable { reason }) => {
                    failures = failures.saturating_add(1);
                    if failures == FAILURES_OF_AN_OUTAGE {
                        tracing::warn!(broker = %self.source, "the change feed is down: {reason}");
                        // Otherwise they would go on saying that they are Ready.
                        self.wake_all();
                    }
                    RETRY_PAUSE
                }
                Err(error) => {
                    tracing::warn!(broker = %self.source, "no change feed, so every resource is checked: {error}");
                    self.wake_all();
                    REFUSED_PAUSE
                }
            };
            sleep(pause).await;
        }
    }

    /// A failure needs no handling: the other loop meets it too, and the next answer is complete.
    async fn follow_queue_states(&self) {
        let (mut digest, mut known, mut creations) = (None, BTreeMap::new(), None);
        while let Some(broker) = self.broker() {
            if let Ok(states) = broker.queue_states(digest.as_deref()).await {
                if creations.replace(states.unowned_creations) != creations {
                    self.wakeups.notify(&Topic::Creation(self.source.clone()), None);
                }
                if let Some(owners) = states.owners {
                    let changed = owners.iter().filter(|&(owner, state)| known.get(owner) != Some(state));
                    changed.for_each(|(owner, _)| self.wake(owner.clone()));
                    (digest, known) = (Some(states.digest), owners);
                }
            }
            sleep(STATES_INTERVAL).await;
        }
    }

    /// Asks only while a resource has links. A failure is handled as for queue states.
    async fn follow_links(&self) {
        while let Some(broker) = self.broker() {
            let is_wanted =
                self.feeds.lock().get(&self.source).is_some_and(|access| !access.links.is_empty());
            if is_wanted
                && let Ok(now) = link_states::all(&broker).await
                && let Some(access) = self.feeds.lock().get_mut(&self.source)
            {
                access.links.retain(|resource, (parameter, seen)| {
                    let topic = Topic::Owner(self.source.clone(), resource.to_string());
                    if now.get(parameter).map_or(&[][..], Vec::as_slice) != seen.as_slice() {
                        self.wakeups.notify(&topic, None);
                    }
                    // One that has been woken says again what it sees, and a deleted one is gone.
                    self.wakeups.is_awaited(&topic)
                });
            }
            sleep(STATES_INTERVAL).await;
        }
    }

    fn broker(&self) -> Option<Client> {
        self.feeds.lock().get(&self.source).map(|access| access.broker.clone())
    }

    /// Decides under the lock, so that a resource that starts to follow finds this task or starts another.
    fn broker_if_followed(&self) -> Option<Client> {
        let mut feeds = self.feeds.lock();
        let access = feeds.get(&self.source)?;
        if access.renewed.elapsed() < LINGER || self.wakeups.is_awaited(&Topic::Broker(self.source.clone())) {
            return Some(access.broker.clone());
        }
        feeds.remove(&self.source);
        None
    }

    fn wake(&self, owner: String) {
        self.wakeups.notify(&Topic::Owner(self.source.clone(), owner), None);
    }

    fn wake_all(&self) {
        self.wakeups.notify(&Topic::Broker(self.source.clone()), None);
    }
}
