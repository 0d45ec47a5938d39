//! MongoDB's extended JSON: BSON values wrapped in objects such as `{"$oid": ...}`, in both dialects.

use afterimage_model::{Micros, RowBuilder, Type, time};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Cursor, Json, Malformed, integer, members, text, unquoted};
use crate::scalar::{self, Misfit};

const UUID_SUBTYPE: u8 = 4;

pub(super) enum Extended<'a> {
    /// The digits, or `NaN` or `Infinity`.
    Number(&'a [u8]),
    ObjectId(&'a str),
    Date(Micros),
    Binary {
        bytes: Vec<u8>,
        subtype: u8,
    },
    Undefined,
}

impl<'a> Extended<'a> {
    /// `None` for a plain value, and for the rarer wrappers, which both dialects spell alike.
    #[inline]
    pub fn parse(raw: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor::new(raw);
        if !cursor.take(b'{') || cursor.peek().is_none() || !cursor.rest().starts_with(b"\"$") {
            return None;
        }
        let (name, value) = (cursor.name().ok()?, cursor.value().ok()?);
        match name {
            b"$binary" | b"$type" => Self::binary(raw),
            _ if !cursor.take(b'}') => None,
            b"$numberLong" | b"$numberInt" | b"$numberDouble" | b"$numberDecimal" => {
                Some(Self::Number(unquoted(value).unwrap_or(value)))
            }
            b"$oid" => Some(Self::ObjectId(std::str::from_utf8(unquoted(value)?).ok()?)),
            b"$date" => Some(Self::Date(match (unquoted(value), Self::parse_millis(value)) {
                (Some(instant), _) => time::parse(&text(instant).ok()?)?,
                (None, millis) => millis?.checked_mul(1_000)?,
            })),
            b"$uuid" => {
                let digits: Vec<_> = unquoted(value)?.iter().copied().filter(|&byte| byte != b'-').collect();
                Some(Self::Binary { bytes: hex::decode(digits).ok()?, subtype: UUID_SUBTYPE })
            }
            b"$undefined" => Some(Self::Undefined),
            _ => None,
        }
    }

    fn parse_millis(value: &[u8]) -> Option<i64> {
        let mut cursor = Cursor::new(value);
        if !cursor.take(b'{') {
            return integer(value);
        }
        cursor.name().ok().filter(|name| name == b"$numberLong")?;
        integer(cursor.value().ok()?)
    }

    /// `{"$binary": data, "$type": kind}` or `{"$binary": {"base64": data, "subType": kind}}`.
    fn binary(raw: &[u8]) -> Option<Self> {
        let (mut data, mut kind) = (None, None);
        let mut note = |name: &[u8], value| {
            match name {
                b"$binary" | b"base64" => data = unquoted(value),
                b"$type" | b"subType" => kind = unquoted(value),
                _ => return Err(Malformed),
            }
            Ok(())
        };
        members(raw, |name, value| if value.starts_with(b"{") { members(value, &mut note) } else { note(name, value) })
            .ok()?;
        let bytes = BASE64_STANDARD.decode(text(data?).ok()?.as_bytes()).ok()?;
        Some(Self::Binary { bytes, subtype: u8::from_str_radix(std::str::from_utf8(kind?).ok()?, 16).ok()? })
    }

    #[inline]
    pub fn fit(&self, ty: &Type, out: &mut RowBuilder) -> Result<(), Misfit> {
        match self {
            Self::Number(digits) => scalar::numeral(digits, ty, out),
            Self::ObjectId(digits) if *ty == Type::String => scalar::string(digits, ty, out),
            Self::ObjectId(digits) => scalar::bytes(&hex::decode(digits).map_err(|_| Misfit)?, ty, out),
            Self::Date(micros) => scalar::instant((*micros).into(), ty, out),
            Self::Binary { bytes, subtype: UUID_SUBTYPE } if *ty == Type::String && bytes.len() == 16 => {
                scalar::string(&scalar::uuid_text(bytes), ty, out)
            }
            Self::Binary { bytes, .. } => scalar::bytes(bytes, ty, out),
            Self::Undefined => {
                out.null();
                Ok(())
            }
        }
    }

    /// As the relaxed dialect has it, but with every finite number bare.
    pub fn to_json(&self) -> Json {
        let object = |members: &[(&str, Json)]| {
            Json::Object(members.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect())
        };
        match self {
            Self::Number(digits) => Json::number(digits)
                .unwrap_or_else(|_| object(&[("$numberDouble", Json::String(String::from_utf8_lossy(digits).into()))])),
            Self::ObjectId(digits) => object(&[("$oid", Json::String((*digits).to_owned()))]),
            Self::Date(micros) => object(&[("$date", Json::String(time::format(*micros)))]),
            Self::Binary { bytes, subtype } => {
                let (data, kind) = (BASE64_STANDARD.encode(bytes), format!("{subtype:02x}"));
                object(&[("$binary", object(&[("base64", Json::String(data)), ("subType", Json::String(kind))]))])
            }
            Self::Undefined => Json::null(),
        }
    }
}
