//! Whose objects have changed lately, so that an owner can restore them without polling each one.
//!
//! It is found by comparing the state before and after each command, which also catches what goes with
//! its vhost, user, queue or exchange.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, Vector};
use serde::{Deserialize, Serialize};

use super::bounds::MAX_RECENT_CHANGES;
use super::{Exchange, Metadata, Name, Outcome, Vhost};

/// A point in the history of changes. It means the same on every node of a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    count: u64,
    /// Of the history so far, to tell it from that of a cluster which was rebuilt or founded again.
    checksum: u32,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.count, self.checksum)
    }
}

impl FromStr for Cursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (count, checksum) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { count: count.parse()?, checksum: checksum.parse()? })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    head: Cursor,
    #[serde(default)]
    unowned_creations: u64,
    /// Each owner, after the cursor that preceded its change. A restored node starts without them.
    #[serde(skip)]
    recent: Vector<(Cursor, Name)>,
}

impl PartialEq for Changes {
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head
    }
}

impl Changes {
    pub fn head(&self) -> Cursor {
        self.head
    }

    /// How many objects were made on behalf of no owner. An owner may be waiting for one.
    pub fn unowned_creations(&self) -> u64 {
        self.unowned_creations
    }

    /// Whether there is something to tell a reader at `cursor`, who may have it from a node that is ahead.
    pub fn have_passed(&self, cursor: Cursor) -> bool {
        self.head.count >= cursor.count && self.head != cursor
    }

    /// `None` if the cursor is too old, or from another history.
    pub fn owners_since(&self, cursor: Cursor) -> Option<BTreeSet<&str>> {
        let missed = usize::try_from(self.head.count.checked_sub(cursor.count)?).ok()?;
        let start = self.recent.get(self.recent.len().checked_sub(missed)?).map_or(self.head, |it| it.0);
        (start == cursor).then(|| self.recent.iter().rev().take(missed).map(|(_, owner)| &**owner).collect())
    }

    fn push(&mut self, owner: Name) {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.head.checksum);
        checksum.update(owner.as_bytes());
        self.recent.push_back((self.head, owner));
        if self.recent.len() > MAX_RECENT_CHANGES {
            self.recent.pop_front();
        }
        self.head = Cursor { count: self.head.count.wrapping_add(1), checksum: checksum.finalize() };
    }
}

impl Metadata {
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    /// Notes what differs from `before`. The `author` knows what it has done to its own objects.
    pub(super) fn note_changes(&mut self, before: &Self, author: Option<&str>, outcome: Outcome) {
        if author.is_none() && outcome.is_creation() {
            self.changes.unowned_creations = self.changes.unowned_creations.wrapping_add(1);
        }
        let mut owners = Owners::default();
        owners.compare(&before.users, &self.users, |user| &user.owner);
        owners.compare(&before.queues, &self.queues, |queue| &queue.owner);
        for (old, new) in differences(&before.vhosts, &self.vhosts) {
            let none = Vhost::default();
            owners.compare_vhosts(old.map_or(&none, |it| it), new.map_or(&none, |it| it));
        }
        for owner in owners.0.into_iter().filter(|owner| Some(&**owner) != author) {
            self.changes.push(owner);
        }
    }
}

/// Skips the parts that the maps share, so it costs about as much as the change did.
fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(_, new) => (None, Some(new)),
        DiffItem::Update { old, new } => (Some(old.1), Some(new.1)),
        DiffItem::Remove(_, old) => (Some(old), None),
    })
}

#[derive(Default)]
struct Owners(BTreeSet<Name>);

impl Owners {
    fn add(&mut self, owners: [&Option<Name>; 2]) {
        self.0.extend(owners.into_iter().flatten().cloned());
    }

    fn compare<K: Ord, V: PartialEq>(
        &mut self,
        old: &OrdMap<K, V>,
        new: &OrdMap<K, V>,
        owner: impl Fn(&V) -> &Option<Name>,
    ) {
        for (old, new) in differences(old, new) {
            self.add([old, new].map(|object| object.map_or(&None, &owner)));
        }
    }

    fn compare_vhosts(&mut self, old: &Vhost, new: &Vhost) {
        let with_new_contents = Vhost {
            permissions: new.permissions.clone(),
            topic_permissions: new.topic_permissions.clone(),
            policies: new.policies.clone(),
            operator_policies: new.operator_policies.clone(),
            exchanges: new.exchanges.clone(),
            queues: new.queues.clone(),
            inbound: new.inbound.clone(),
            links: new.links.clone(),
            ..old.clone()
        };
        if with_new_contents != *new {
            self.add([&old.owner, &new.owner]);
        }
        self.compare(&old.permissions, &new.permissions, |permission| &permission.owner);
        self.compare(&old.links.parameters, &new.links.parameters, |parameter| &parameter.owner);
        self.compare(&old.policies, &new.policies, |policy| &policy.owner);
        self.compare(&old.operator_policies, &new.operator_policies, |policy| &policy.owner);
        for (old, new) in differences(&old.topic_permissions, &new.topic_permissions) {
            let none = OrdMap::new();
            self.compare(old.unwrap_or(&none), new.unwrap_or(&none), |permission| &permission.owner);
        }
        for (old, new) in differences(&old.exchanges, &new.exchanges) {
            let none = Exchange::default();
            self.compare_exchanges(old.map_or(&none, |it| it), new.map_or(&none, |it| it));
        }
    }

    /// An exchange's properties are fixed. Its bindings are its owner's concern only in a super stream.
    fn compare_exchanges(&mut self, old: &Exchange, new: &Exchange) {
        if old.owner != new.owner || new.is_super_stream() {
            self.add([&old.owner, &new.owner]);
        }
        self.compare(&old.bindings, &new.bindings, |binding| &binding.owner);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_is_answered_only_from_within_the_remembered_history() {
        let mut changes = Changes::default();
        let mut cursors = vec![changes.head()];
        for number in 0..=MAX_RECENT_CHANGES {
            changes.push(number.to_string().into());
            cursors.push(changes.head());
        }
        let count = |cursor| changes.owners_since(cursor).map(|owners| owners.len());
        assert_eq!(count(cursors[0]), None);
        assert_eq!(count(cursors[1]), Some(MAX_RECENT_CHANGES));
        assert_eq!(changes.owners_since(cursors[MAX_RECENT_CHANGES]), Some(["4096"].into()));
        assert_eq!(count(changes.head()), Some(0));
        assert_eq!(count(Cursor { checksum: !cursors[9].checksum, ..cursors[9] }), None);

        let ahead = Cursor { count: u64::MAX, checksum: 0 };
        assert_eq!((count(ahead), changes.have_passed(ahead)), (None, false));

        let restored: Changes = crate::codec::decode(&crate::codec::encode(&changes)).unwrap();
        assert_eq!(restored.owners_since(changes.head()), Some(BTreeSet::new()));
        assert_eq!(restored.owners_since(cursors[MAX_RECENT_CHANGES]), None);
    }
}
