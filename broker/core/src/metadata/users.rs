//! Changes to users and their permissions.

use std::sync::Arc;

use super::bounds::{
    MAX_NAME_BYTES, MAX_TOPIC_PERMISSIONS, MAX_USERS, check_length, check_name, check_room, check_tags,
};
use super::{Answer, Limits, Metadata, MetadataError, Name, Outcome, Vhost};
use crate::access::{Overlap, PasswordHash, Pattern, Permission, TopicPermission, User};

impl Metadata {
    pub(super) fn put_user(
        &mut self,
        name: &str,
        password_hash: PasswordHash,
        tags: Vec<String>,
        overlap: Option<Overlap>,
    ) -> Answer {
        check_name("a user's name", name)?;
        if name == crate::access::LINK_USER {
            return Err(MetadataError::invalid(format!("the user name '{name}' is reserved")));
        }
        check_tags(&tags)?;
        let old = self.user(name).map(|user| &**user);
        let user = match old {
            Some(old) => {
                let previous_password = overlap.and_then(|overlap| old.superseded(&password_hash, overlap));
                User { password_hash, tags, previous_password, ..old.clone() }
            }
            None => {
                check_room("users", self.users.len(), MAX_USERS)?;
                User {
                    name: name.into(),
                    password_hash,
                    tags,
                    limits: Limits::default(),
                    owner: None,
                    previous_password: None,
                }
            }
        };
        let outcome = Outcome::of_put(old, &user);
        self.users.insert(user.name.clone(), Arc::new(user));
        Ok(outcome)
    }

    pub(super) fn delete_user(&mut self, name: &str) -> Outcome {
        let mentions = |vhost: &&Vhost| {
            vhost.permissions.contains_key(name) || vhost.topic_permissions.contains_key(name)
        };
        let vhosts: Vec<Name> = self.vhosts().filter(mentions).map(|vhost| vhost.name.clone()).collect();
        for vhost in vhosts {
            if let Ok(vhost) = self.vhost_mut(&vhost) {
                vhost.permissions.remove(name);
                vhost.topic_permissions.remove(name);
            }
        }
        Outcome::changed_if(self.users.remove(name).is_some())
    }

    pub(super) fn put_permission(&mut self, vhost: &str, user: &str, patterns: [&str; 3]) -> Answer {
        let user = self.user_name(user)?;
        let permissions = &mut self.vhost_mut(vhost)?.permissions;
        let [configure, write, read] = patterns.map(Pattern::new);
        let old = permissions.get(&user).map(|permission| &**permission);
        let owner = old.and_then(|old| old.owner.clone());
        let permission = Permission { configure: configure?, write: write?, read: read?, owner };
        let outcome = Outcome::of_put(old, &permission);
        permissions.insert(user, Arc::new(permission));
        Ok(outcome)
    }

    pub(super) fn put_topic_permission(
        &mut self,
        vhost: &str,
        user: &str,
        exchange: &str,
        write: String,
        read: String,
    ) -> Answer {
        check_length("an exchange's name", exchange.len(), MAX_NAME_BYTES)?;
        let mut permission = TopicPermission::new(vhost, user, write, read)?;
        let user = self.user_name(user)?;
        let by_exchange = self.vhost_mut(vhost)?.topic_permissions.entry(user).or_default();
        permission.owner = by_exchange.get(exchange).and_then(|old| old.owner.clone());
        let permission = Arc::new(permission);
        let outcome = Outcome::of_put(by_exchange.get(exchange), &permission);
        if outcome.is_creation() {
            check_room("topic permissions for a user in a vhost", by_exchange.len(), MAX_TOPIC_PERMISSIONS)?;
        }
        by_exchange.insert(exchange.into(), permission);
        Ok(outcome)
    }

    pub(super) fn delete_topic_permission(
        &mut self,
        vhost: &str,
        user: &str,
        exchange: Option<&str>,
    ) -> Answer {
        let by_user = &mut self.vhost_mut(vhost)?.topic_permissions;
        let Some(by_exchange) = by_user.get_mut(user) else { return Ok(Outcome::Unchanged) };
        let removed = exchange.is_none_or(|exchange| by_exchange.remove(exchange).is_some());
        if exchange.is_none() || by_exchange.is_empty() {
            by_user.remove(user);
        }
        Ok(Outcome::changed_if(removed))
    }

    fn user_name(&self, name: &str) -> Result<Name, MetadataError> {
        self.user(name).map(|user| user.name.clone()).ok_or_else(|| MetadataError::no_user(name))
    }
}
