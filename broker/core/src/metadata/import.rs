//! Importing a definition.
//!
//! Topology and limits that exist stay as they are, since changing them could drop messages. Users and
//! permissions are replaced, unless they have an owner. What stays and differs gives [`ErrorKind::Exists`].

use super::bounds::{MAX_EARLIER_EDITIONS, check_table};
use super::{
    Answer, Command, Definition, Editions, ErrorKind, Limit, Limits, LinkChange, Metadata, MetadataError,
    Name, Outcome, QueueDeclaration, QueueDefinition, Resource, UserDefinition, VhostDefinition, VhostUpdate,
};
use crate::ids::QueueId;
use crate::queue::QueueKind;
use crate::roster::Site;

fn kept(reason: impl Into<String>) -> MetadataError {
    MetadataError::new(ErrorKind::Exists, reason)
}

fn unchanged_if(is_same: bool) -> Answer {
    if is_same { Ok(Outcome::Unchanged) } else { Err(kept("it exists with other settings")) }
}

/// A refusal undoes the change that gave `outcome`.
fn unless_owned(owner: Option<Name>, outcome: Outcome) -> Answer {
    match owner {
        Some(owner) if outcome.is_change() => Err(kept(format!("it belongs to '{owner}'"))),
        _ => Ok(outcome),
    }
}

fn value_of(limits: &Limits, wanted: Limit) -> Option<i64> {
    limits.iter().find(|&(limit, _)| limit == wanted).map(|(_, value)| value)
}

impl Metadata {
    pub(super) fn import(
        &mut self,
        definition: Definition,
        site: Site,
        touched: &mut Vec<QueueId>,
    ) -> Answer {
        match definition {
            Definition::Vhost(vhost) => self.import_vhost(vhost, touched),
            Definition::Policy(policy) => match self.put_policy(policy, touched)? {
                Outcome::Changed => unchanged_if(false),
                outcome => Ok(outcome),
            },
            Definition::Exchange(wanted) => match self.exchange(&wanted.vhost, &wanted.name) {
                Some(it) => unchanged_if(
                    (it.kind.name(), it.durable, it.auto_delete, it.internal)
                        == (&wanted.kind, wanted.durable, wanted.auto_delete, wanted.internal)
                        && super::values::same_table(&it.arguments, &wanted.arguments),
                ),
                None => self.run(Command::DeclareExchange(wanted), touched),
            },
            Definition::Queue(queue) => self.import_queue(queue, site, touched),
            Definition::Binding(binding) => self.run(Command::Bind(binding), touched),
            Definition::VhostLimit { vhost, limit, value } => {
                match self.vhost(&vhost).and_then(|vhost| value_of(&vhost.limits, limit)) {
                    Some(present) => unchanged_if(present == value),
                    None => self.run(Command::SetVhostLimit { vhost, limit, value: Some(value) }, touched),
                }
            }
            Definition::User(user) => self.import_user(user),
            Definition::UserLimit { user, limit, value } => {
                match self.user(&user).and_then(|user| value_of(&user.limits, limit)) {
                    Some(present) => unchanged_if(present == value),
                    None => self.run(Command::SetUserLimit { user, limit, value: Some(value) }, touched),
                }
            }
            Definition::Permission { vhost, user, configure, write, read } => {
                let owner = self.permission(&vhost, &user).and_then(|it| it.owner.clone());
                unless_owned(owner, self.put_permission(&vhost, &user, [&configure, &write, &read])?)
            }
            Definition::TopicPermission { vhost, user, exchange, write, read } => {
                let owner =
                    self.vhost(&vhost).and_then(|it| it.topic_permission(&user, &exchange)?.owner.clone());
                unless_owned(owner, self.put_topic_permission(&vhost, &user, &exchange, write, read)?)
            }
            Definition::VhostProtection { vhost } => {
                self.run(Command::ProtectVhost { name: vhost, is_protected: true }, touched)
            }
            Definition::GlobalParameter { name, value } => match self.global_parameter(&name) {
                Some(present) => unchanged_if(present == value),
                None => self.set_global_parameter(&name, Some(value)),
            },
            Definition::LinkHosts { vhost, hosts } => {
                match self.vhost(&vhost).and_then(|it| it.link_hosts.as_deref()) {
                    Some(present) => unchanged_if(present == hosts),
                    None => self.change_links(LinkChange::SetHosts { vhost, hosts: Some(hosts) }),
                }
            }
            Definition::Parameter { spec, finished } => self.import_parameter(spec, finished),
        }
    }

    /// A new cluster has the vhost `/` already, so one that is blank counts as missing.
    fn import_vhost(&mut self, wanted: VhostDefinition, touched: &mut Vec<QueueId>) -> Answer {
        if let Some(vhost) = self.vhost(&wanted.name) {
            let is_blank = vhost.owner.is_none()
                && vhost.queue_count() == 0
                && vhost.tags.is_empty()
                && vhost.queue_defaults.is_empty()
                && vhost.default_queue_type == QueueKind::Classic;
            if !is_blank {
                return unchanged_if(VhostDefinition::of(vhost) == wanted);
            }
        }
        let VhostDefinition { name, description, tags, default_queue_type, queue_defaults } = wanted;
        let update =
            VhostUpdate { name, description, tags, default_queue_type, creator: None, queue_defaults };
        self.put_vhost(update, touched)
    }

    fn import_queue(&mut self, wanted: QueueDefinition, site: Site, touched: &mut Vec<QueueId>) -> Answer {
        let QueueDefinition { vhost, name, auto_delete, arguments, earlier } = wanted;
        if let Some(queue) = self.queue(&vhost, &name) {
            let is_alike = queue.durable && queue.auto_delete == auto_delete;
            return unchanged_if(is_alike && super::values::same_table(&queue.arguments, &arguments));
        }
        if earlier.len() > MAX_EARLIER_EDITIONS {
            let detail = format!("a queue has at most {MAX_EARLIER_EDITIONS} earlier sets of arguments");
            return Err(MetadataError::invalid(detail));
        }
        earlier.iter().try_for_each(|(_, arguments)| check_table("arguments", arguments).map(drop))?;
        let server_named = Resource::queue(&vhost, &name).is_reserved();
        let declared = QueueDeclaration {
            auto_delete,
            server_named,
            arguments,
            ..QueueDeclaration::new(vhost, name, site)
        };
        let outcome = self.declare_queue(declared, touched)?;
        if let Outcome::Queue { id, .. } = outcome
            && let Some(queue) = self.queue_mut(id)
        {
            queue.editions = Editions::import(earlier);
        }
        Ok(outcome)
    }

    fn import_user(&mut self, mut wanted: UserDefinition) -> Answer {
        // Importing never lifts the restriction to loopback.
        wanted.loopback_only |= self.was_made_loopback_only(&wanted.name);
        if self.user_definition(&wanted.name).as_ref() == Some(&wanted) {
            return Ok(Outcome::Unchanged);
        }
        let UserDefinition { name, password_hash, tags, previous_password, loopback_only } = wanted;
        if loopback_only && **self.loopback_user.get_or_insert_with(|| name.as_str().into()) != name {
            return Err(MetadataError::invalid("another user is the one that logs in from loopback only"));
        }
        let created = self.put_user(&name, password_hash, tags, None)?.is_creation();
        let user = self.user_mut(&name)?;
        user.previous_password = previous_password;
        unless_owned(user.owner.clone(), if created { Outcome::Created } else { Outcome::Changed })
    }
}
