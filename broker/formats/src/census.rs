//! Which variants and fields some values make use of.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::de::value::Error;
use serde::ser::{self, Serialize};

#[derive(Default)]
pub struct Census {
    /// As `Enum::Variant`.
    pub variants: BTreeSet<String>,
    /// Those that were not zero, empty or `None`, as `Struct.field` or `Enum::Variant.field`.
    pub fields: BTreeSet<String>,
    /// As `Struct: first second third`.
    pub(crate) structs: BTreeSet<String>,
}

impl Census {
    /// Returns whether the value had a variant or a field that is new here.
    pub fn add(&mut self, value: &impl Serialize) -> bool {
        let before = self.variants.len() + self.fields.len();
        value.serialize(&mut *self).expect("counting does not fail");
        self.variants.len() + self.fields.len() > before
    }

    /// Adds all that a `T` can hold.
    pub fn with_all_of<T: Serialize + DeserializeOwned>(mut self) -> Self {
        crate::samples::<T>().iter().for_each(|sample| _ = self.add(sample));
        self
    }

    fn variant(&mut self, name: &str, variant: &str) -> String {
        let name = format!("{name}::{variant}");
        self.variants.insert(name.clone());
        name
    }

    fn compound(&mut self, name: String, has_content: bool) -> Result<Compound<'_>, Error> {
        Ok(Compound { census: self, name, fields: Vec::new(), has_content })
    }
}

macro_rules! scalars {
    ($($method:ident $type:ty;)*) => {$(
        fn $method(self, value: $type) -> Result<bool, Error> {
            Ok(value != <$type>::default())
        }
    )*};
}

/// Gives whether the value has any content.
impl<'a> ser::Serializer for &'a mut Census {
    type Ok = bool;
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars! {
        serialize_bool bool; serialize_char char; serialize_str &str; serialize_bytes &[u8];
        serialize_u8 u8; serialize_u16 u16; serialize_u32 u32; serialize_u64 u64; serialize_u128 u128;
        serialize_i8 i8; serialize_i16 i16; serialize_i32 i32; serialize_i64 i64;
        serialize_f32 f32; serialize_f64 f64;
    }

    fn serialize_none(self) -> Result<bool, Error> {
        Ok(false)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<bool, Error> {
        value.serialize(self).map(|_| true)
    }

    fn serialize_unit(self) -> Result<bool, Error> {
        Ok(false)
    }

    fn serialize_unit_struct(self, _: &str) -> Result<bool, Error> {
        Ok(false)
    }

    fn serialize_unit_variant(self, name: &str, _: u32, variant: &str) -> Result<bool, Error> {
        self.variant(name, variant);
        Ok(true)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<bool, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<bool, Error> {
        self.variant(name, variant);
        self.serialize_some(value)
    }

    fn serialize_seq(self, count: Option<usize>) -> Result<Compound<'a>, Error> {
        self.compound(String::new(), count > Some(0))
    }

    fn serialize_map(self, count: Option<usize>) -> Result<Compound<'a>, Error> {
        self.serialize_seq(count)
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Error> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound<'a>, Error> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        self,
        name: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'a>, Error> {
        let name = self.variant(name, variant);
        self.compound(name, true)
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Compound<'a>, Error> {
        self.compound(name.to_owned(), false)
    }

    fn serialize_struct_variant(
        self,
        name: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'a>, Error> {
        let name = self.variant(name, variant);
        self.compound(name, true)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

pub struct Compound<'a> {
    census: &'a mut Census,
    name: String,
    fields: Vec<&'static str>,
    has_content: bool,
}

macro_rules! unnamed_parts {
    ($($kind:ident $($method:ident)*;)*) => {$(
        impl ser::$kind for Compound<'_> {
            type Ok = bool;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
                self.has_content |= value.serialize(&mut *self.census)?;
                Ok(())
            })*

            fn end(self) -> Result<bool, Error> {
                Ok(self.has_content)
            }
        }
    )*};
}

unnamed_parts! {
    SerializeSeq serialize_element;
    SerializeTuple serialize_element;
    SerializeTupleStruct serialize_field;
    SerializeTupleVariant serialize_field;
    SerializeMap serialize_key serialize_value;
}

macro_rules! named_parts {
    ($($kind:ident)*) => {$(
        impl ser::$kind for Compound<'_> {
            type Ok = bool;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, field: &'static str, value: &T) -> Result<(), Error> {
                if value.serialize(&mut *self.census)? {
                    self.has_content = true;
                    self.census.fields.insert(format!("{}.{field}", self.name));
                }
                self.skip_field(field)
            }

            fn skip_field(&mut self, field: &'static str) -> Result<(), Error> {
                self.fields.push(field);
                Ok(())
            }

            fn end(self) -> Result<bool, Error> {
                self.census.structs.insert(format!("{}: {}", self.name, self.fields.join(" ")));
                Ok(self.has_content)
            }
        }
    )*};
}

named_parts!(SerializeStruct SerializeStructVariant);
