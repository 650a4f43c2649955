//! Makes values of any type, by answering whatever its `Deserialize` asks for.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use warren_core::message::{Message, PackBuilder, Parts};
use warren_core::stream::Record;
use warren_protocol::stream::PublishedBuilder;

/// Values that between them have every variant of every enum in `T`. No field is zero, empty or `None`.
pub fn samples<T: DeserializeOwned>() -> Vec<T> {
    let (mut sampler, mut samples) = (Sampler::default(), Vec::new());
    loop {
        let known = sampler.taken();
        let sample = T::deserialize(&mut sampler)
            .unwrap_or_else(|error| panic!("cannot make a sample of {}: {error}", sampler.wanted));
        if sampler.taken() == known && !samples.is_empty() {
            return samples;
        }
        samples.push(sample);
    }
}

type TypeName = &'static str;

struct Enum {
    variants: usize,
    /// For each variant that has been taken, in order, the enums that it holds.
    holds: Vec<BTreeSet<TypeName>>,
}

#[derive(Default)]
struct Sampler {
    enums: BTreeMap<TypeName, Enum>,
    /// The variants that enclose the value being made.
    path: Vec<(TypeName, usize)>,
    wanted: TypeName,
    numbers: u8,
}

impl Sampler {
    fn taken(&self) -> usize {
        self.enums.values().map(|it| it.holds.len()).sum()
    }

    /// Whether an enum, or one in it, has a variant that has not been taken.
    fn has_news(&self, name: TypeName, passed: &mut BTreeSet<TypeName>) -> bool {
        let Enum { variants, holds } = &self.enums[name];
        passed.insert(name)
            && (holds.len() < *variants || holds.iter().flatten().any(|inner| self.has_news(inner, passed)))
    }

    fn choose(&mut self, name: TypeName, variants: usize) -> usize {
        if let Some(&(outer, variant)) = self.path.last() {
            self.enums.get_mut(outer).expect("it is on the path").holds[variant].insert(name);
        }
        let holds = &mut self.enums.entry(name).or_insert(Enum { variants, holds: Vec::new() }).holds;
        if holds.len() < variants {
            holds.push(BTreeSet::new());
            return holds.len() - 1;
        }
        let mut passed = self.path.iter().map(|&(outer, _)| outer).chain([name]).collect();
        let leads_to_news = |inner: &BTreeSet<_>| inner.iter().any(|&it| self.has_news(it, &mut passed));
        self.enums[name].holds.iter().position(leads_to_news).unwrap_or(0)
    }

    /// Neighbours differ, so that a sample shows their order.
    fn number(&mut self) -> u8 {
        self.numbers = self.numbers % 100 + 1;
        self.numbers
    }

    fn make<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.wanted = type_name::<S::Value>();
        seed.deserialize(self)
    }

    /// Some types check their bytes. The samples of those pin their inner layout too.
    fn bytes(&self) -> Vec<u8> {
        let parts = Parts {
            priority: Some(1),
            ttl: Some(2),
            failures: 3,
            dead_lettered: true,
            hidden_keys: b"\x01h",
            exchange: b"e",
            routing_key: b"k",
            properties: b"\0\0",
            amqp10_head: Some(b"\x00\x53\x70\x45"),
            body: b"\x00\x53\x75\xa0\x01b",
        };
        let mut published = PublishedBuilder::default();
        published.push_numbered(1, Some(b"f"), |out| out.push(b'm'));
        let published = published.finish();
        match self.wanted.trim_end_matches('>').rsplit("::").next() {
            Some("Message") => Message::new(&parts).as_bytes().to_vec(),
            Some("Pack") => {
                let mut pack = PackBuilder::default();
                pack.push(&parts);
                let encoded = warren_core::codec::encode(&pack.finish());
                warren_core::codec::decode::<warren_core::codec::Shared>(&encoded).expect("bytes").0.to_vec()
            }
            Some("Record") => {
                Record::new(&published.iter().collect::<Vec<_>>(), 2, 3, 16, 0).as_bytes().to_vec()
            }
            Some("Bytes") => b"bytes".to_vec(),
            // Serde wraps the field that holds these in a type with no useful name.
            _ => published.parts().0.to_vec(),
        }
    }
}

/// Each too large for the next smaller type, so that narrowing a field fails.
macro_rules! numbers {
    ($($method:ident $visit:ident $base:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit($base(self.number()))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Sampler {
    type Error = Error;

    numbers! {
        deserialize_u8 visit_u8 |it| it;
        deserialize_u16 visit_u16 |it| u16::from(it) << 8;
        deserialize_u32 visit_u32 |it| u32::from(it) << 16;
        deserialize_u64 visit_u64 |it| u64::from(it) << 32;
        deserialize_u128 visit_u128 |it| u128::from(it) << 64;
        deserialize_i8 visit_i8 |it| -(it as i8);
        deserialize_i16 visit_i16 |it| -i16::from(it) << 8;
        deserialize_i32 visit_i32 |it| -i32::from(it) << 16;
        deserialize_i64 visit_i64 |it| -i64::from(it) << 32;
        deserialize_f32 visit_f32 f32::from;
        deserialize_f64 visit_f64 f64::from;
        deserialize_bool visit_bool |_| true;
        deserialize_str visit_string |it| format!("s{it}");
        deserialize_string visit_string |it| format!("s{it}");
    }

    serde::forward_to_deserialize_any!(i128 char unit unit_struct identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom("its encoding does not follow from its type"))
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bytes(&self.bytes())
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self, 1))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Items(self, 1))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self, count))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self, count))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self, fields.len()))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let name = type_name::<V::Value>();
        let variant = self.choose(name, variants.len());
        self.path.push((name, variant));
        let value = visitor.visit_enum(Variant(self, variants[variant]));
        self.path.pop();
        value
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// With how many are left.
struct Items<'a>(&'a mut Sampler, usize);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(None) };
        self.1 = left;
        self.0.make(seed).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.0.make(seed)
    }
}

struct Variant<'a>(&'a mut Sampler, &'static str);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.1))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        self.0.make(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self.0, count))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items(self.0, fields.len()))
    }
}
