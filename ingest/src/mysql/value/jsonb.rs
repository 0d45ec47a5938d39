//! MySQL's binary JSON, read as the value that a query would print.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;

use super::binary::{Bytes, decimal, little_endian};
use crate::json::Json;

/// MySQL's own limit is 100.
const MAX_DEPTH: usize = 128;

pub(super) fn read(raw: &[u8]) -> Option<Json> {
    raw.split_first().map_or(Some(Json::null()), |(&tag, rest)| value(tag, rest, 0))
}

fn value(tag: u8, raw: &[u8], depth: usize) -> Option<Json> {
    let signed = |bytes| Some(Json::Literal(afterimage_model::cell::small_integer(raw.get(..bytes)?).to_string()));
    let unsigned = |bytes| Some(Json::Literal(little_endian(raw.get(..bytes)?).to_string()));
    match tag {
        0..=3 if depth < MAX_DEPTH => container(tag < 2, if tag & 1 == 0 { 2 } else { 4 }, raw, depth + 1),
        4 => Some(Json::Literal((*["null", "true", "false"].get(usize::from(*raw.first()?))?).to_owned())),
        5 => signed(2),
        6 => unsigned(2),
        7 => signed(4),
        8 => unsigned(4),
        9 => signed(8),
        10 => unsigned(8),
        11 => Json::number(format!("{:e}", f64::from_le_bytes(*raw.first_chunk()?)).as_bytes()).ok(),
        12 => text(counted(raw)?).map(Json::String),
        15 => opaque(*raw.first()?, counted(&raw[1..])?),
        _ => None,
    }
}

/// `width` is that of its counts and offsets.
fn container(is_object: bool, width: usize, raw: &[u8], depth: usize) -> Option<Json> {
    let mut entries = Bytes(raw);
    let (count, _size) = (entries.number(width)?, entries.number(width)?);
    let mut names = Bytes(entries.take(if is_object { count * (width + 2) } else { 0 })?);
    let values = (0..count).map(|_| {
        let (tag, slot) = (entries.take(1)?[0], entries.take(width)?);
        let is_inline = matches!((tag, width), (4..=6, _) | (7 | 8, 4));
        value(tag, if is_inline { slot } else { raw.get(little_endian(slot) as usize..)? }, depth)
    });
    if !is_object {
        return values.collect::<Option<_>>().map(Json::Array);
    }
    let members = values.map(|value| {
        let (offset, length) = (names.number(width)?, names.number(2)?);
        Some((text(raw.get(offset..offset + length)?)?, value?))
    });
    members.collect::<Option<BTreeMap<_, _>>>().map(Json::Object)
}

/// Bytes that follow their length, which has seven bits to a byte.
fn counted(raw: &[u8]) -> Option<&[u8]> {
    let (length, rest) = raw.split_at(raw.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1);
    rest.get(..length.iter().rev().fold(0, |length, &byte| length << 7 | usize::from(byte & 0x7f)))
}

fn text(raw: &[u8]) -> Option<String> {
    simdutf8::basic::from_utf8(raw).ok().map(str::to_owned)
}

/// A value of a column's type.
fn opaque(column_type: u8, raw: &[u8]) -> Option<Json> {
    const TIMESTAMP: u8 = 7;
    const DATE: u8 = 10;
    const TIME: u8 = 11;
    const DATETIME: u8 = 12;
    const DECIMAL: u8 = 246;
    const VAR_STRING: u8 = 253;
    Some(Json::String(match (column_type, raw) {
        (DECIMAL, [precision, scale, digits @ ..]) => {
            return Json::number(decimal(digits, (*precision).into(), (*scale).into())?.as_bytes()).ok();
        }
        (TIMESTAMP | DATE | TIME | DATETIME, _) => {
            let packed = i64::from_le_bytes(*raw.first_chunk()?);
            let (whole, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
            let time = |hours: u64| format!("{hours:02}:{:02}:{:02}.{micros:06}", whole >> 6 & 63, whole & 63);
            let date = format!("{:04}-{:02}-{:02}", (whole >> 22) / 13, (whole >> 22) % 13, whole >> 17 & 31);
            match column_type {
                DATE => date,
                TIME => format!("{}{}", if packed < 0 { "-" } else { "" }, time(whole >> 12 & 1023)),
                _ => format!("{date} {}", time(whole >> 12 & 31)),
            }
        }
        (VAR_STRING, _) => text(raw)?,
        _ => format!("base64:type{column_type}:{}", raw.chunks(57).map(|line| BASE64_STANDARD.encode(line)).join("\n")),
    }))
}
