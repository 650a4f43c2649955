//! What the management API shows of a connection.

use super::channel::{Channel, State};
use super::connection::Connection;
use crate::directory::{Activity, ChannelReport, ConsumerDetails, ConsumerReport};
use crate::system;
use crate::traffic::Octets;

impl Connection {
    pub fn report(&self, octets: &Octets) -> Activity {
        let consumers = self.channels.iter().flatten().flat_map(|channel| {
            channel.consumers.iter().map(|(&id, consumer)| ConsumerReport {
                queue: consumer.queue.id,
                details: ConsumerDetails::Amqp {
                    channel: channel.number,
                    tag: String::from_utf8_lossy(&consumer.tag).into(),
                    prefetch: consumer.prefetch,
                    acknowledges: !consumer.auto_ack,
                    id,
                    options: consumer.options,
                },
            })
        });
        Activity {
            is_blocked: self.is_blocked,
            octets: octets.measured(system::now()),
            channels: self.context.registration.channels(),
            publishers: Vec::new(),
            sessions: Vec::new(),
            consumers: consumers.collect(),
            channel_reports: self
                .channels
                .iter()
                .flatten()
                .filter(|it| it.state == State::Open)
                .map(|it| it.report())
                .collect(),
        }
    }
}

impl Channel {
    fn report(&self) -> ChannelReport {
        let transaction = self.transaction.as_ref();
        ChannelReport {
            number: self.number,
            traffic: self.traffic.measured(system::now()),
            confirms: self.confirms.enabled(),
            is_transactional: transaction.is_some(),
            consumers: self.consumers.len(),
            prefetch: self.consumer_prefetch,
            global_prefetch: self.channel_prefetch,
            unacknowledged: self.unacked.len(),
            unconfirmed: self.confirms.unconfirmed(),
            uncommitted: transaction.map_or(0, |it| it.uncommitted()),
            uncommitted_acks: transaction.map_or(0, |it| it.settlements.len()),
        }
    }
}
