//! Composite types: a descriptor, and a list of named fields.

/// A field that is absent is null. The types of the fields are not checked.
macro_rules! composite {
    ($name:ident = $code:literal $symbol:literal: $($field:ident),*) => {
        #[derive(Clone, Copy, Default, PartialEq)]
        pub struct $name<'a> {
            $(pub $field: $crate::amqp10::Value<'a>,)*
        }

        impl<'a> $name<'a> {
            pub fn is_named_by(descriptor: $crate::amqp10::Descriptor<'_>) -> bool {
                descriptor.is($code, $symbol)
            }

            pub fn from_fields(list: $crate::amqp10::Items<'a>) -> Result<Self, $crate::amqp10::DecodeError> {
                let mut fields = list.iter();
                Ok(Self { $($field: fields.next().transpose()?.unwrap_or_default(),)* })
            }

            /// `None` for a value of any other type.
            pub fn of(value: $crate::amqp10::Value<'a>) -> Option<Self> {
                let (descriptor, fields) = value.as_composite()?;
                Self::is_named_by(descriptor).then(|| Self::from_fields(fields).ok())?
            }

            pub fn is_empty(&self) -> bool {
                $(self.$field.is_null())&&*
            }

            pub fn write(&self, out: &mut $crate::amqp10::Writer<'_>) {
                out.describe($code).fields(&[$(self.$field),*]);
            }
        }
    };
}

pub(super) use composite;
