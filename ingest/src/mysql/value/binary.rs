//! Values as the binary log holds them.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use afterimage_model::time::SECOND;

use super::{Charset, Datum, clock, jsonb};

/// How one column's values are stored. `header` is the size of the length that comes before each.
pub(in crate::mysql) enum Kind {
    Integer {
        bytes: usize,
        unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Year,
    Date,
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    Time {
        digits: u8,
    },
    Bits {
        bytes: usize,
    },
    Text {
        header: usize,
        charset: Arc<Charset>,
    },
    /// The log drops the zeros with which `BINARY(n)` is padded to `least` bytes.
    Bytes {
        header: usize,
        least: usize,
    },
    /// A label is `None` where only the server knows it.
    Enum {
        bytes: usize,
        labels: Vec<Option<String>>,
    },
    Set {
        bytes: usize,
        labels: Vec<Option<String>>,
    },
    Json {
        header: usize,
    },
}

pub(in crate::mysql) enum Unreadable {
    /// It is no value of its type.
    Invalid,
    UnknownLabel,
}

/// What is left to read of an event. Each method gives `None` if that is too little.
#[derive(Clone, Copy)]
pub(in crate::mysql) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// A little-endian number of `length` bytes.
    #[inline]
    pub fn number(&mut self, length: usize) -> Option<usize> {
        self.take(length).map(|bytes| little_endian(bytes) as usize)
    }

    /// A number whose first byte tells its length.
    pub fn packed(&mut self) -> Option<usize> {
        match self.number(1)? {
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            small => Some(small),
        }
    }

    /// Bytes that follow their packed length.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        self.packed().and_then(|length| self.take(length))
    }
}

#[inline]
pub(in crate::mysql) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[inline]
pub(in crate::mysql) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Kind {
    /// Moves past the next value, and gives its bytes.
    #[inline]
    pub fn take<'a>(&self, input: &mut Bytes<'a>) -> Option<&'a [u8]> {
        let fraction = |digits: &u8| usize::from(digits.div_ceil(2));
        let length = match self {
            Kind::Integer { bytes, .. } | Kind::Bits { bytes } | Kind::Enum { bytes, .. } | Kind::Set { bytes, .. } => {
                *bytes
            }
            Kind::Text { header, .. } | Kind::Bytes { header, .. } | Kind::Json { header } => input.number(*header)?,
            Kind::Float => 4,
            Kind::Double => 8,
            Kind::Decimal { precision, scale } => decimal_bytes(precision.checked_sub(*scale)?) + decimal_bytes(*scale),
            Kind::Year => 1,
            Kind::Date => 3,
            Kind::DateTime { digits } => 5 + fraction(digits),
            Kind::Timestamp { digits } => 4 + fraction(digits),
            Kind::Time { digits } => 3 + fraction(digits),
        };
        input.take(length)
    }

    /// `raw` comes from [`Kind::take`].
    #[inline]
    pub fn read<'a>(&'a self, raw: &'a [u8]) -> Result<Datum<'a>, Unreadable> {
        Ok(match self {
            Kind::Integer { unsigned: true, .. } => Datum::Integer(little_endian(raw).into()),
            Kind::Integer { .. } => Datum::Integer(afterimage_model::cell::small_integer(raw).into()),
            Kind::Float => Datum::Float(f32::from_bits(little_endian(raw) as u32)),
            Kind::Double => Datum::Double(f64::from_bits(little_endian(raw))),
            Kind::Decimal { precision, scale } => {
                Datum::Decimal(decimal(raw, *precision, *scale).ok_or(Unreadable::Invalid)?.into())
            }
            Kind::Year => Datum::Integer(if raw[0] == 0 { 0 } else { 1900 + i128::from(raw[0]) }),
            Kind::Date => {
                let date = little_endian(raw) as u32;
                Datum::date(date >> 9, date >> 5 & 15, date & 31)
            }
            Kind::DateTime { digits } => {
                let whole = big_endian(&raw[..5]) & !(1 << 39);
                let (months, day) = ((whole >> 22) as u32, (whole >> 17 & 31) as u32);
                let time = clock(whole >> 12 & 31, whole >> 6 & 63, whole & 63, micros(big_endian(&raw[5..]), *digits));
                Datum::date(months / 13, months % 13, day).at(time, *digits)
            }
            Kind::Timestamp { digits } => match big_endian(&raw[..4]).cast_signed() {
                0 => Datum::Null,
                seconds => {
                    let fraction = micros(big_endian(&raw[4..]), *digits).cast_signed();
                    Datum::Instant { micros: seconds * SECOND + fraction, digits: *digits }
                }
            },
            Kind::Time { digits } => {
                // The sign belongs to the whole value, its fraction included.
                let signed = big_endian(raw).cast_signed() - (1 << (raw.len() * 8 - 1));
                let (size, fraction_bits) = (signed.unsigned_abs(), (raw.len() - 3) * 8);
                let (whole, fraction) = (size >> fraction_bits, size & ((1 << fraction_bits) - 1));
                Datum::Time(
                    signed.signum() * clock(whole >> 12, whole >> 6 & 63, whole & 63, micros(fraction, *digits)),
                )
            }
            Kind::Bits { bytes } => Datum::Bits { value: big_endian(raw), bytes: *bytes },
            Kind::Text { charset, .. } => Datum::Text(charset.decode(raw).ok_or(Unreadable::Invalid)?),
            Kind::Bytes { least, .. } if raw.len() < *least => {
                Datum::Bytes([raw, &vec![0; least - raw.len()]].concat().into())
            }
            Kind::Bytes { .. } => Datum::Bytes(raw.into()),
            Kind::Enum { labels, .. } => Datum::Text(Cow::Borrowed(match little_endian(raw) as usize {
                0 => "",
                ordinal => label(labels, ordinal - 1)?,
            })),
            Kind::Set { labels, .. } => {
                let members = (0..64).filter(|bit| little_endian(raw) >> bit & 1 == 1).map(|bit| label(labels, bit));
                Datum::Text(members.collect::<Result<Vec<_>, _>>()?.join(",").into())
            }
            Kind::Json { .. } => Datum::Json(jsonb::read(raw).ok_or(Unreadable::Invalid)?),
        })
    }
}

fn label(labels: &[Option<String>], index: usize) -> Result<&str, Unreadable> {
    labels.get(index).and_then(Option::as_deref).ok_or(Unreadable::UnknownLabel)
}

/// A fraction is stored with an even number of digits.
fn micros(fraction: u64, digits: u8) -> u64 {
    fraction * 100_u64.pow(3_u32.saturating_sub(digits.div_ceil(2).into()))
}

fn decimal_bytes(digits: usize) -> usize {
    digits / 9 * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][digits % 9]
}

/// Groups of nine digits on both sides of the point. The first bit is set if it is positive; otherwise all are flipped.
pub(super) fn decimal(raw: &[u8], precision: usize, scale: usize) -> Option<String> {
    let is_negative = raw.first()? & 0x80 == 0;
    let mut plain: smallvec::SmallVec<[u8; 32]> =
        raw.iter().map(|&byte| if is_negative { !byte } else { byte }).collect();
    plain[0] &= 0x7f;
    let (whole, mut input, mut text) = (precision.checked_sub(scale)?, Bytes(&plain), String::with_capacity(24));
    if is_negative && plain.iter().any(|&byte| byte != 0) {
        text.push('-');
    }
    let start = text.len();
    for digits in std::iter::once(whole % 9).chain(std::iter::repeat_n(9, whole / 9)) {
        match big_endian(input.take(decimal_bytes(digits))?) {
            0 if text.len() == start => {}
            group if text.len() == start => text.push_str(itoa::Buffer::new().format(group)),
            group => write!(text, "{group:09}").ok()?,
        }
    }
    text.extend((text.len() == start).then_some('0'));
    text.extend((scale > 0).then_some('.'));
    for digits in std::iter::repeat_n(9, scale / 9).chain([scale % 9]).filter(|&digits| digits > 0) {
        write!(text, "{:0digits$}", big_endian(input.take(decimal_bytes(digits))?)).ok()?;
    }
    Some(text)
}
