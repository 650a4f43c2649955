//! The user that a shovel or a federation link is in its own cluster, when it names no other.
//!
//! It has no account, so nothing that comes through a listener can log in as it.

use std::sync::{Arc, LazyLock};

use super::{Pattern, Permission, User};
use crate::metadata::Metadata;

pub const LINK_USER: &str = "(link)";

static USER: LazyLock<Arc<User>> = LazyLock::new(|| {
    Arc::new(User {
        name: LINK_USER.into(),
        password_hash: Default::default(),
        tags: vec!["impersonator".to_owned()],
        limits: Default::default(),
        owner: None,
        previous_password: None,
    })
});

static PERMISSION: LazyLock<Option<Arc<Permission>>> = LazyLock::new(|| {
    let all = Pattern::new(".*").ok()?;
    Some(Arc::new(Permission { configure: all.clone(), write: all.clone(), read: all, owner: None }))
});

impl Metadata {
    /// For a connection that has logged in.
    pub fn acting_user(&self, name: &str) -> Option<&Arc<User>> {
        self.user(name).or_else(|| (name == LINK_USER).then(|| &*USER))
    }

    pub(crate) fn link_permission(&self, user: &str) -> Option<&Arc<Permission>> {
        if user == LINK_USER { PERMISSION.as_ref() } else { None }
    }
}
