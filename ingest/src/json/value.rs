//! A raw JSON value as a cell of a declared type.

use afterimage_model::{Column, RowBuilder, Type};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::extended::Extended;
use super::{Hint, Json, Malformed, integer, items, members, text, unquoted};
use crate::number::Number;
use crate::scalar::{self, Misfit};

/// Whose JSON it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Plain,
    /// A `JSON` column comes inside a string, and a large unsigned integer as a negative one.
    MySql,
    Mongo,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Style {
    pub dialect: Dialect,
    /// With no schema, a decimal in a string is base64.
    pub base64_decimals: bool,
}

pub(crate) const PLAIN: Style = Style { dialect: Dialect::Plain, base64_decimals: false };
pub(crate) const MONGO: Style = Style { dialect: Dialect::Mongo, base64_decimals: false };

enum Problem {
    Misfit,
    /// The reason, from further in.
    Told(String),
}

/// Appends the cell, or says why the value does not fit.
#[inline(always)]
pub(crate) fn read_value(raw: &[u8], ty: &Type, hint: &Hint, style: Style, out: &mut RowBuilder) -> Result<(), String> {
    if matches!(hint, Hint::None | Hint::Plain) && fit_usual(raw, ty, style, out).is_some() {
        return Ok(());
    }
    fit(raw, ty, hint, style, out).map_err(|problem| explain(problem, raw, ty, hint, style))
}

/// The commonest spellings, inlined into the loop over a row's columns. [`fit`] gives the same cells.
#[inline(always)]
fn fit_usual(raw: &[u8], ty: &Type, style: Style, out: &mut RowBuilder) -> Option<()> {
    match (ty, raw[0]) {
        (_, b'n') => out.null(),
        (Type::String, b'"') => out.bytes(unquoted(raw).filter(|text| is_plain_ascii(text))?),
        (Type::Boolean, b't' | b'f') => out.integer((raw[0] == b't').into()),
        (Type::SmallInt | Type::Int | Type::BigInt | Type::Timestamp { .. }, b'0'..=b'9') => {
            scalar::number(Number::parse(raw)?, ty, out).ok()?;
        }
        (Type::Decimal { .. }, b'"') if !style.base64_decimals => {
            scalar::number(Number::parse(unquoted(raw)?)?, ty, out).ok()?;
        }
        _ => return None,
    }
    Some(())
}

#[inline(always)]
fn is_plain_ascii(text: &[u8]) -> bool {
    !text.iter().fold(false, |special, &byte| special | (byte == b'\\') | !byte.is_ascii())
}

/// As [`read_value`], for what a string says.
#[inline]
pub(crate) fn read_string(
    text: &str,
    ty: &Type,
    hint: &Hint,
    style: Style,
    out: &mut RowBuilder,
) -> Result<(), String> {
    fit_string(text, ty, hint, style, out)
        .map_err(|problem| explain(problem, format!("{text:?}").as_bytes(), ty, hint, style))
}

#[cold]
fn explain(problem: Problem, raw: &[u8], ty: &Type, hint: &Hint, style: Style) -> String {
    if let Problem::Told(reason) = problem {
        return reason;
    }
    let shown = String::from_utf8_lossy(&raw[..raw.len().min(80)]);
    let remedy = match (ty, hint, raw[0], style.base64_decimals) {
        (Type::Decimal { .. }, Hint::None, b'"', true) => " as base64; if it is not, set DECIMAL_HANDLING = 'string'",
        _ => "",
    };
    format!("{shown}{} does not fit {ty}{remedy}", if raw.len() > 80 { "..." } else { "" })
}

#[inline]
fn fit(raw: &[u8], ty: &Type, hint: &Hint, style: Style, out: &mut RowBuilder) -> Result<(), Problem> {
    match raw[0] {
        b'n' => out.null(),
        b'"' => fit_string(&text(&raw[1..raw.len() - 1])?, ty, hint, style, out)?,
        _ if matches!(ty, Type::Json) => out.bytes(&Json::parse(raw, style.dialect == Dialect::Mongo)?.to_text()),
        b't' | b'f' => scalar::boolean(raw[0] == b't', ty, out)?,
        b'{' | b'[' => fit_container(raw, ty, hint, style, out)?,
        _ => fit_number(raw, ty, hint, style, out)?,
    }
    Ok(())
}

#[inline]
fn fit_number(raw: &[u8], ty: &Type, hint: &Hint, style: Style, out: &mut RowBuilder) -> Result<(), Misfit> {
    let scaled = |digits: i32| Number { digits: integer(raw)?, exponent: -digits }.scaled(6);
    match (hint, ty) {
        (_, Type::BigIntUnsigned) if raw[0] == b'-' && style.dialect == Dialect::MySql => {
            out.integer(integer::<i64>(raw).ok_or(Misfit)?.cast_unsigned().into());
            Ok(())
        }
        // An integer column takes a time as it is sent.
        (Hint::Date, _) if !ty.is_integer() => scalar::date(integer(raw).ok_or(Misfit)?, ty, out),
        (Hint::Instant { digits }, _) if !ty.is_integer() => scalar::instant(scaled(*digits).ok_or(Misfit)?, ty, out),
        (Hint::Time { digits }, _) if !ty.is_integer() => scalar::time_of_day(scaled(*digits).ok_or(Misfit)?, ty, out),
        _ => scalar::numeral(raw, ty, out),
    }
}

#[inline]
fn fit_string(text: &str, ty: &Type, hint: &Hint, style: Style, out: &mut RowBuilder) -> Result<(), Problem> {
    let holds_json = || style.dialect == Dialect::MySql || matches!(hint, Hint::Json);
    match (hint, ty) {
        (Hint::None | Hint::Plain, Type::String) => out.bytes(text.as_bytes()),
        (Hint::Decimal { scale }, _) if *ty != Type::Bytes => scalar::number(base64_decimal(text, *scale)?, ty, out)?,
        (Hint::None, Type::Decimal { scale, .. }) if style.base64_decimals => {
            scalar::number(base64_decimal(text, (*scale).into())?, ty, out)?;
        }
        (Hint::Bits, _) if *ty != Type::Bytes => {
            scalar::bits(&BASE64_STANDARD.decode(text).map_err(|_| Misfit)?, ty, out)?;
        }
        (Hint::Pattern(pattern), Type::Timestamp { .. } | Type::Date) => {
            scalar::instant(pattern.parse(text).ok_or(Misfit)?.into(), ty, out)?;
        }
        (Hint::Json, Type::String) | (_, Type::Json) if holds_json() => {
            out.bytes(&Json::parse(text.as_bytes(), false).map_err(|_| Misfit)?.to_text());
        }
        (_, Type::Json) => out.bytes(&Json::String(text.to_owned()).to_text()),
        (_, Type::Array(_) | Type::Struct(_) | Type::Map(_)) if holds_json() => {
            let inner = Json::parse(text.as_bytes(), false).map_err(|_| Misfit)?.to_text();
            fit(&inner, ty, &Hint::None, PLAIN, out)?;
        }
        _ => scalar::string(text, ty, out)?,
    }
    Ok(())
}

fn base64_decimal(text: &str, scale: i32) -> Result<Number, Misfit> {
    let mut bytes = [0; 48];
    let length = BASE64_STANDARD.decode_slice(text, &mut bytes).map_err(|_| Misfit)?;
    Number::from_unscaled_bytes(&bytes[..length], scale).ok_or(Misfit)
}

fn fit_container(raw: &[u8], ty: &Type, hint: &Hint, style: Style, out: &mut RowBuilder) -> Result<(), Problem> {
    if let Some(value) = (style.dialect != Dialect::MySql).then(|| Extended::parse(raw)).flatten() {
        return Ok(value.fit(ty, out)?);
    }
    match (raw[0], ty) {
        (b'[', Type::Array(item)) => {
            out.nested(|out| items(raw, |raw| read_value(raw, item, hint.inner(), style, out)))?
        }
        (b'{', Type::Map(value)) => out.map(|out| {
            members(raw, |name, raw| {
                out.bytes(text(name)?.as_bytes());
                read_value(raw, value, hint.inner(), style, out)
            })
        })?,
        (b'{', Type::Struct(fields)) => fit_struct(raw, fields, hint, style, out)?,
        (b'{', _) if matches!(hint, Hint::VariableDecimal) => {
            let (mut scale, mut digits) = (None, None);
            members(raw, |name, value| -> Result<(), Malformed> {
                if name == b"scale" {
                    scale = integer(value)
                } else {
                    digits = unquoted(value)
                }
                Ok(())
            })?;
            let (scale, digits) = scale.zip(digits).ok_or(Misfit)?;
            scalar::number(base64_decimal(&text(digits)?, scale)?, ty, out)?;
        }
        (_, Type::String) => out.bytes(&Json::parse(raw, style.dialect == Dialect::Mongo)?.to_text()),
        _ => return Err(Problem::Misfit),
    }
    Ok(())
}

fn fit_struct(raw: &[u8], fields: &[Column], hint: &Hint, style: Style, out: &mut RowBuilder) -> Result<(), String> {
    let mut values = smallvec::SmallVec::<[Option<&[u8]>; 8]>::from_elem(None, fields.len());
    members(raw, |name, value| -> Result<(), String> {
        if let Some(exact) = fields.iter().position(|field| field.name.as_bytes() == name) {
            values[exact] = Some(value);
        } else if let Some(at) = Column::find(fields, &text(name)?) {
            values[at].get_or_insert(value);
        }
        Ok(())
    })?;
    out.nested(|out| {
        fields.iter().zip(values).enumerate().try_for_each(|(at, (field, value))| {
            read_value(value.unwrap_or(b"null"), &field.ty, hint.field(at), style, out)
                .map_err(|reason| format!("{}: {reason}", field.name))
        })
    })
}

impl From<Misfit> for Problem {
    fn from(_: Misfit) -> Self {
        Problem::Misfit
    }
}

impl From<String> for Problem {
    fn from(reason: String) -> Self {
        Problem::Told(reason)
    }
}

impl From<Malformed> for Problem {
    fn from(malformed: Malformed) -> Self {
        Problem::Told(malformed.into())
    }
}
