//! What nodes' settings put into the metadata: a new cluster's first vhost and user, and what holds cluster-wide.

use serde::{Deserialize, Serialize};

use super::bounds::{MAX_TAGS, check_name, check_room};
use super::{Answer, Metadata, Name, Outcome, VhostUpdate};
use crate::access::PasswordHash;
use crate::ids::QueueId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FirstUser {
    pub name: String,
    pub password_hash: PasswordHash,
    pub tags: Vec<String>,
    pub loopback_only: bool,
    pub vhost: VhostUpdate,
    /// Configure, write and read.
    pub permissions: [String; 3],
}

/// As the node that started last has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedSettings {
    /// Replaces the restriction that `guest` was made with.
    pub loopback_users: Option<Vec<String>>,
    /// Replaces the built-in default of quorum queues.
    pub consumer_timeout: Option<i64>,
}

impl Metadata {
    pub fn shared_settings(&self) -> &SharedSettings {
        &self.shared_settings
    }

    pub fn is_blank(&self) -> bool {
        self.users.is_empty() && self.vhosts.is_empty()
    }

    pub(super) fn initialise(
        &mut self,
        user: String,
        password_hash: PasswordHash,
        loopback_only: bool,
    ) -> Answer {
        if self.initialised {
            return Ok(Outcome::Unchanged);
        }
        self.initialised = true;
        self.loopback_user = loopback_only.then(|| user.as_str().into());
        self.put_user(&user, password_hash, vec!["administrator".to_owned()], None)?;
        let description = "Default virtual host".to_owned();
        let root = VhostUpdate { name: "/".to_owned(), description, ..VhostUpdate::default() };
        self.put_vhost(root, &mut Vec::new())?;
        self.put_permission("/", &user, [".*"; 3])?;
        Ok(Outcome::Created)
    }

    pub(super) fn begin(&mut self, first: Option<Box<FirstUser>>, touched: &mut Vec<QueueId>) -> Answer {
        let was_initialised = std::mem::replace(&mut self.initialised, true);
        let Some(first) = first.filter(|_| self.is_blank()) else {
            return Ok(Outcome::changed_if(!was_initialised));
        };
        let FirstUser { name, password_hash, tags, loopback_only, vhost, permissions } = *first;
        self.loopback_user = loopback_only.then(|| name.as_str().into());
        self.put_user(&name, password_hash, tags, None)?;
        let vhost_name = vhost.name.clone();
        self.put_vhost(vhost, touched)?;
        self.put_permission(&vhost_name, &name, permissions.each_ref().map(String::as_str))?;
        Ok(Outcome::Created)
    }

    pub(super) fn share_settings(&mut self, settings: SharedSettings, touched: &mut Vec<QueueId>) -> Answer {
        for (index, user) in settings.loopback_users.iter().flatten().enumerate() {
            check_room("loopback users", index, MAX_TAGS)?;
            check_name("a user's name", user)?;
        }
        let timeout = settings.consumer_timeout;
        let outdated = self.vhosts().filter(|vhost| vhost.consumer_timeout != timeout);
        for name in outdated.map(|vhost| vhost.name.clone()).collect::<Vec<Name>>() {
            self.vhost_mut(&name)?.consumer_timeout = timeout;
            self.resolve_queues_again(&name, touched)?;
        }
        let before = std::mem::replace(&mut self.shared_settings, settings);
        Ok(Outcome::changed_if(before != self.shared_settings))
    }
}
