//! The metadata of a directory that is being salvaged.

use std::collections::BTreeSet;

use warren_core::codec;
use warren_core::ids::NodeId;
use warren_core::metadata::{Command, Definition, Metadata};
use warren_core::roster::RosterChange;
use warren_storage::Result;

use super::{Proposal, State};
use crate::journal::unknown;

#[derive(Default)]
pub struct SalvagedMetadata {
    state: State,
    /// Changes that passed their checksum, and could not be applied.
    pub skipped: u64,
    /// One of them admitted a node.
    pub has_admitted: bool,
    /// The nodes whose changes follow a loss.
    pub later_proposers: BTreeSet<NodeId>,
}

impl SalvagedMetadata {
    pub fn decode(state: &[u8]) -> Result<Self> {
        Ok(Self { state: State::decode(state).map_err(unknown)?, ..Self::default() })
    }

    pub fn encode(&self) -> bytes::Bytes {
        self.state.encode()
    }

    pub fn get(&self) -> &Metadata {
        &self.state.metadata
    }

    pub fn get_mut(&mut self) -> &mut Metadata {
        &mut self.state.metadata
    }

    /// Queues are numbered as they are declared. After lost entries a declaration might get another
    /// queue's number, and so its messages: only changes that go by names are then applied.
    pub fn apply(&mut self, entry: &[u8], follows_loss: bool) -> Result<()> {
        let Proposal { origin, serial, command } = codec::decode(entry).map_err(unknown)?;
        self.later_proposers.extend(follows_loss.then_some(origin.node));
        let latest = self.state.latest.entry(origin.node).or_default();
        if (origin.boot, serial) <= *latest {
            return Ok(());
        }
        *latest = (origin.boot, serial);
        if !follows_loss {
            self.state.metadata.apply(command);
            return Ok(());
        }
        self.has_admitted |= matches!(command, Command::Roster(RosterChange::Admit(_)));
        let is_applied = goes_by_names(&command) && self.state.metadata.apply(command).result.is_ok();
        self.skipped += u64::from(!is_applied);
        Ok(())
    }
}

/// No wildcard, so that a new command is not skipped by oversight.
fn goes_by_names(command: &Command) -> bool {
    use Command::*;
    match command {
        Owned { command, .. } => goes_by_names(command),
        Roster(change) => matches!(change, RosterChange::Booted { .. }),
        Import { definition, .. } => !matches!(**definition, Definition::Queue(_)),
        Place { .. }
        | DeclareQueue(_)
        | ConvergeQueue(_)
        | DeleteQueue { .. }
        | DeclareSuperStream(_)
        | ConvergeSuperStream(_)
        | DeleteSuperStream { .. }
        | DeleteVhost { .. } => false,
        Initialise { .. }
        | Begin(_)
        | ShareSettings(_)
        | PutVhost(_)
        | ProtectVhost { .. }
        | SetVhostLimit { .. }
        | PutUser { .. }
        | DeleteUser { .. }
        | SetUserLimit { .. }
        | PutPermission { .. }
        | DeletePermission { .. }
        | PutTopicPermission { .. }
        | DeleteTopicPermission { .. }
        | DeclareExchange(_)
        | DeleteExchange { .. }
        | Bind(_)
        | Unbind(_)
        | PutPolicy(_)
        | DeletePolicy { .. }
        | Release { .. }
        | SetGlobalParameter { .. }
        | Links(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use warren_core::ids::Incarnation;
    use warren_core::metadata::{LinkChange, QueueDeclaration, VhostUpdate};
    use warren_core::roster::Site;

    use super::*;

    #[test]
    fn after_a_loss_safeguards_still_apply_and_queues_are_not_declared() {
        let origin = Incarnation { node: NodeId::from_random(1), boot: 1 };
        let commands = [
            Command::PutVhost(VhostUpdate { name: "v".into(), ..VhostUpdate::default() }),
            Command::ProtectVhost { name: "v".into(), is_protected: true },
            Command::Links(LinkChange::SetHosts { vhost: "v".into(), hosts: Some(Vec::new()) }),
            Command::DeclareQueue(QueueDeclaration::new(
                "v",
                "q",
                Site { node: origin.node, unreachable: Vec::new() },
            )),
        ];
        let mut salvaged = SalvagedMetadata::default();
        for (serial, command) in (1..).zip(commands) {
            salvaged.apply(&codec::encode(&Proposal { origin, serial, command }), true).unwrap();
        }
        let vhost = salvaged.get().vhost("v").unwrap();
        assert!(vhost.is_protected && vhost.link_hosts.is_some());
        assert_eq!((salvaged.skipped, salvaged.get().queues().count()), (1, 0));
    }
}
