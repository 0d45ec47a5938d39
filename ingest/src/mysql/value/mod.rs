//! MySQL's values. The log and a query spell them differently; both become a [`Datum`], which becomes the cell.

mod binary;
mod charset;
mod json_diff;
mod jsonb;

use std::borrow::Cow;

use afterimage_model::time::{DAY, SECOND};
use afterimage_model::{Micros, RowBuilder, Type, cell};
use chrono::{DateTime, NaiveDate};

pub(super) use self::binary::{Bytes, Kind, Unreadable, big_endian, little_endian};
pub(super) use self::charset::Charset;
pub(super) use self::json_diff::apply_diffs;
use crate::json::{Hint, Json, PLAIN, read_value};
use crate::number::Number;
use crate::scalar::{self, Misfit};

pub(super) enum Datum<'a> {
    Null,
    Integer(i128),
    Float(f32),
    Double(f64),
    /// With all the digits of its scale.
    Decimal(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Bits {
        value: u64,
        bytes: usize,
    },
    Date {
        days: i64,
    },
    /// Over 3 `digits`, an integer column takes it as microseconds, which is how Debezium sends it.
    Instant {
        micros: Micros,
        digits: u8,
    },
    Time(Micros),
    Json(Json),
}

impl Datum<'_> {
    /// A date that is on no calendar, as when a part of it is zero, is NULL.
    pub fn date(year: u32, month: u32, day: u32) -> Self {
        let date = NaiveDate::from_ymd_opt(year.cast_signed(), month, day);
        date.map_or(Datum::Null, |date| Datum::Date { days: date.to_epoch_days().into() })
    }

    /// That time of this date.
    pub fn at(self, time: Micros, digits: u8) -> Self {
        match self {
            Datum::Date { days } => Datum::Instant { micros: days * DAY + time, digits },
            other => other,
        }
    }

    /// Appends the cell that the same value gives when it comes through Debezium.
    #[inline]
    pub fn fit(&self, ty: &Type, out: &mut RowBuilder) -> Result<(), Misfit> {
        match (self, ty) {
            (Datum::Null, _) => out.null(),
            (Datum::Text(text) | Datum::Decimal(text), Type::String) => out.bytes(text.as_bytes()),
            (Datum::Text(text), Type::Json | Type::Array(_) | Type::Struct(_) | Type::Map(_)) => {
                Datum::Json(Json::parse(text.as_bytes(), false).map_err(|_| Misfit)?).fit(ty, out)?;
            }
            (Datum::Text(text), _) => scalar::string(text, ty, out)?,
            (Datum::Json(json), Type::Json | Type::String) => out.bytes(&json.to_text()),
            (Datum::Json(json), _) => {
                read_value(&json.to_text(), ty, &Hint::None, PLAIN, out).map_err(|_| Misfit)?;
            }
            (Datum::Integer(digits), _) => scalar::number(Number { digits: *digits, exponent: 0 }, ty, out)?,
            (Datum::Decimal(text), _) => scalar::numeral(text.as_bytes(), ty, out)?,
            (Datum::Float(value), Type::Float) => out.float((*value).into()),
            (Datum::Float(value), _) => scalar::numeral(format!("{value:e}").as_bytes(), ty, out)?,
            (Datum::Double(value), _) => scalar::float(*value, ty, out)?,
            (Datum::Bytes(bytes), _) => scalar::bytes(bytes, ty, out)?,
            (Datum::Bits { value, bytes }, Type::Bytes) => out.bytes(&value.to_le_bytes()[..*bytes]),
            (Datum::Bits { value, .. }, _) => Datum::Integer((*value).into()).fit(ty, out)?,
            (Datum::Date { days }, _) => scalar::date((*days).into(), ty, out)?,
            (Datum::Instant { micros, digits: 4.. }, Type::BigInt) => out.integer((*micros).into()),
            (Datum::Instant { micros, .. }, _) => scalar::instant((*micros).into(), ty, out)?,
            (Datum::Time(micros), _) => scalar::time_of_day((*micros).into(), ty, out)?,
        }
        Ok(())
    }

    /// As a plain JSON feed would spell it.
    pub fn to_json(&self) -> Json {
        let mut text = RowBuilder::default();
        let text = self.fit(&Type::String, &mut text).ok().and_then(|()| cell::sequence(text.as_bytes()).next()?);
        match (self, text.map(|text| cell::string(text).to_owned())) {
            (Datum::Json(json), _) => json.clone(),
            (_, None) => Json::null(),
            (
                Datum::Integer(_) | Datum::Float(_) | Datum::Double(_) | Datum::Decimal(_) | Datum::Bits { .. },
                Some(text),
            ) => Json::Literal(text),
            (_, Some(text)) => Json::String(text),
        }
    }

    /// SQL that equals it. Text is written in hex, so it stays text.
    pub fn to_sql(&self) -> String {
        match self {
            Datum::Float(value) => format!("{:e}", f64::from(*value)),
            Datum::Double(value) => format!("{value:e}"),
            Datum::Text(text) => format!("_utf8mb4 X'{}'", hex::encode(text.as_bytes())),
            Datum::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
            Datum::Instant { micros, .. } => DateTime::from_timestamp_micros(*micros)
                .map_or_else(|| "NULL".to_owned(), |time| time.format("'%F %T%.6f'").to_string()),
            other => match other.to_json() {
                Json::String(date_or_time) => format!("'{date_or_time}'"),
                Json::Literal(number) => number,
                _ => "NULL".to_owned(),
            },
        }
    }
}

pub(super) fn clock(hours: u64, minutes: u64, seconds: u64, micros: u64) -> Micros {
    (hours * 3600 + minutes * 60 + seconds).cast_signed() * SECOND + micros.cast_signed()
}
