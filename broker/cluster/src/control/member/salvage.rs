//! The metadata of a directory that is being salvaged.

use std::collections::BTreeSet;

use warren_core::codec;
use warren_core::ids::NodeId;
use warren_core::metadata::{Command, Metadata};
use warren_core::roster::RosterChange;
use warren_storage::Result;

use super::{Proposal, State, damaged};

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
        Ok(Self { state: State::decode(state).map_err(damaged)?, ..Self::default() })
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
        let Proposal { origin, serial, command } = codec::decode(entry).map_err(damaged)?;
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

fn goes_by_names(command: &Command) -> bool {
    use Command::*;
    match command {
        Owned { command, .. } => goes_by_names(command),
        command => matches!(
            command,
            Initialise { .. }
                | Begin(_)
                | ShareSettings(_)
                | Roster(RosterChange::Booted { .. })
                | PutVhost(_)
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
        ),
    }
}
