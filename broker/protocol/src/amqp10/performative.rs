//! What frames say: the performatives of the transport and of SASL.

use super::composite::composite;
use super::frame::{FrameKind, write_frame};
use super::value::{DecodeError, Value};
use super::writer::Writer;

macro_rules! performatives {
    ($($kind:ident $name:ident = $code:literal $symbol:literal: $($field:ident),*;)*) => {
        $(
            composite!($name = $code $symbol: $($field),*);

            impl $name<'_> {
                /// Appends a whole frame.
                pub fn send(&self, channel: u16, out: &mut Vec<u8>) {
                    self.send_with(channel, &[], out);
                }

                pub fn send_with(&self, channel: u16, payload: &[u8], out: &mut Vec<u8>) {
                    write_frame(out, FrameKind::$kind, channel, |out| {
                        self.write(&mut Writer::new(out));
                        out.extend_from_slice(payload);
                    });
                }
            }
        )*

        #[derive(Clone, Copy, PartialEq)]
        pub enum Performative<'a> {
            $($name($name<'a>),)*
        }

        impl<'a> Performative<'a> {
            /// Takes it from the front of a frame's body, which leaves the payload.
            pub fn take(body: &mut &'a [u8]) -> Result<Self, DecodeError> {
                let value = Value::take(body)?;
                let (descriptor, fields) = value.as_composite().ok_or(DecodeError::BadPerformative)?;
                // The broker reads only a transfer's flat fields, and repeats none of them.
                if !Transfer::is_named_by(descriptor) {
                    value.validate()?;
                }
                $(if $name::is_named_by(descriptor) {
                    return $name::from_fields(fields).map(Self::$name);
                })*
                Err(DecodeError::BadPerformative)
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => $symbol,)*
                }
            }
        }
    };
}

// The most frequent come first.
performatives! {
    Amqp Transfer = 0x14 "amqp:transfer:list":
        handle, delivery_id, delivery_tag, message_format, settled, more, rcv_settle_mode, state, resume, aborted;
    Amqp Disposition = 0x15 "amqp:disposition:list": role, first, last, settled, state;
    Amqp Flow = 0x13 "amqp:flow:list":
        next_incoming_id, incoming_window, next_outgoing_id, outgoing_window, handle, delivery_count, link_credit,
        available, drain, echo, properties;
    Amqp Open = 0x10 "amqp:open:list":
        container_id, hostname, max_frame_size, channel_max, idle_time_out, outgoing_locales, incoming_locales,
        offered_capabilities, desired_capabilities, properties;
    Amqp Begin = 0x11 "amqp:begin:list":
        remote_channel, next_outgoing_id, incoming_window, outgoing_window, handle_max;
    Amqp Attach = 0x12 "amqp:attach:list":
        name, handle, role, snd_settle_mode, rcv_settle_mode, source, target, unsettled, incomplete_unsettled,
        initial_delivery_count, max_message_size, offered_capabilities, desired_capabilities, properties;
    Amqp Detach = 0x16 "amqp:detach:list": handle, closed, error;
    Amqp End = 0x17 "amqp:end:list": error;
    Amqp Close = 0x18 "amqp:close:list": error;
    Sasl SaslMechanisms = 0x40 "amqp:sasl-mechanisms:list": mechanisms;
    Sasl SaslInit = 0x41 "amqp:sasl-init:list": mechanism, initial_response;
    Sasl SaslChallenge = 0x42 "amqp:sasl-challenge:list": challenge;
    Sasl SaslResponse = 0x43 "amqp:sasl-response:list": response;
    Sasl SaslOutcome = 0x44 "amqp:sasl-outcome:list": code;
}

composite!(Error = 0x1d "amqp:error:list": condition, description, info);
composite!(
    Source = 0x28 "amqp:source:list": address, durable, expiry_policy, timeout, dynamic, dynamic_node_properties,
    distribution_mode, filter, default_outcome, outcomes, capabilities
);
composite!(
    Target = 0x29 "amqp:target:list": address, durable, expiry_policy, timeout, dynamic, dynamic_node_properties,
    capabilities
);
composite!(Rejected = 0x25 "amqp:rejected:list": error);
composite!(Modified = 0x27 "amqp:modified:list": delivery_failed, undeliverable_here, message_annotations);

/// The `role` of a link's two ends.
pub const SENDER: Value<'static> = Value::Bool(false);
pub const RECEIVER: Value<'static> = Value::Bool(true);
/// Values of `snd-settle-mode`.
pub const SEND_UNSETTLED: Value<'static> = Value::Ubyte(0);
pub const SEND_SETTLED: Value<'static> = Value::Ubyte(1);

/// How a delivery stands.
#[derive(Clone, Copy, PartialEq)]
pub enum DeliveryState<'a> {
    /// Not an outcome: it only reports progress.
    Received,
    Accepted,
    Rejected(Rejected<'a>),
    Released,
    Modified(Modified<'a>),
}

impl<'a> DeliveryState<'a> {
    const ACCEPTED: u64 = 0x24;
    const RECEIVED: u64 = 0x23;
    const RELEASED: u64 = 0x26;

    pub fn of(value: Value<'a>) -> Option<Self> {
        match value.as_composite()?.0 {
            name if name.is(Self::ACCEPTED, "amqp:accepted:list") => Some(Self::Accepted),
            name if name.is(Self::RELEASED, "amqp:released:list") => Some(Self::Released),
            name if name.is(Self::RECEIVED, "amqp:received:list") => Some(Self::Received),
            _ => Rejected::of(value).map(Self::Rejected).or_else(|| Modified::of(value).map(Self::Modified)),
        }
    }

    pub fn write(&self, out: &mut Writer<'_>) {
        match self {
            Self::Received => out.describe(Self::RECEIVED).fields(&[Value::Uint(0), Value::Ulong(0)]),
            Self::Accepted => out.describe(Self::ACCEPTED).fields(&[]),
            Self::Released => out.describe(Self::RELEASED).fields(&[]),
            Self::Rejected(rejected) => rejected.write(out),
            Self::Modified(modified) => modified.write(out),
        }
    }
}

/// A transfer as the broker sends it. Its size is fixed, so a frame's room for payload is too.
#[derive(Clone, Copy)]
pub struct Dispatch {
    pub channel: u16,
    pub handle: u32,
    /// It serves as the delivery tag too.
    pub delivery_id: u32,
    pub settled: bool,
}

impl Dispatch {
    /// What a frame takes beside its payload.
    pub const OVERHEAD: usize = 33;

    /// Appends one frame, whose payload is `parts` joined. `more` says that the message goes on in another.
    pub fn send(&self, more: bool, parts: [&[u8]; 2], out: &mut Vec<u8>) {
        use super::code::{BINARY_8, DESCRIBED, FALSE, LIST_8, SMALL_ULONG, TRUE, UINT, UINT_0};
        let flag = |is_set| if is_set { TRUE } else { FALSE };
        let ([h0, h1, h2, h3], [d0, d1, d2, d3]) =
            (self.handle.to_be_bytes(), self.delivery_id.to_be_bytes());
        out.reserve(Self::OVERHEAD + parts[0].len() + parts[1].len());
        write_frame(out, FrameKind::Amqp, self.channel, |out| {
            out.extend_from_slice(&[DESCRIBED, SMALL_ULONG, 0x14, LIST_8, 20, 6]);
            out.extend_from_slice(&[UINT, h0, h1, h2, h3, UINT, d0, d1, d2, d3, BINARY_8, 4, d0, d1, d2, d3]);
            out.extend_from_slice(&[UINT_0, flag(self.settled), flag(more)]);
            parts.iter().for_each(|part| out.extend_from_slice(part));
        });
    }
}
