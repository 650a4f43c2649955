//! Users, their passwords, and what they may do.

mod checks;
mod link_user;
mod password;
mod pattern;
mod pattern_cost;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::link_user::LINK_USER;
pub use self::password::{HashAlgorithm, Overlap, PasswordHash, PreviousPassword};
pub use self::pattern::Pattern;
use crate::ids::Millis;
use crate::metadata::{Limits, MetadataError, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Configure,
    Write,
    Read,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub password_hash: PasswordHash,
    pub tags: Vec<String>,
    pub limits: Limits,
    pub owner: Option<Name>,
    #[serde(default)]
    pub previous_password: Option<PreviousPassword>,
}

impl User {
    /// The password before the current one, while it still logs in.
    pub fn overlapping_password(&self, now: Millis) -> Option<&PreviousPassword> {
        self.previous_password.as_ref().filter(|previous| now < previous.overlap.end())
    }

    fn accepts(&self, password: &[u8], now: Millis) -> bool {
        self.password_hash.verify(password)
            || self.overlapping_password(now).is_some_and(|previous| previous.hash.verify(password))
    }

    /// What stays valid beside `new`. While the password is the same, its overlap can only shrink.
    pub(crate) fn superseded(&self, new: &PasswordHash, overlap: Overlap) -> Option<PreviousPassword> {
        if *new != self.password_hash {
            return Some(PreviousPassword { hash: self.password_hash.clone(), overlap });
        }
        let mut previous = self.previous_password.clone()?;
        previous.overlap.length = previous.overlap.length.min(overlap.length);
        Some(previous)
    }

    /// Whether `name` was cloned from this user's. An edit keeps a name's allocation, so this is false
    /// only if the user was deleted and made anew, or if the node has loaded a snapshot since.
    pub fn gave_out(&self, name: &Name) -> bool {
        Arc::ptr_eq(&self.name, name)
    }

    /// Whether whoever logged in as `earlier` is this user, and not a deleted one of the same name.
    /// A node that lags sees a deletion and a creation as one change.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.gave_out(&earlier.name) || self.password_hash == earlier.password_hash
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

/// What one user may do in one vhost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
    pub owner: Option<Name>,
}

impl Permission {
    pub fn allows(&self, access: Access, name: &str) -> bool {
        let pattern = match access {
            Access::Configure => &self.configure,
            Access::Write => &self.write,
            Access::Read => &self.read,
        };
        !pattern.as_str().is_empty() && pattern.matches(name.as_bytes())
    }
}

/// The routing keys that one user may publish (`write`) and bind (`read`) with on one topic exchange.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicPermission {
    pub write: String,
    pub read: String,
    expanded_write: Pattern,
    expanded_read: Pattern,
    #[serde(default)]
    pub owner: Option<Name>,
}

impl TopicPermission {
    pub(crate) fn new(vhost: &str, user: &str, write: String, read: String) -> Result<Self, MetadataError> {
        let expand = |source: &str| Pattern::new(&expand(source, vhost, user));
        Ok(Self { expanded_write: expand(&write)?, expanded_read: expand(&read)?, write, read, owner: None })
    }

    pub fn allows(&self, access: Access, routing_key: &[u8]) -> bool {
        match access {
            Access::Write => self.expanded_write.matches(routing_key),
            Access::Read => self.expanded_read.matches(routing_key),
            Access::Configure => true,
        }
    }
}

fn expand(source: &str, vhost: &str, user: &str) -> String {
    if source.is_empty() {
        return "^$".to_owned();
    }
    // Splitting keeps a vhost whose name holds "{username}" from being expanded in turn.
    let pieces = source.split("{vhost}").map(|piece| piece.replace("{username}", &literal(user)));
    pieces.collect::<Vec<_>>().join(&literal(vhost))
}

fn literal(text: &str) -> String {
    fancy_regex::escape(text).into_owned()
}
