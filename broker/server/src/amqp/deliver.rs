//! Messages on their way from queues to the client.

use warren_core::ids::ConsumerId;
use warren_core::message::Parts;
use warren_core::queue::{CONSUMER_WINDOW, Delivery, History, Op};
use warren_protocol::amqp091::method::{BasicDeliver, BasicGetOk};
use warren_protocol::amqp091::{Properties, Table, write_content};

use super::channel::Channel;
use super::consume::Get;
use super::settle::Unacked;
use super::wait::Next;
use crate::front::context::Context;
use crate::front::error::Result;
use crate::front::output::Shipment;
use crate::traffic::Figure;

impl Channel {
    pub fn on_delivered(
        &mut self,
        id: ConsumerId,
        deliveries: Vec<Delivery>,
        context: &mut Context,
    ) -> Result {
        let Some(consumer) = self.consumers.get(&id) else {
            // Otherwise the consumer has been closed, which takes these back.
            if let Some(Next::Get(get)) = self.wait.as_mut().map(|wait| &mut wait.next)
                && get.consumer == id
            {
                get.delivery = deliveries.into_iter().next();
            }
            return Ok(());
        };
        if self.channel_prefetch == 0 || consumer.auto_ack {
            self.write_deliveries(id, &deliveries, context);
        } else {
            self.parked.extend(deliveries.into_iter().map(|delivery| (id, delivery)));
            self.unpark(context);
        }
        Ok(())
    }

    /// Sends the parked deliveries that global QoS now has room for.
    pub fn unpark(&mut self, context: &mut Context) {
        while !self.parked.is_empty() {
            let uncommitted =
                self.transaction.as_ref().map_or(0, |transaction| transaction.settlements.len());
            if self.channel_prefetch > 0
                && self.unacked.len() + uncommitted >= usize::from(self.channel_prefetch)
            {
                return;
            }
            if let Some((id, delivery)) = self.parked.pop_front() {
                self.write_deliveries(id, &[delivery], context);
            }
        }
    }

    fn write_deliveries(&mut self, id: ConsumerId, deliveries: &[Delivery], context: &mut Context) {
        let (Some(consumer), Some(first), Some(last)) =
            (self.consumers.get(&id), deliveries.first(), deliveries.last())
        else {
            return;
        };
        let queue = consumer.queue.id;
        let mut cost = 0;
        for delivery in deliveries {
            let converted = delivery.message.as_091();
            let message = converted.parts();
            self.last_delivery_tag += 1;
            let deliver = BasicDeliver {
                consumer_tag: &consumer.tag,
                delivery_tag: self.last_delivery_tag,
                redelivered: delivery.history.redelivered,
                exchange: message.exchange,
                routing_key: message.routing_key,
            };
            deliver.encode(self.number, context.out());
            write_message(self.number, &message, delivery.history, context);
            cost += delivery.cost();
            if !consumer.auto_ack {
                self.unacked
                    .push(self.last_delivery_tag, Unacked { queue, consumer: id, number: delivery.number });
            }
        }
        let auto_ack = consumer.auto_ack.then_some((first.number, last.number));
        context.output.ship(Shipment { queue, consumer: id, cost, auto_ack });
        self.count_deliveries(deliveries, context);
    }

    pub fn write_got(&mut self, get: &Get, delivery: &Delivery, message_count: u32, context: &mut Context) {
        let converted = delivery.message.as_091();
        let message = converted.parts();
        self.last_delivery_tag += 1;
        let got = BasicGetOk {
            delivery_tag: self.last_delivery_tag,
            redelivered: delivery.history.redelivered,
            exchange: message.exchange,
            routing_key: message.routing_key,
            message_count,
        };
        got.encode(self.number, context.out());
        write_message(self.number, &message, delivery.history, context);
        let (queue, consumer, number) = (get.queue.id, get.consumer, delivery.number);
        if get.auto_ack {
            context.output.ship(Shipment { queue, consumer, cost: 0, auto_ack: Some((number, number)) });
        } else {
            self.unacked.push(self.last_delivery_tag, Unacked { queue, consumer, number });
        }
        self.count_deliveries(std::slice::from_ref(delivery), context);
    }

    fn count_deliveries(&mut self, deliveries: &[Delivery], context: &mut Context) {
        let repeats = deliveries.iter().filter(|delivery| delivery.history.redelivered).count();
        context.count(&mut self.traffic, Figure::Delivered, deliveries.len() as u64);
        context.count(&mut self.traffic, Figure::Redelivered, repeats as u64);
    }

    pub fn on_shipped(&mut self, shipment: &Shipment, context: &mut Context) {
        let Some(consumer) = self.consumers.get_mut(&shipment.consumer) else { return };
        consumer.credit += shipment.cost;
        if consumer.credit >= CONSUMER_WINDOW / 4 {
            let credit =
                Op::Credit { consumer: shipment.consumer, bytes: std::mem::take(&mut consumer.credit) };
            context.outbox.submit(shipment.queue, credit, None);
        }
    }
}

fn write_message(channel: u16, message: &Parts<'_>, history: History, context: &mut Context) {
    let counted = with_counts(message.properties, history);
    let properties = counted.as_deref().unwrap_or(message.properties);
    write_content(context.output.buffer(), channel, context.frame_max, properties, message.body);
}

/// The properties with headers that count earlier deliveries, if there were any.
pub fn with_counts(properties: &[u8], history: History) -> Option<Vec<u8>> {
    if history.returns == 0 && history.failures == 0 {
        return None;
    }
    let counts = [("x-acquired-count", history.returns), ("x-delivery-count", history.failures)];
    let headers: Table = counts
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(key, count)| (key, i64::from(count)))
        .collect();
    let mut out = Vec::with_capacity(properties.len() + 64);
    Properties::decode(properties).ok()?.encode_editing_headers(&[], &headers, &mut out);
    Some(out)
}
