//! BSON, read in place. The driver's raw types check every name as UTF-8, which costs more than the hash that
//! ends most documents.

use afterimage_model::text::{write_json_string, write_list};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mongodb::bson::{Decimal128, Timestamp};

use crate::number::Number;

pub(super) mod kind {
    pub const DOUBLE: u8 = 0x01;
    pub const STRING: u8 = 0x02;
    pub const DOCUMENT: u8 = 0x03;
    pub const ARRAY: u8 = 0x04;
    pub const BINARY: u8 = 0x05;
    pub const UNDEFINED: u8 = 0x06;
    pub const OBJECT_ID: u8 = 0x07;
    pub const BOOLEAN: u8 = 0x08;
    pub const DATE: u8 = 0x09;
    pub const NULL: u8 = 0x0a;
    pub const REGEX: u8 = 0x0b;
    pub const DB_POINTER: u8 = 0x0c;
    pub const CODE: u8 = 0x0d;
    pub const SYMBOL: u8 = 0x0e;
    pub const SCOPED_CODE: u8 = 0x0f;
    pub const INT: u8 = 0x10;
    pub const TIMESTAMP: u8 = 0x11;
    pub const LONG: u8 = 0x12;
    pub const DECIMAL: u8 = 0x13;
    pub const MAX_KEY: u8 = 0x7f;
    pub const MIN_KEY: u8 = 0xff;
}

/// The server's own limit is 200.
const MAX_DEPTH: usize = 256;
const OLD_BINARY_SUBTYPE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value<'a> {
    pub kind: u8,
    pub bytes: &'a [u8],
}

/// A document's names and values. It ends early at damaged bytes, which [`Fields::finish`] then reports.
#[derive(Clone)]
pub(super) struct Fields<'a> {
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    /// The bytes of the fields not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn finish(&self) -> Result<(), String> {
        if self.rest == [0] { Ok(()) } else { Err("it is not valid BSON".into()) }
    }

    /// The next value, if its name is `name`. This spares the search for the name's end.
    #[inline]
    pub fn next_named(&mut self, name: &[u8]) -> Option<Value<'a>> {
        let (&kind, rest) = self.rest.split_first()?;
        self.value(kind, rest.strip_prefix(name)?.strip_prefix(&[0])?)
    }

    #[inline]
    fn value(&mut self, kind: u8, rest: &'a [u8]) -> Option<Value<'a>> {
        let declared = || usize::try_from(i32::from_le_bytes(*rest.first_chunk()?)).ok();
        let length = match kind {
            kind::STRING | kind::CODE | kind::SYMBOL => declared()? + 4,
            kind::DOUBLE | kind::DATE | kind::TIMESTAMP | kind::LONG => 8,
            kind::INT => 4,
            kind::BOOLEAN => 1,
            kind::OBJECT_ID => 12,
            kind::DECIMAL => 16,
            kind::DOCUMENT | kind::ARRAY | kind::SCOPED_CODE => declared()?,
            kind::BINARY => declared()? + 5,
            kind::NULL | kind::UNDEFINED | kind::MIN_KEY | kind::MAX_KEY => 0,
            kind::REGEX => memchr::memchr_iter(0, rest).nth(1)? + 1,
            kind::DB_POINTER => declared()? + 16,
            _ => return None,
        };
        let (bytes, rest) = rest.split_at_checked(length)?;
        self.rest = rest;
        Some(Value { kind, bytes })
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (&kind, rest) = self.rest.split_first()?;
        let end = rest.iter().position(|&byte| byte == 0)?;
        Some((&rest[..end], self.value(kind, &rest[end + 1..])?))
    }
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value { kind: kind::NULL, bytes: &[] };

    pub fn document(bytes: &'a [u8]) -> Self {
        Self { kind: kind::DOCUMENT, bytes }
    }

    /// Of a document or an array; any other value has none.
    #[inline]
    pub fn fields(self) -> Fields<'a> {
        let is_container = matches!(self.kind, kind::DOCUMENT | kind::ARRAY);
        Fields { rest: if is_container { self.bytes.get(4..).unwrap_or_default() } else { &[0] } }
    }

    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        self.fields().map(|(_, value)| value)
    }

    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.fields().find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value)
    }

    #[inline]
    pub fn string(self) -> Option<&'a str> {
        let text = self.bytes.get(4..self.bytes.len().checked_sub(1)?).filter(|_| self.kind == kind::STRING)?;
        simdutf8::basic::from_utf8(text).ok()
    }

    /// An integer of either width, or a date's milliseconds.
    #[inline]
    pub fn integer(self) -> Option<i64> {
        match self.kind {
            kind::INT => Some(i32::from_le_bytes(self.bytes.try_into().ok()?).into()),
            kind::LONG | kind::DATE => Some(i64::from_le_bytes(self.bytes.try_into().ok()?)),
            _ => None,
        }
    }

    #[inline]
    pub fn double(self) -> Option<f64> {
        self.bytes.try_into().ok().filter(|_| self.kind == kind::DOUBLE).map(f64::from_le_bytes)
    }

    /// A `Decimal128`, unless it is infinite, NaN or out of its type's range.
    #[inline]
    pub fn decimal(self) -> Option<Number> {
        const COEFFICIENT_BITS: u32 = 113;
        const EXPONENT_BIAS: i32 = 6176;
        let bits = u128::from_le_bytes(self.bytes.try_into().ok().filter(|_| self.kind == kind::DECIMAL)?);
        let (exponent, digits) = ((bits >> COEFFICIENT_BITS) as i32 & 0x3fff, bits & ((1 << COEFFICIENT_BITS) - 1));
        (exponent >> 12 != 0b11 && digits < 10_u128.pow(34)).then(|| Number {
            digits: if bits >> 127 == 1 { -digits.cast_signed() } else { digits.cast_signed() },
            exponent: exponent - EXPONENT_BIAS,
        })
    }

    pub fn timestamp(self) -> Option<Timestamp> {
        let bits = u64::from_le_bytes(self.bytes.try_into().ok().filter(|_| self.kind == kind::TIMESTAMP)?);
        Some(Timestamp { time: (bits >> 32) as u32, increment: bits as u32 })
    }

    /// The subtype and the data.
    pub fn binary(self) -> Option<(u8, &'a [u8])> {
        let (&subtype, data) = self.bytes.get(4..).filter(|_| self.kind == kind::BINARY)?.split_first()?;
        Some((subtype, if subtype == OLD_BINARY_SUBTYPE { data.get(4..)? } else { data }))
    }

    /// Extended JSON, as Debezium would carry the value.
    pub fn to_json(self) -> Result<Vec<u8>, String> {
        let mut out = Vec::new();
        match self.write_json(&mut out, 0, |bytes| std::str::from_utf8(bytes).ok().map(Into::into)) {
            Some(()) => Ok(out),
            None => Err("it holds text that is not UTF-8, or is not valid BSON".into()),
        }
    }

    /// For people: text that is not UTF-8 is mended, and what cannot be read at all is given in hex.
    pub fn to_lossy_json(self) -> String {
        let mut out = Vec::new();
        match self.write_json(&mut out, 0, |bytes| Some(String::from_utf8_lossy(bytes))) {
            Some(()) => String::from_utf8_lossy(&out).into_owned(),
            None => format!("\"{}\"", hex::encode(self.bytes)),
        }
    }

    fn write_json(
        self,
        out: &mut Vec<u8>,
        depth: usize,
        text: fn(&[u8]) -> Option<std::borrow::Cow<'_, str>>,
    ) -> Option<()> {
        let quoted = |bytes: &[u8]| serde_json::to_string(&text(bytes)?).ok();
        let counted = |bytes: &'a [u8]| bytes.get(4..bytes.len().checked_sub(1)?);
        let bytes = self.bytes;
        let json = match self.kind {
            _ if depth > MAX_DEPTH => return None,
            kind::DOCUMENT | kind::ARRAY => {
                let (is_array, mut fields, mut is_whole) = (self.kind == kind::ARRAY, self.fields(), true);
                write_list(out, if is_array { *b"[]" } else { *b"{}" }, &mut fields, |out, (name, value)| {
                    match text(name) {
                        _ if is_array => {}
                        Some(name) => {
                            write_json_string(out, &name);
                            out.push(b':');
                        }
                        None => is_whole = false,
                    }
                    is_whole &= value.write_json(out, depth + 1, text).is_some();
                });
                return fields.finish().ok().filter(|()| is_whole);
            }
            kind::STRING => quoted(counted(bytes)?)?,
            kind::INT | kind::LONG => self.integer()?.to_string(),
            kind::DOUBLE => match self.double()? {
                finite if finite.is_finite() => format!("{finite:?}"),
                other => format!(r#"{{"$numberDouble":"{}"}}"#, other.to_string().replace("inf", "Infinity")),
            },
            kind::DECIMAL => format!(r#"{{"$numberDecimal":"{}"}}"#, Decimal128::from_bytes(bytes.try_into().ok()?)),
            kind::BOOLEAN => (bytes != [0]).to_string(),
            kind::NULL => "null".to_owned(),
            kind::OBJECT_ID => format!(r#"{{"$oid":"{}"}}"#, hex::encode(bytes)),
            kind::DATE => format!(r#"{{"$date":{}}}"#, self.integer()?),
            kind::BINARY => {
                let (subtype, data) = self.binary()?;
                format!(r#"{{"$binary":{{"base64":"{}","subType":"{subtype:02x}"}}}}"#, BASE64_STANDARD.encode(data))
            }
            kind::TIMESTAMP => {
                let Timestamp { time, increment } = self.timestamp()?;
                format!(r#"{{"$timestamp":{{"t":{time},"i":{increment}}}}}"#)
            }
            kind::REGEX => {
                let mut parts = bytes.split(|&byte| byte == 0);
                let (pattern, options) = (quoted(parts.next()?)?, quoted(parts.next()?)?);
                format!(r#"{{"$regularExpression":{{"pattern":{pattern},"options":{options}}}}}"#)
            }
            kind::CODE => format!(r#"{{"$code":{}}}"#, quoted(counted(bytes)?)?),
            kind::SYMBOL => format!(r#"{{"$symbol":{}}}"#, quoted(counted(bytes)?)?),
            kind::SCOPED_CODE => {
                let mut parts = Fields { rest: &[] };
                let code = parts.value(kind::CODE, bytes.get(4..)?)?;
                out.extend(format!(r#"{{"$code":{},"$scope":"#, quoted(counted(code.bytes)?)?).bytes());
                Value::document(parts.rest).write_json(out, depth + 1, text)?;
                "}".to_owned()
            }
            kind::DB_POINTER => {
                let (name, id) = bytes.split_last_chunk::<12>()?;
                let (name, id) = (quoted(counted(name)?)?, hex::encode(id));
                format!(r#"{{"$dbPointer":{{"$ref":{name},"$id":{{"$oid":"{id}"}}}}}}"#)
            }
            kind::UNDEFINED => r#"{"$undefined":true}"#.to_owned(),
            kind::MIN_KEY => r#"{"$minKey":1}"#.to_owned(),
            kind::MAX_KEY => r#"{"$maxKey":1}"#.to_owned(),
            _ => return None,
        };
        out.extend_from_slice(json.as_bytes());
        Some(())
    }
}
