//! What the management API shows of a connection.

use super::connection::Connection;
use super::limits::HANDLE_MAX;
use super::link::{Link, Role};
use super::session::Session;
use crate::directory::{
    Activity, ConsumerDetails, ConsumerReport, IncomingLinkReport, OutgoingLinkReport, SessionReport,
};
use crate::system;
use crate::traffic::Octets;

impl Connection {
    pub fn report(&self, octets: &Octets) -> Activity {
        let sessions = || self.sessions.values().filter(|session| !session.is_ending);
        Activity {
            is_blocked: self.is_blocked,
            octets: octets.measured(system::now()),
            channels: self.context.registration.channels(),
            consumers: sessions()
                .flat_map(|it| it.links.values())
                .filter_map(|link| link.as_consumer())
                .collect(),
            sessions: sessions().map(|session| session.report()).collect(),
            ..Activity::default()
        }
    }
}

impl Session {
    fn report(&self) -> SessionReport {
        let wire = &self.wire;
        SessionReport {
            channel_number: wire.channel,
            handle_max: HANDLE_MAX,
            next_incoming_id: wire.next_incoming_id,
            incoming_window: wire.incoming_window,
            next_outgoing_id: wire.next_outgoing_id,
            remote_incoming_window: wire.remote_incoming_window,
            remote_outgoing_window: wire.remote_outgoing_window,
            outgoing_unsettled_deliveries: wire.unsettled.len(),
            incoming_links: self.links.values().filter_map(|link| link.as_incoming()).collect(),
            outgoing_links: self.links.values().filter_map(|link| link.as_outgoing()).collect(),
        }
    }
}

impl Link {
    fn as_consumer(&self) -> Option<ConsumerReport> {
        let Role::Consumer(consumer) = &self.role else { return None };
        let details = ConsumerDetails::Amqp {
            channel: self.serial.channel(),
            tag: self.name.clone(),
            prefetch: 0,
            acknowledges: !self.sender.is_settled,
            id: consumer.id,
            options: consumer.options,
        };
        Some(ConsumerReport { queue: consumer.queue.id, details })
    }

    fn as_incoming(&self) -> Option<IncomingLinkReport> {
        let Role::Receiver(receiver) = &self.role else { return None };
        let mode =
            receiver.settle_mode.and_then(|mode| ["unsettled", "settled"].get(usize::from(mode)).copied());
        Some(IncomingLinkReport {
            handle: self.handle(),
            link_name: self.name.clone(),
            target_address: self.address.clone(),
            snd_settle_mode: mode.unwrap_or("mixed").to_owned(),
            max_message_size: receiver.max_message_size,
            delivery_count: receiver.delivery_count,
            credit: receiver.credit,
            unconfirmed_messages: receiver.unconfirmed.len(),
        })
    }

    fn as_outgoing(&self) -> Option<OutgoingLinkReport> {
        let queue_name = match &self.role {
            Role::Consumer(consumer) => consumer.queue.name.to_string(),
            Role::Responses => String::new(),
            _ => return None,
        };
        Some(OutgoingLinkReport {
            handle: self.handle(),
            link_name: self.name.clone(),
            source_address: self.address.clone(),
            queue_name,
            send_settled: self.sender.is_settled,
            max_message_size: self.sender.max_message_size,
            delivery_count: self.sender.delivery_count,
            credit: self.sender.credit,
        })
    }
}
