//! The binary encoding's primitives, and Confluent's framing.

use crate::{Kind, NodeId, Schema};

const MAX_DEPTH: usize = 128;
/// Nulls and empty records take no bytes, so a few bytes could claim any number of them.
const FREE_VALUES: usize = 1 << 16;
const VALUES_A_BYTE: usize = 16;

/// The bytes do not follow their schema.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<Malformed> for String {
    fn from(_: Malformed) -> String {
        "it does not follow its Avro schema, or is cut short".to_owned()
    }
}

/// The id of a message's schema, and its value.
#[inline]
pub fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let (&[0, ref id @ ..], value) = message.split_first_chunk::<5>()? else { return None };
    Some((u32::from_be_bytes(*id), value))
}

/// The start of a message whose value follows the schema with this id.
pub fn frame(id: u32) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes()].concat()
}

#[derive(Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    values_left: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, values_left: FREE_VALUES + bytes.len().saturating_mul(VALUES_A_BYTE) }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn expect_end(&self) -> Result<(), Malformed> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed) }
    }

    /// Or an `int`.
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Malformed> {
        let zigzag = match *self.rest {
            [first @ ..0x80, ref rest @ ..] => {
                self.rest = rest;
                first.into()
            }
            _ => self.long_varint()?,
        };
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    #[inline]
    fn long_varint(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for (at, &byte) in self.rest.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * at);
            if byte < 0x80 && (at < 9 || byte <= 1) {
                self.rest = &self.rest[at + 1..];
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    #[inline(always)]
    pub fn skip_long(&mut self) -> Result<(), Malformed> {
        let ends = self.rest.first_chunk().map_or(0, |eight| !u64::from_le_bytes(*eight) & 0x8080_8080_8080_8080);
        if ends == 0 { self.long().map(drop) } else { self.fixed(ends.trailing_zeros() as usize / 8 + 1).map(drop) }
    }

    #[inline(always)]
    pub fn fixed(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..length).ok_or(Malformed)
    }

    /// Or a `string`.
    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.long()?.try_into().map_err(|_| Malformed)?;
        self.fixed(length)
    }

    #[inline]
    pub fn boolean(&mut self) -> Result<bool, Malformed> {
        match self.fixed(1)? {
            [byte @ (0 | 1)] => Ok(*byte == 1),
            _ => Err(Malformed),
        }
    }

    #[inline]
    pub fn float(&mut self) -> Result<f32, Malformed> {
        self.fixed(4)?.try_into().map(f32::from_le_bytes).map_err(|_| Malformed)
    }

    #[inline]
    pub fn double(&mut self) -> Result<f64, Malformed> {
        self.fixed(8)?.try_into().map(f64::from_le_bytes).map_err(|_| Malformed)
    }

    /// The branch of a union, or the symbol of an enum.
    #[inline]
    pub fn choice<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T, Malformed> {
        usize::try_from(self.long()?).ok().and_then(|at| choices.get(at)).ok_or(Malformed)
    }

    /// Calls `each` at every item of an array or entry of a map. `each` moves past it.
    #[inline]
    pub fn each<E: From<Malformed>>(&mut self, mut each: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // The block's size in bytes follows.
                ..0 => self.skip_long()?,
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                self.enter(0)?;
                each(self)?;
            }
        }
    }

    /// Counts a value that is nested this deep against what the input can plausibly hold.
    #[inline]
    pub fn enter(&mut self, depth: usize) -> Result<(), Malformed> {
        self.values_left = self.values_left.checked_sub(1).filter(|_| depth <= MAX_DEPTH).ok_or(Malformed)?;
        Ok(())
    }

    pub fn skip(&mut self, schema: &Schema, id: NodeId, depth: usize) -> Result<(), Malformed> {
        self.enter(depth)?;
        match &schema[id].kind {
            Kind::Null => Ok(()),
            Kind::Boolean => self.fixed(1).map(drop),
            Kind::Int | Kind::Long | Kind::Enum(_) => self.skip_long(),
            Kind::Float => self.fixed(4).map(drop),
            Kind::Double => self.fixed(8).map(drop),
            Kind::Bytes | Kind::String => self.bytes().map(drop),
            Kind::Fixed(size) => self.fixed(*size).map(drop),
            Kind::Array(item) => self.each(|reader| reader.skip(schema, *item, depth + 1)),
            Kind::Map(value) => self.each(|reader| reader.bytes().and_then(|_| reader.skip(schema, *value, depth + 1))),
            Kind::Record(fields) => fields.iter().try_for_each(|field| self.skip(schema, field.node, depth + 1)),
            Kind::Union(branches) => self.choice(branches).and_then(|&branch| self.skip(schema, branch, depth + 1)),
        }
    }
}

pub(crate) fn write_long(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longs_are_zigzag_varints() {
        let known: [(i64, &[u8]); 4] = [(0, &[0]), (-1, &[1]), (-64, &[0x7f]), (64, &[0x80, 1])];
        for (value, bytes) in known {
            assert_eq!(Reader::new(bytes).long(), Ok(value));
        }
        for value in (0..64).flat_map(|shift| [i64::MAX >> shift, i64::MIN >> shift]) {
            let mut bytes = Vec::new();
            write_long(&mut bytes, value);
            bytes.extend(b"and more");
            let (mut read, mut skipped) = (Reader::new(&bytes), Reader::new(&bytes));
            assert_eq!((read.long(), skipped.skip_long()), (Ok(value), Ok(())));
            assert_eq!([read.rest(), skipped.rest()], [b"and more"; 2]);
        }
        assert_eq!(Reader::new(&[0xff; 11]).long(), Err(Malformed));
    }

    #[test]
    fn a_few_bytes_cannot_claim_endless_work() {
        let mut endless = Vec::new();
        write_long(&mut endless, i64::MAX);
        let schemas = [
            r#"{"type":"array","items":"null"}"#,
            r#"{"type":"record","name":"a","fields":[{"name":"a","type":"a"}]}"#,
        ];
        for text in schemas {
            let schema = Schema::parse(text, &[]).unwrap();
            assert_eq!(Reader::new(&endless).skip(&schema, schema.root, 0), Err(Malformed));
        }
    }
}
