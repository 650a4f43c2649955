//! The metadata leader gives each link a node. A link stays there until that node fails or leaves.

use std::collections::{BTreeMap, HashMap};

use warren_core::ids::NodeId;
use warren_core::metadata::bounds::{MAX_LINKS, MAX_LINKS_PER_VHOST};
use warren_core::metadata::{Command, LinkChange, LinkId, Metadata};

use super::Changes;
use super::plan::Planner;
use crate::broker::{Broker, Status};

const MOVES_AT_ONCE: usize = 256;

pub async fn run(broker: &Broker) {
    let mut changes = Changes::new(broker);
    loop {
        let status = broker.status();
        let is_leader = status.in_contact && status.metadata_leader == Some(status.node.id);
        let moves = if is_leader { changes.time(|| moves(&broker.metadata(), &status)) } else { Vec::new() };
        if moves.is_empty() {
            changes.next().await;
        } else {
            _ = broker.change(Command::Links(LinkChange::Place(moves))).await;
            changes.rest().await;
        }
    }
}

fn moves(metadata: &Metadata, status: &Status) -> Vec<(LinkId, Option<NodeId>)> {
    let able = metadata.roster().active().filter(|&node| status.contacts.can_lead(node));
    let mut loads: BTreeMap<NodeId, usize> = able.map(|node| (node, 0)).collect();
    let (mut planner, homes) = (Planner::new(metadata), metadata.link_homes());
    let (mut moves, mut homeless, mut counts) = (Vec::new(), Vec::new(), HashMap::<&str, usize>::new());
    for (link, home) in homes {
        if planner.work(link).is_none() {
            moves.push((link.clone(), None));
            continue;
        }
        *counts.entry(&link.vhost).or_default() += 1;
        match loads.get_mut(&home.node) {
            Some(load) => *load += 1,
            None => homeless.push(link.clone()),
        }
    }
    let mut room = MAX_LINKS.saturating_sub(counts.values().sum());
    for vhost in metadata.vhosts() {
        let room_here = MAX_LINKS_PER_VHOST.saturating_sub(counts.get(&*vhost.name).copied().unwrap_or(0));
        let before = homeless.len();
        homeless
            .extend(planner.wanted(vhost).filter(|link| !homes.contains_key(link)).take(room.min(room_here)));
        room -= homeless.len() - before;
    }
    for link in homeless {
        let Some((&node, load)) = loads.iter_mut().min_by_key(|(_, load)| **load) else { break };
        *load += 1;
        moves.push((link, Some(node)));
    }
    moves.truncate(MOVES_AT_ONCE);
    moves
}
