//! Finding out from the leaders of federated queues whether consumers wait. One question serves all the
//! links of a node, and none goes through a queue's log.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use warren_core::ids::{NodeId, QueueId};
use warren_core::metadata::LinkId;

use crate::broker::Broker;
use crate::peers::{Answer, Call, Line};

const IDLE_INTERVAL: Duration = Duration::from_millis(200);
/// For a second after anything has changed.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
const BUSY_TIME: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Appetite {
    link: LinkId,
    is_hungry: AtomicBool,
    is_asked: AtomicBool,
    is_answered: AtomicBool,
    news: Notify,
}

impl Appetite {
    pub fn is_hungry(&self) -> bool {
        self.is_hungry.load(SeqCst)
    }

    /// Whether there has been a look since [`Hunger::ask`].
    pub fn take_answer(&self) -> bool {
        self.is_answered.swap(false, SeqCst)
    }

    pub async fn changed(&self) {
        self.news.notified().await;
    }
}

#[derive(Default)]
pub struct Hunger {
    watched: Mutex<Vec<Weak<Appetite>>>,
    hurry: Notify,
}

impl Hunger {
    pub fn watch(&self, link: &LinkId) -> Arc<Appetite> {
        let (is_hungry, is_asked, is_answered, news) = Default::default();
        let appetite = Arc::new(Appetite { link: link.clone(), is_hungry, is_asked, is_answered, news });
        self.watched.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&appetite));
        self.hurry.notify_one();
        appetite
    }

    pub fn ask(&self, appetite: &Appetite) {
        appetite.is_asked.store(true, SeqCst);
        self.hurry.notify_one();
    }

    fn appetites(&self) -> Vec<Arc<Appetite>> {
        let mut watched = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
        watched.retain(|appetite| appetite.strong_count() > 0);
        watched.iter().filter_map(Weak::upgrade).collect()
    }

    pub async fn run(&self, broker: &Broker) {
        let (mut lines, mut busy_until) = (HashMap::new(), Instant::now());
        loop {
            let appetites = self.appetites();
            if appetites.is_empty() {
                lines.clear();
                self.hurry.notified().await;
                continue;
            }
            if look(broker, appetites, &mut lines).await {
                busy_until = Instant::now() + BUSY_TIME;
            }
            let interval = if Instant::now() < busy_until { BUSY_INTERVAL } else { IDLE_INTERVAL };
            _ = tokio::time::timeout(interval, self.hurry.notified()).await;
        }
    }
}

/// Says whether there was news for any link.
async fn look(broker: &Broker, appetites: Vec<Arc<Appetite>>, lines: &mut HashMap<NodeId, Line>) -> bool {
    let (metadata, status) = (broker.metadata(), broker.status());
    let (mut by_node, mut watched) = (HashMap::<NodeId, Vec<QueueId>>::new(), Vec::new());
    for appetite in appetites {
        let Some(queue) = metadata.queue(&appetite.link.vhost, &appetite.link.name) else { continue };
        let holders = queue.placement.nodes().filter(|&node| status.contacts.is_reachable(node));
        holders.for_each(|node| by_node.entry(node).or_default().push(queue.id));
        watched.push((queue.id, appetite.is_asked.swap(false, SeqCst), appetite));
    }
    let mut asked = Vec::new();
    for (node, queues) in by_node {
        asked.push(tokio::time::timeout(PATIENCE, ask(broker, node, lines.remove(&node), queues)));
    }
    lines.clear();
    let mut hungry = BTreeSet::new();
    for (node, line, answer) in futures::future::join_all(asked).await.into_iter().flatten().flatten() {
        lines.extend(line.map(|line| (node, line)));
        if let Answer::Hunger(queues) = answer {
            hungry.extend(queues);
        }
    }
    let mut has_news = false;
    for (queue, was_asked, appetite) in watched {
        let is_hungry = hungry.contains(&queue);
        if appetite.is_hungry.swap(is_hungry, SeqCst) != is_hungry || was_asked {
            appetite.is_answered.fetch_or(was_asked, SeqCst);
            appetite.news.notify_one();
            has_news = true;
        }
    }
    has_news
}

async fn ask(
    broker: &Broker,
    node: NodeId,
    line: Option<Line>,
    queues: Vec<QueueId>,
) -> Option<(NodeId, Option<Line>, Answer)> {
    let (call, runtime) = (Call::Hunger(queues), broker.runtime());
    let (line, answer) = match line {
        _ if node == runtime.me.node => (None, broker.answer(call, &broker.status().node).await),
        Some(mut line) => line.call(call).await.ok().map(|answer| (Some(line), answer))?,
        None => runtime.peers.open_line(runtime, node, call).await.ok().map(|(line, it)| (Some(line), it))?,
    };
    Some((node, line, answer))
}
