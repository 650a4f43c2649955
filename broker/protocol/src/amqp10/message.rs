//! A message: a run of sections, each a described value.

use super::value::{DecodeError, Descriptor, Items, Value};
use super::writer::Writer;

/// Each with its descriptor's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let known = Self::NAMES.iter().find(|(section, name)| match descriptor {
            Descriptor::Code(code) => code == section.code(),
            Descriptor::Name(given) => given == name.as_bytes(),
        });
        Ok((known.ok_or(DecodeError::BadSection)?.0, value))
    }
}

macro_rules! composite {
    ($name:ident: $($field:ident),*) => {
        /// A field that is absent is null. The types of the fields are not checked.
        #[derive(Clone, Copy, Default, PartialEq)]
        pub struct $name<'a> {
            $(pub $field: Value<'a>,)*
        }

        impl<'a> $name<'a> {
            fn decode(list: Items<'a>) -> Result<Self, DecodeError> {
                let mut fields = list.iter();
                Ok(Self { $($field: fields.next().transpose()?.unwrap_or_default(),)* })
            }

            /// Writes the section, unless all its fields are absent.
            pub fn encode(&self, out: &mut Writer<'_>) {
                if $(!matches!(self.$field, Value::Null))||* {
                    out.describe(Section::$name.code()).fields(&[$(self.$field),*]);
                }
            }
        }
    };
}

composite!(Header: durable, priority, ttl, first_acquirer, delivery_count);
composite!(
    Properties: message_id, user_id, to, subject, reply_to, correlation_id, content_type, content_encoding,
    absolute_expiry_time, creation_time, group_id, group_sequence, reply_to_group_id
);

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
}

impl<'a> Sections<'a> {
    /// Takes the sections in any order, and with no body: stream clients write both.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let (mut message, mut rest, mut body_start) = (Self::default(), bytes, None);
        while !rest.is_empty() {
            let start = bytes.len() - rest.len();
            let (section, value) = Section::take(&mut rest)?;
            match (section, value) {
                (Section::Header, Value::List(list)) => message.header = Header::decode(list)?,
                (Section::DeliveryAnnotations, Value::Map(map)) => message.delivery_annotations = map,
                (Section::MessageAnnotations, Value::Map(map)) => message.message_annotations = map,
                (Section::Properties, Value::List(list)) => message.properties = Properties::decode(list)?,
                (Section::ApplicationProperties, Value::Map(map)) => message.application_properties = map,
                (Section::Footer, Value::Map(map)) => message.footer = map,
                (Section::Sequence, Value::List(_)) | (Section::Value, _) => message.body.is_typed = true,
                (Section::Data, Value::Binary(_)) | (_, Value::Null) => {}
                _ => return Err(DecodeError::BadSection),
            }
            if section.is_of_body() {
                message.body.encoded = &bytes[*body_start.get_or_insert(start)..bytes.len() - rest.len()];
            }
        }
        Ok(message)
    }
}
