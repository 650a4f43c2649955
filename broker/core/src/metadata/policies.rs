//! Changes to policies, carried through to the queues and exchanges that they select.

use std::sync::Arc;

use super::bounds::{MAX_POLICIES_PER_VHOST, check_name, check_room, check_table};
use super::{Answer, Metadata, Name, Outcome, PolicySpec, QueueRecord, Vhost};
use crate::access::Pattern;
use crate::ids::QueueId;
use crate::policy::{self, Effective, Policies, Policy, PolicyKind};

impl Vhost {
    pub fn policy(&self, kind: PolicyKind, name: &str) -> Option<&Arc<Policy>> {
        self.policies_of(kind).get(name)
    }

    pub fn policies(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies_of(kind).values()
    }

    fn policies_of(&self, kind: PolicyKind) -> &Policies {
        match kind {
            PolicyKind::Regular => &self.policies,
            PolicyKind::Operator => &self.operator_policies,
        }
    }

    pub(super) fn policies_mut(&mut self, kind: PolicyKind) -> &mut Policies {
        match kind {
            PolicyKind::Regular => &mut self.policies,
            PolicyKind::Operator => &mut self.operator_policies,
        }
    }

    pub(super) fn resolve(&self, queue: &QueueRecord) -> Effective {
        if queue.is_for_replies() {
            return policy::resolve(queue, &Default::default(), &Default::default(), &Default::default());
        }
        let mut defaults = std::borrow::Cow::Borrowed(&*self.queue_defaults);
        if let Some(timeout) = self.consumer_timeout.filter(|_| defaults.get("consumer-timeout").is_none()) {
            defaults.to_mut().insert("consumer-timeout", timeout);
        }
        policy::resolve(queue, &self.policies, &self.operator_policies, &defaults)
    }
}

impl Metadata {
    pub(super) fn put_policy(&mut self, spec: PolicySpec, touched: &mut Vec<QueueId>) -> Answer {
        let PolicySpec { vhost, kind, name, pattern, apply_to, priority, mut definition } = spec;
        let policies = self.vhost_mut(&vhost)?.policies_mut(kind);
        check_name("a policy's name", &name)?;
        check_table("a definition", &definition)?;
        policy::check_definition(kind, &definition)?;
        definition.sort();
        let old = policies.get(&*name).cloned();
        if old.is_none() {
            check_room("policies in a vhost", policies.len(), MAX_POLICIES_PER_VHOST)?;
        }
        let (pattern, owner) = (Pattern::new(&pattern)?, old.as_ref().and_then(|old| old.owner.clone()));
        let new = Arc::new(Policy { name: name.into(), pattern, apply_to, priority, definition, owner });
        let outcome = Outcome::of_put(old.as_ref(), &new);
        if outcome.is_change() {
            policies.insert(new.name.clone(), new.clone());
            self.refresh(&vhost, &Vec::from_iter(old.into_iter().chain([new])), touched);
        }
        Ok(outcome)
    }

    pub(super) fn delete_policy(
        &mut self,
        vhost: &str,
        kind: PolicyKind,
        name: &str,
        touched: &mut Vec<QueueId>,
    ) -> Answer {
        let Some(old) = self.vhost_mut(vhost)?.policies_mut(kind).remove(name) else {
            return Ok(Outcome::Unchanged);
        };
        self.refresh(vhost, &[old], touched);
        Ok(Outcome::Changed)
    }

    /// Resolves anew whatever one of the `changed` policies selects.
    fn refresh(&mut self, vhost: &str, changed: &[Arc<Policy>], touched: &mut Vec<QueueId>) {
        let Ok(vhost) = self.vhost_mut(vhost) else { return };
        let selected = |name: &&Name| changed.iter().any(|policy| policy.selects_exchange(name));
        for name in vhost.exchanges.keys().filter(selected).cloned().collect::<Vec<_>>() {
            let policy = vhost.exchange_policy(&name);
            if let Some(exchange) = vhost.exchange_mut(&name) {
                exchange.follow(policy.as_deref());
            }
        }
        let vhost = vhost.clone();
        for &id in vhost.queues.values() {
            let Some(queue) = self.queue_by_id(id) else { continue };
            if !changed.iter().any(|policy| policy.selects_queue(&queue.name, queue.kind)) {
                continue;
            }
            let effective = vhost.resolve(queue);
            if effective.settings != *queue.settings() || effective.target_replicas != queue.target_replicas()
            {
                touched.push(id);
            }
            if let Some(queue) = self.queue_mut(id) {
                queue.effective = effective;
            }
        }
    }
}
