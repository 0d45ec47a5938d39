//! The one spelling of a `JSON` value: no white space, members in order of name, numbers by their value.

use std::collections::BTreeMap;

use afterimage_model::text::{write_json_string, write_list};

use super::extended::Extended;
use super::{Cursor, Malformed, items, members, text, unquoted};
use crate::number::significant_digits;

/// MySQL's and MongoDB's own limit is 100.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Json {
    /// `null`, a boolean or a number, as its canonical text.
    Literal(String),
    String(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub fn null() -> Json {
        Json::Literal("null".into())
    }

    /// With `extended`, both dialects of MongoDB's extended JSON come out alike.
    pub fn parse(raw: &[u8], extended: bool) -> Result<Json, String> {
        let mut cursor = Cursor::new(raw);
        let value = cursor.value()?;
        cursor.expect_end()?;
        Self::parse_at(value, extended, 0)
    }

    fn parse_at(raw: &[u8], extended: bool, depth: usize) -> Result<Json, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested over {MAX_DEPTH} levels deep"));
        }
        if let Some(escaped) = unquoted(raw) {
            return Ok(Json::String(text(escaped)?.into_owned()));
        }
        if let Some(value) = extended.then(|| Extended::parse(raw)).flatten() {
            return Ok(value.to_json());
        }
        match raw {
            [b'[', ..] => {
                let mut array = Vec::new();
                items(raw, |item| Self::parse_at(item, extended, depth + 1).map(|item| array.push(item)))?;
                Ok(Json::Array(array))
            }
            [b'{', ..] => {
                let mut object = BTreeMap::new();
                members(raw, |name, value| -> Result<(), String> {
                    object.insert(text(name)?.into_owned(), Self::parse_at(value, extended, depth + 1)?);
                    Ok(())
                })?;
                Ok(Json::Object(object))
            }
            b"null" | b"true" | b"false" => Ok(Json::Literal(text(raw)?.into_owned())),
            b"NaN" | b"Infinity" | b"-Infinity" if extended => Ok(Extended::Number(raw).to_json()),
            _ => Ok(Self::number(raw)?),
        }
    }

    /// Every digit is kept. Only a number that would need over 40 zeros has an exponent.
    pub fn number(raw: &[u8]) -> Result<Json, Malformed> {
        let written = std::str::from_utf8(raw).map_err(|_| Malformed)?;
        let (sign, unsigned) = written.strip_prefix('-').map_or(("", written), |unsigned| ("-", unsigned));
        let (digits, exponent) = significant_digits(unsigned).ok_or(Malformed)?;
        let whole_digits = digits.len() as i64 + i64::from(exponent);
        Ok(Json::Literal(match (exponent, whole_digits) {
            _ if digits.is_empty() => "0".to_owned(),
            (0..=40, _) => format!("{sign}{digits}{}", "0".repeat(exponent as usize)),
            (..0, 1..) => format!("{sign}{}.{}", &digits[..whole_digits as usize], &digits[whole_digits as usize..]),
            (..0, -40..=0) => format!("{sign}0.{}{digits}", "0".repeat(-whole_digits as usize)),
            _ => format!("{sign}{digits}e{exponent}"),
        }))
    }

    pub fn to_text(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Json::Literal(text) => out.extend_from_slice(text.as_bytes()),
            Json::String(text) => write_json_string(out, text),
            Json::Array(items) => write_list(out, *b"[]", items, |out, item| item.write(out)),
            Json::Object(members) => write_list(out, *b"{}", members, |out, (name, value)| {
                write_json_string(out, name);
                out.push(b':');
                value.write(out);
            }),
        }
    }
}
