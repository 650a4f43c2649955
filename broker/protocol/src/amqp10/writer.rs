//! Writing values.

use super::code::*;
use super::value::{Items, Value};

/// Appends values to a buffer, each in its shortest form.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
    /// An array's items share the first one's constructor, so they all take their type's widest form.
    in_array: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, count: 0, in_array: false }
    }

    pub fn value(&mut self, value: Value<'_>) {
        let short = !self.in_array;
        match value {
            Value::Null => self.put(NULL, &[]),
            Value::Bool(value) if short => self.put(if value { TRUE } else { FALSE }, &[]),
            Value::Bool(value) => self.put(BOOL, &[value.into()]),
            Value::Ubyte(value) => self.put(UBYTE, &[value]),
            Value::Ushort(value) => self.put(USHORT, &value.to_be_bytes()),
            Value::Uint(0) if short => self.put(UINT_0, &[]),
            Value::Uint(value @ ..=255) if short => self.put(SMALL_UINT, &[value as u8]),
            Value::Uint(value) => self.put(UINT, &value.to_be_bytes()),
            Value::Ulong(0) if short => self.put(ULONG_0, &[]),
            Value::Ulong(value @ ..=255) if short => self.put(SMALL_ULONG, &[value as u8]),
            Value::Ulong(value) => self.put(ULONG, &value.to_be_bytes()),
            Value::Byte(value) => self.put(BYTE, &value.to_be_bytes()),
            Value::Short(value) => self.put(SHORT, &value.to_be_bytes()),
            Value::Int(value @ -128..=127) if short => self.put(SMALL_INT, &[value as u8]),
            Value::Int(value) => self.put(INT, &value.to_be_bytes()),
            Value::Long(value @ -128..=127) if short => self.put(SMALL_LONG, &[value as u8]),
            Value::Long(value) => self.put(LONG, &value.to_be_bytes()),
            Value::Float(value) => self.put(FLOAT, &value.to_be_bytes()),
            Value::Double(value) => self.put(DOUBLE, &value.to_be_bytes()),
            Value::Decimal32(bytes) => self.put(DECIMAL_32, &bytes),
            Value::Decimal64(bytes) => self.put(DECIMAL_64, &bytes),
            Value::Decimal128(bytes) => self.put(DECIMAL_128, &bytes),
            Value::Char(value) => self.put(CHAR, &value.to_be_bytes()),
            Value::Timestamp(value) => self.put(TIMESTAMP, &value.to_be_bytes()),
            Value::Uuid(bytes) => self.put(UUID, &bytes),
            Value::Binary(bytes) => self.put_sized(BINARY_8, bytes),
            Value::String(bytes) => self.put_sized(STRING_8, bytes),
            Value::Symbol(bytes) => self.put_sized(SYMBOL_8, bytes),
            Value::List(items) => self.list(|list| list.copy(items)),
            Value::Map(items) => self.map(|map| map.copy(items)),
            Value::Array(items) => self.array(|array| array.copy(items)),
            Value::Described(described) => {
                self.begin(described.constructor);
                self.out.extend_from_slice(described.data);
            }
        }
    }

    /// A map's key and value.
    pub fn entry(&mut self, key: Value<'_>, value: Value<'_>) {
        self.value(key);
        self.value(value);
    }

    /// All of a binary but its `length` bytes, which the caller adds.
    pub fn begin_binary(&mut self, length: usize) {
        match u8::try_from(length) {
            Ok(size) if !self.in_array => self.put(BINARY_8, &[size]),
            _ => self.put(BINARY_32, &(length as u32).to_be_bytes()),
        }
    }

    /// Gives the next value a descriptor. In an array, only the first item's counts.
    pub fn describe(&mut self, code: u64) -> &mut Self {
        if !self.in_array || self.count == 0 {
            self.out.push(DESCRIBED);
            Writer::new(self.out).value(Value::Ulong(code));
        }
        self
    }

    pub fn list(&mut self, fill: impl FnOnce(&mut Writer<'_>)) {
        self.compound(LIST_8, fill);
    }

    /// `fill` writes keys and values in turn.
    pub fn map(&mut self, fill: impl FnOnce(&mut Writer<'_>)) {
        self.compound(MAP_8, fill);
    }

    /// `fill` must write values of one type.
    pub fn array(&mut self, fill: impl FnOnce(&mut Writer<'_>)) {
        self.compound(ARRAY_8, |array| {
            let start = array.out.len();
            array.in_array = true;
            fill(array);
            if array.out.len() == start {
                array.out.push(NULL);
            }
        });
    }

    /// A composite type's list, which leaves out the nulls at its end.
    pub fn fields(&mut self, fields: &[Value<'_>]) {
        let count = fields.iter().rposition(|field| !matches!(field, Value::Null)).map_or(0, |last| last + 1);
        self.list(|list| fields[..count].iter().for_each(|&field| list.value(field)));
    }

    fn compound(&mut self, narrow: u8, fill: impl FnOnce(&mut Writer<'_>)) {
        self.put(narrow | WIDE, &[0; 8]);
        let content = self.out.len();
        let mut items = Writer::new(self.out);
        fill(&mut items);
        let (count, length) = (items.count, self.out.len() - content);
        if let (Ok(size), Ok(count), false) = (u8::try_from(length + 1), u8::try_from(count), self.in_array) {
            self.out[content - 9..content - 6].copy_from_slice(&[narrow, size, count]);
            self.out.drain(content - 6..content);
        } else {
            self.out[content - 8..content - 4].copy_from_slice(&(length as u32 + 4).to_be_bytes());
            self.out[content - 4..content].copy_from_slice(&count.to_be_bytes());
        }
    }

    fn copy(&mut self, items: Items<'_>) {
        self.count = items.count;
        self.out.extend_from_slice(items.constructor);
        self.out.extend_from_slice(items.data);
    }

    #[inline]
    fn begin(&mut self, constructor: &[u8]) {
        if !self.in_array || self.count == 0 {
            self.out.extend_from_slice(constructor);
        }
        self.count += 1;
    }

    #[inline]
    fn put(&mut self, code: u8, data: &[u8]) {
        self.begin(&[code]);
        self.out.extend_from_slice(data);
    }

    fn put_sized(&mut self, narrow: u8, bytes: &[u8]) {
        match u8::try_from(bytes.len()) {
            Ok(size) if !self.in_array => self.put(narrow, &[size]),
            _ => self.put(narrow | WIDE, &(bytes.len() as u32).to_be_bytes()),
        }
        self.out.extend_from_slice(bytes);
    }
}
