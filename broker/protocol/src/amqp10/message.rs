//! A message: a run of sections, each a described value.

use super::composite::composite;
use super::value::{DecodeError, Items, Value};
use super::writer::Writer;

/// Each with its descriptor's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Section {
    Header = 0x70,
    DeliveryAnnotations,
    MessageAnnotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

impl Section {
    const NAMES: [(Self, &str); 9] = [
        (Self::Header, "amqp:header:list"),
        (Self::DeliveryAnnotations, "amqp:delivery-annotations:map"),
        (Self::MessageAnnotations, "amqp:message-annotations:map"),
        (Self::Properties, "amqp:properties:list"),
        (Self::ApplicationProperties, "amqp:application-properties:map"),
        (Self::Data, "amqp:data:binary"),
        (Self::Sequence, "amqp:amqp-sequence:list"),
        (Self::Value, "amqp:amqp-value:*"),
        (Self::Footer, "amqp:footer:map"),
    ];

    pub fn code(self) -> u64 {
        self as u64
    }

    fn is_of_body(self) -> bool {
        matches!(self, Self::Data | Self::Sequence | Self::Value | Self::Footer)
    }

    fn take<'a>(input: &mut &'a [u8]) -> Result<(Self, Value<'a>), DecodeError> {
        let Value::Described(described) = Value::take(input)? else { return Err(DecodeError::BadSection) };
        let (descriptor, value) = described.open()?;
        let known = Self::NAMES.iter().find(|(section, name)| descriptor.is(section.code(), name));
        Ok((known.ok_or(DecodeError::BadSection)?.0, value))
    }
}

composite!(Header = 0x70 "amqp:header:list": durable, priority, ttl, first_acquirer, delivery_count);
composite!(
    Properties = 0x73 "amqp:properties:list": message_id, user_id, to, subject, reply_to, correlation_id,
    content_type, content_encoding, absolute_expiry_time, creation_time, group_id, group_sequence, reply_to_group_id
);

impl Header<'_> {
    /// Writes the section, unless all its fields are absent.
    pub fn encode(&self, out: &mut Writer<'_>) {
        if !self.is_empty() {
            self.write(out);
        }
    }
}

impl Properties<'_> {
    /// Writes the section, unless all its fields are absent.
    pub fn encode(&self, out: &mut Writer<'_>) {
        if !self.is_empty() {
            self.write(out);
        }
    }
}

/// The sections from the first of the body to the last, or to the footer, still encoded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Body<'a> {
    pub encoded: &'a [u8],
    /// It has a sequence or a value, not only data.
    pub is_typed: bool,
}

impl<'a> Body<'a> {
    /// Whether some other section, such as the properties, stands between two of the body's.
    pub fn is_interrupted(self) -> bool {
        let mut rest = self.encoded;
        std::iter::from_fn(|| Section::take(&mut rest).ok()).any(|(section, _)| !section.is_of_body())
    }

    /// What its value section holds, if it has one.
    pub fn value(self) -> Option<Value<'a>> {
        let mut rest = self.encoded;
        Section::take(&mut rest)
            .ok()
            .filter(|(section, _)| *section == Section::Value)
            .map(|(_, value)| value)
    }

    /// The content of each data section.
    pub fn data(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.encoded;
        std::iter::from_fn(move || Section::take(&mut rest).ok()).filter_map(|section| match section {
            (Section::Data, Value::Binary(bytes)) => Some(bytes),
            _ => None,
        })
    }
}

/// A message, borrowed. A section that is absent is empty.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Sections<'a> {
    pub header: Header<'a>,
    pub delivery_annotations: Items<'a>,
    pub message_annotations: Items<'a>,
    pub properties: Properties<'a>,
    pub application_properties: Items<'a>,
    pub body: Body<'a>,
    pub footer: Items<'a>,
    /// The properties and the application properties as they were encoded: nobody may change these on the way.
    pub bare: [&'a [u8]; 2],
}

impl<'a> Sections<'a> {
    /// Takes the sections in any order, and with no body: stream clients write both.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        Self::decode_checking(bytes, |_, _| Ok(()))
    }

    /// Insists on the order of the specification, and checks every value. So the body ends the message.
    pub fn decode_strictly(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let mut last = None;
        Self::decode_checking(bytes, |section, value| {
            let may_follow = match last.replace(section) {
                Some(last @ (Section::Data | Section::Sequence)) => {
                    section == last || section == Section::Footer
                }
                last => last < Some(section),
            };
            if may_follow { value.validate() } else { Err(DecodeError::BadOrder) }
        })
    }

    fn decode_checking(
        bytes: &'a [u8],
        mut check: impl FnMut(Section, Value<'a>) -> Result<(), DecodeError>,
    ) -> Result<Self, DecodeError> {
        let (mut message, mut rest, mut body_start) = (Self::default(), bytes, None);
        while !rest.is_empty() {
            let start = bytes.len() - rest.len();
            let (section, value) = Section::take(&mut rest)?;
            let end = bytes.len() - rest.len();
            check(section, value)?;
            match (section, value) {
                (Section::Header, Value::List(list)) => message.header = Header::from_fields(list)?,
                (Section::DeliveryAnnotations, Value::Map(map)) => message.delivery_annotations = map,
                (Section::MessageAnnotations, Value::Map(map)) => message.message_annotations = map,
                (Section::Properties, Value::List(list)) => {
                    (message.properties, message.bare[0]) =
                        (Properties::from_fields(list)?, &bytes[start..end]);
                }
                (Section::ApplicationProperties, Value::Map(map)) => {
                    (message.application_properties, message.bare[1]) = (map, &bytes[start..end]);
                }
                (Section::Footer, Value::Map(map)) => message.footer = map,
                (Section::Sequence, Value::List(_)) | (Section::Value, _) => message.body.is_typed = true,
                (Section::Data, Value::Binary(_)) | (_, Value::Null) => {}
                _ => return Err(DecodeError::BadSection),
            }
            if section.is_of_body() {
                message.body.encoded = &bytes[*body_start.get_or_insert(start)..end];
            }
        }
        Ok(message)
    }
}
