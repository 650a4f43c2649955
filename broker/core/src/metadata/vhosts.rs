//! Vhosts, and what each holds.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::Table;

use super::bounds::{
    MAX_DESCRIPTION_BYTES, MAX_VHOSTS, check_length, check_name, check_room, check_table, check_tags,
};
use super::{
    Answer, BindingId, ErrorKind, Exchange, Limits, Metadata, MetadataError, Name, Outcome, VhostUpdate,
};
use crate::access::{Permission, TopicPermission};
use crate::ids::QueueId;
use crate::policy::{self, ALTERNATE_EXCHANGE, FEDERATION_KEYS, Policies, PolicyKind};
use crate::queue::QueueKind;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vhost {
    pub name: Name,
    pub description: Arc<str>,
    pub tags: Arc<[String]>,
    pub default_queue_type: QueueKind,
    pub limits: Limits,
    pub owner: Option<Name>,
    pub(super) permissions: OrdMap<Name, Arc<Permission>>,
    /// By user, then by exchange.
    pub(super) topic_permissions: OrdMap<Name, OrdMap<Name, Arc<TopicPermission>>>,
    pub(super) policies: Policies,
    pub(super) operator_policies: Policies,
    pub(super) exchanges: OrdMap<Name, Arc<Exchange>>,
    #[serde(skip)]
    pub(super) queues: OrdMap<Name, QueueId>,
    /// Every binding with its source, ordered by destination.
    #[serde(skip)]
    pub(super) inbound: OrdSet<(BindingId, Name)>,
    /// Policy keys for the queues on which nothing else sets them.
    #[serde(default)]
    pub queue_defaults: Arc<Table>,
    #[serde(default)]
    pub is_protected: bool,
    /// From the cluster's shared settings. The vhost's own default wins.
    #[serde(default)]
    pub(super) consumer_timeout: Option<i64>,
    /// The only hosts that its links may dial. With a list, they also stay in this vhost of the cluster.
    #[serde(default)]
    pub link_hosts: Option<Arc<[String]>>,
    #[serde(default)]
    pub(super) links: super::links::VhostLinks,
}

impl Vhost {
    pub fn check_unprotected(&self) -> Result<(), MetadataError> {
        if self.is_protected {
            let detail = format!("vhost '{}' is protected from deletion", self.name);
            return Err(MetadataError::new(ErrorKind::Protected, detail));
        }
        Ok(())
    }

    pub fn exchange(&self, name: &str) -> Option<&Arc<Exchange>> {
        self.exchanges.get(name)
    }

    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = &Arc<Exchange>> {
        self.exchanges.values()
    }

    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.queues.get(name).copied()
    }

    /// Without direct reply-to's queues.
    pub fn queue_count(&self) -> usize {
        let prefix = super::QueueRecord::REPLY_PREFIX;
        let from_prefix = self.queues.range(Name::from(prefix)..);
        self.queues.len() - from_prefix.take_while(|(name, _)| name.starts_with(prefix)).count()
    }

    /// Each with its user.
    pub fn permissions(&self) -> impl Iterator<Item = (&Name, &Arc<Permission>)> {
        self.permissions.iter()
    }

    pub fn topic_permission(&self, user: &str, exchange: &str) -> Option<&Arc<TopicPermission>> {
        self.topic_permissions.get(user)?.get(exchange)
    }

    /// Each with its user and its exchange.
    pub fn topic_permissions(&self) -> impl Iterator<Item = (&Name, &Name, &Arc<TopicPermission>)> {
        self.topic_permissions.iter().flat_map(|(user, by_exchange)| {
            by_exchange.iter().map(move |(exchange, permission)| (user, exchange, permission))
        })
    }
}

impl Metadata {
    pub(super) fn put_vhost(&mut self, update: VhostUpdate, touched: &mut Vec<QueueId>) -> Answer {
        let created = self.vhost(&update.name).is_none();
        if created {
            check_name("a vhost's name", &update.name)?;
            check_room("vhosts", self.vhosts.len(), MAX_VHOSTS)?;
            let mut vhost = Vhost { name: update.name.as_str().into(), ..Vhost::default() };
            vhost.consumer_timeout = self.shared_settings.consumer_timeout;
            vhost.predeclare_exchanges();
            self.vhosts.insert(vhost.name.clone(), Arc::new(vhost));
            if let Some(creator) = update.creator.filter(|creator| self.user(creator).is_some()) {
                self.put_permission(&update.name, &creator, [".*"; 3])?;
            }
        }
        let vhost = self.vhost_mut(&update.name)?;
        let details =
            |vhost: &Vhost| (vhost.description.clone(), vhost.tags.clone(), vhost.default_queue_type);
        let before = details(vhost);
        check_length("a description", update.description.len(), MAX_DESCRIPTION_BYTES)?;
        check_tags(&update.tags)?;
        (vhost.description, vhost.tags) = (update.description.into(), update.tags.into());
        vhost.default_queue_type = update.default_queue_type;
        let outcome = Outcome::of_put((!created).then_some(&before), &details(vhost));
        let defaults = self.set_queue_defaults(&update.name, update.queue_defaults, touched)?;
        Ok(if outcome.is_change() { outcome } else { defaults })
    }

    fn set_queue_defaults(&mut self, vhost: &str, mut defaults: Table, touched: &mut Vec<QueueId>) -> Answer {
        check_table("queue defaults", &defaults)?;
        if defaults.get(ALTERNATE_EXCHANGE).is_some() {
            return Err(MetadataError::invalid(format!("{ALTERNATE_EXCHANGE} is not a setting of queues")));
        }
        if let Some(key) = FEDERATION_KEYS.into_iter().find(|key| defaults.get(key).is_some()) {
            return Err(MetadataError::invalid(format!("{key} can only be set by a policy")));
        }
        if !defaults.is_empty() {
            policy::check_definition(PolicyKind::Regular, &defaults)?;
        }
        defaults.sort();
        let vhost = self.vhost_mut(vhost)?;
        if *vhost.queue_defaults == defaults {
            return Ok(Outcome::Unchanged);
        }
        vhost.queue_defaults = Arc::new(defaults);
        let name = vhost.name.clone();
        self.resolve_queues_again(&name, touched)
    }

    pub(super) fn resolve_queues_again(&mut self, vhost: &str, touched: &mut Vec<QueueId>) -> Answer {
        let vhost = self.vhost_mut(vhost)?.clone();
        for &id in vhost.queues.values() {
            if let Some(queue) = self.queue_mut(id) {
                queue.effective = vhost.resolve(queue);
                touched.push(id);
            }
        }
        Ok(Outcome::Changed)
    }

    pub(super) fn delete_vhost(
        &mut self,
        name: &str,
        if_no_queues: bool,
        touched: &mut Vec<QueueId>,
    ) -> Answer {
        let Some(vhost) = self.vhosts.remove(name) else { return Ok(Outcome::Unchanged) };
        vhost.check_unprotected()?;
        if let Some((queue, _)) = vhost.queues.get_min().filter(|_| if_no_queues) {
            let detail = format!("vhost '{name}' still has queue '{queue}'");
            return Err(MetadataError::new(ErrorKind::NotEmpty, detail));
        }
        for &queue in vhost.queues.values() {
            self.delete_queue(queue, touched);
        }
        Ok(Outcome::Changed)
    }
}
