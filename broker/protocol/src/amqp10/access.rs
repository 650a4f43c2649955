//! Taking a value for the type that its place calls for, and checking all that it holds.

use super::value::{DecodeError, Descriptor, Items, Value};

/// How deep lists, maps and arrays may lie within each other.
pub const MAX_DEPTH: usize = 32;

impl<'a> Value<'a> {
    /// The first value in `bytes`, or null. For what the caller has just encoded.
    pub fn from_encoded(mut bytes: &'a [u8]) -> Self {
        Self::take(&mut bytes).unwrap_or_default()
    }

    pub fn text(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }

    pub fn symbol(name: &'a str) -> Self {
        Self::Symbol(name.as_bytes())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    /// An integer of any width.
    pub fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::Ubyte(number) => number.into(),
            Self::Ushort(number) => number.into(),
            Self::Uint(number) => number.into(),
            Self::Ulong(number) => number.into(),
            Self::Byte(number) => number.into(),
            Self::Short(number) => number.into(),
            Self::Int(number) => number.into(),
            Self::Long(number) => number.into(),
            _ => return None,
        })
    }

    /// An integer of any width, if it fits.
    pub fn to<T: TryFrom<i128>>(&self) -> Option<T> {
        self.as_integer()?.try_into().ok()
    }

    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// A map's pairs. Any other value has none.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        if let Self::Map(map) = self { map } else { Items::default() }.entries()
    }

    /// What a field that takes one value or several holds.
    pub fn several(self) -> impl Iterator<Item = Self> {
        let (items, single) = match self {
            Self::Array(items) | Self::List(items) => (items, None),
            single => (Items::default(), Some(single).filter(|it| !it.is_null())),
        };
        items.iter().flatten().chain(single)
    }

    pub fn as_described(self) -> Option<(Descriptor<'a>, Self)> {
        if let Self::Described(described) = self { described.open().ok() } else { None }
    }

    pub fn as_composite(self) -> Option<(Descriptor<'a>, Items<'a>)> {
        if let (descriptor, Self::List(fields)) = self.as_described()? {
            Some((descriptor, fields))
        } else {
            None
        }
    }

    /// Checks everything within, down to [`MAX_DEPTH`], in time that follows the encoded size.
    pub fn validate(self) -> Result<(), DecodeError> {
        self.validate_at(0)
    }

    fn validate_at(self, depth: usize) -> Result<(), DecodeError> {
        match self {
            Self::List(_) | Self::Map(_) | Self::Array(_) if depth >= MAX_DEPTH => Err(DecodeError::TooDeep),
            // Items of no width are all alike.
            Self::Array(items) if matches!(items.constructor.last(), Some(0x40..=0x4F)) => {
                items.iter().take(1).try_for_each(|it| it.map(drop))
            }
            Self::List(items) | Self::Map(items) | Self::Array(items) => {
                items.iter().try_for_each(|item| item?.validate_at(depth + 1))
            }
            Self::Described(described) => described.open()?.1.validate_at(depth),
            _ => Ok(()),
        }
    }
}

impl<'a> Items<'a> {
    /// A map's pairs, as far as they are well formed.
    pub fn entries(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        self.pairs().flatten()
    }

    /// What a map has under a string or a symbol.
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.entries().find(|(name, _)| name.as_bytes() == Some(key.as_ref())).map(|(_, value)| value)
    }
}

impl Descriptor<'_> {
    pub fn is(self, code: u64, name: &str) -> bool {
        match self {
            Self::Code(given) => given == code,
            Self::Name(given) => given == name.as_bytes(),
        }
    }
}
