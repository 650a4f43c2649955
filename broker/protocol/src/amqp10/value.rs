//! Reading values.

use super::code::*;

/// How many descriptors one value may have.
const MAX_DESCRIPTORS: usize = 8;
/// How many items an array may have beyond one for each of its bytes. Only items of no width, such as nulls, can.
const MAX_EMPTY_ITEMS: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a value runs past the end of what holds it")]
    Truncated,
    #[error("unknown format code {0:#04x}")]
    UnknownCode(u8),
    #[error("a descriptor is neither a ulong nor a symbol, or a value has more than {MAX_DESCRIPTORS}")]
    BadDescriptor,
    #[error("a list, map or array has a count that its content cannot have")]
    BadCount,
    #[error("a message holds something other than its sections")]
    BadSection,
    #[error("a message's sections are out of order, or one is repeated")]
    BadOrder,
    #[error("a frame holds something other than a performative")]
    BadPerformative,
    #[error("values are nested too deeply")]
    TooDeep,
}

type Result<T> = std::result::Result<T, DecodeError>;

/// Strings and symbols are bytes: clients do put other things than UTF-8 and ASCII in them.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal32([u8; 4]),
    Decimal64([u8; 8]),
    Decimal128([u8; 16]),
    /// A code point.
    Char(u32),
    /// Milliseconds since the Unix epoch.
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    String(&'a [u8]),
    Symbol(&'a [u8]),
    List(Items<'a>),
    /// Keys and values take turns.
    Map(Items<'a>),
    Array(Items<'a>),
    Described(Described<'a>),
}

impl<'a> Value<'a> {
    /// Takes one value from the front of `input`. What a list, map or array holds is checked as it is read.
    pub fn take(input: &mut &'a [u8]) -> Result<Self> {
        let constructor = take_constructor(input)?;
        Self::take_data(constructor, input)
    }

    /// The content of a string, a symbol or a binary.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        if let Self::String(bytes) | Self::Symbol(bytes) | Self::Binary(bytes) = *self {
            Some(bytes)
        } else {
            None
        }
    }

    fn take_data(constructor: &'a [u8], input: &mut &'a [u8]) -> Result<Self> {
        let code = *constructor.last().ok_or(DecodeError::Truncated)?;
        if constructor.len() == 1 {
            return Self::take_primitive(code, input);
        }
        let start = *input;
        Self::take_primitive(code, input)?;
        Ok(Self::Described(Described { constructor, data: &start[..start.len() - input.len()] }))
    }

    fn take_primitive(code: u8, input: &mut &'a [u8]) -> Result<Self> {
        Ok(match code {
            NULL => Self::Null,
            TRUE => Self::Bool(true),
            FALSE => Self::Bool(false),
            BOOL => Self::Bool(take_array(input)? != [0]),
            UBYTE => Self::Ubyte(take_byte(input)?),
            USHORT => Self::Ushort(u16::from_be_bytes(take_array(input)?)),
            UINT_0 => Self::Uint(0),
            SMALL_UINT => Self::Uint(take_byte(input)?.into()),
            UINT => Self::Uint(u32::from_be_bytes(take_array(input)?)),
            ULONG_0 => Self::Ulong(0),
            SMALL_ULONG => Self::Ulong(take_byte(input)?.into()),
            ULONG => Self::Ulong(u64::from_be_bytes(take_array(input)?)),
            BYTE => Self::Byte(take_byte(input)?.cast_signed()),
            SHORT => Self::Short(i16::from_be_bytes(take_array(input)?)),
            SMALL_INT => Self::Int(take_byte(input)?.cast_signed().into()),
            INT => Self::Int(i32::from_be_bytes(take_array(input)?)),
            SMALL_LONG => Self::Long(take_byte(input)?.cast_signed().into()),
            LONG => Self::Long(i64::from_be_bytes(take_array(input)?)),
            FLOAT => Self::Float(f32::from_be_bytes(take_array(input)?)),
            DOUBLE => Self::Double(f64::from_be_bytes(take_array(input)?)),
            DECIMAL_32 => Self::Decimal32(take_array(input)?),
            DECIMAL_64 => Self::Decimal64(take_array(input)?),
            DECIMAL_128 => Self::Decimal128(take_array(input)?),
            CHAR => Self::Char(u32::from_be_bytes(take_array(input)?)),
            TIMESTAMP => Self::Timestamp(i64::from_be_bytes(take_array(input)?)),
            UUID => Self::Uuid(take_array(input)?),
            BINARY_8 | BINARY_32 => Self::Binary(take_sized(code, input)?),
            STRING_8 | STRING_32 => Self::String(take_sized(code, input)?),
            SYMBOL_8 | SYMBOL_32 => Self::Symbol(take_sized(code, input)?),
            LIST_0 => Self::List(Items::default()),
            LIST_8 | LIST_32 => Self::List(Items::take(code, input)?),
            MAP_8 | MAP_32 => Self::Map(Items::take(code, input)?),
            ARRAY_8 | ARRAY_32 => Self::Array(Items::take(code, input)?),
            other => return Err(DecodeError::UnknownCode(other)),
        })
    }
}

/// What a list, map or array holds, still encoded. It ends after its first error.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Items<'a> {
    pub(super) count: u32,
    /// What an array's items share. Empty for a list or a map.
    pub(super) constructor: &'a [u8],
    pub(super) data: &'a [u8],
}

impl<'a> Items<'a> {
    fn take(code: u8, input: &mut &'a [u8]) -> Result<Self> {
        let mut data = take_sized(code, input)?;
        let count = take_number(code, &mut data)?;
        let is_array = code | WIDE == ARRAY_32;
        // Some encoders give an empty array no constructor.
        let constructor =
            if is_array && (count > 0 || !data.is_empty()) { take_constructor(&mut data)? } else { &[] };
        let most = data.len() + if is_array { MAX_EMPTY_ITEMS } else { 0 };
        if count as usize > most || (code | WIDE == MAP_32 && count % 2 == 1) {
            return Err(DecodeError::BadCount);
        }
        Ok(Self { count, constructor, data })
    }

    pub fn iter(self) -> impl Iterator<Item = Result<Value<'a>>> {
        let Self { mut count, constructor, mut data } = self;
        std::iter::from_fn(move || {
            count = count.checked_sub(1)?;
            let item = if constructor.is_empty() {
                Value::take(&mut data)
            } else {
                Value::take_data(constructor, &mut data)
            };
            Some(item.inspect_err(|_| count = 0))
        })
    }

    /// A map's keys and values.
    pub fn pairs(self) -> impl Iterator<Item = Result<(Value<'a>, Value<'a>)>> {
        let mut items = self.iter();
        std::iter::from_fn(move || {
            let key = items.next()?;
            Some(key.and_then(|key| Ok((key, items.next().ok_or(DecodeError::BadCount)??))))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor<'a> {
    Code(u64),
    Name(&'a [u8]),
}

impl<'a> Descriptor<'a> {
    fn take(input: &mut &'a [u8]) -> Result<Self> {
        // Checked first: an array would bring its own descriptors, and so recursion.
        let code @ (ULONG_0 | SMALL_ULONG | ULONG | SYMBOL_8 | SYMBOL_32) = take_byte(input)? else {
            return Err(DecodeError::BadDescriptor);
        };
        match Value::take_primitive(code, input)? {
            Value::Ulong(code) => Ok(Self::Code(code)),
            other => other.as_bytes().map(Self::Name).ok_or(DecodeError::BadDescriptor),
        }
    }
}

/// A value with a descriptor in front.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Described<'a> {
    pub(super) constructor: &'a [u8],
    pub(super) data: &'a [u8],
}

impl<'a> Described<'a> {
    pub fn open(mut self) -> Result<(Descriptor<'a>, Value<'a>)> {
        take_byte(&mut self.constructor)?;
        let descriptor = Descriptor::take(&mut self.constructor)?;
        Ok((descriptor, Value::take_data(self.constructor, &mut self.data)?))
    }
}

/// Any descriptors, and the format code.
fn take_constructor<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let start = *input;
    for _ in 0..=MAX_DESCRIPTORS {
        if take_byte(input)? != DESCRIBED {
            return Ok(&start[..start.len() - input.len()]);
        }
        Descriptor::take(input)?;
    }
    Err(DecodeError::BadDescriptor)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    let (head, rest) = input.split_first_chunk().ok_or(DecodeError::Truncated)?;
    *input = rest;
    Ok(*head)
}

fn take_byte(input: &mut &[u8]) -> Result<u8> {
    take_array(input).map(u8::from_be_bytes)
}

/// A size or a count.
fn take_number(code: u8, input: &mut &[u8]) -> Result<u32> {
    if code & WIDE == 0 { take_byte(input).map(u32::from) } else { take_array(input).map(u32::from_be_bytes) }
}

fn take_sized<'a>(code: u8, input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let size = take_number(code, input)?;
    input.split_off(..size as usize).ok_or(DecodeError::Truncated)
}
