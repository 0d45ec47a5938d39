//! A table as the server has it now.

use std::sync::Arc;

use afterimage_model::{Column, Schema, Type, find_name};
use afterimage_sql::TableName;
use itertools::Itertools;
use mysql_async::Value;
use mysql_async::prelude::Queryable;

use super::log::{Tokens, labels, tokenize};
use super::server::{Fault, Result, Server, qualified};
use super::value::{Charset, Datum, big_endian, clock};
use crate::json::Json;

pub(super) struct Description {
    pub columns: Vec<Described>,
    /// The unique indexes that hold no NULL, the primary key first.
    pub keys: Vec<Index>,
}

pub(super) struct Described {
    pub name: String,
    /// Such as `int`.
    pub data_type: String,
    /// Such as `int unsigned`.
    pub column_type: String,
    pub collation: Option<String>,
    pub charset: Option<(String, Arc<Charset>)>,
    pub default: DefaultValue,
    family: Family,
    precision: u64,
    /// Of a decimal, or the digits of a time's fraction.
    scale: u8,
}

#[derive(PartialEq, Eq)]
pub(super) enum DefaultValue {
    Null,
    Constant,
    Other,
}

/// What the bytes are that a query gives for a column.
enum Family {
    Decimal,
    Bits,
    Json,
    Date,
    Other,
}

pub(super) struct Index {
    pub name: String,
    /// Each column, and whether it descends.
    pub parts: Vec<(usize, bool)>,
}

const COLUMNS: &str = "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME,
        COALESCE(NUMERIC_PRECISION, 0), COALESCE(NUMERIC_SCALE, DATETIME_PRECISION, 0),
        EXTRA LIKE '%GENERATED%' OR EXTRA LIKE '%auto_increment%', COLUMN_DEFAULT IS NOT NULL, IS_NULLABLE = 'YES'
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION";

const INDEXES: &str = "SELECT INDEX_NAME, IF(NULLABLE = 'YES', NULL, COLUMN_NAME), COLLATION <=> 'D'
    FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND NON_UNIQUE = 0
        AND IS_VISIBLE = 'YES'
    ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX";

/// The character sets with characters that the server's own catalog shows as question marks.
const BEYOND_THE_CATALOG: [&str; 6] = ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary"];

type ColumnRow = (String, String, Vec<u8>, Option<String>, Option<String>, u64, u8, bool, bool, bool);

impl Description {
    /// Inside a transaction, the table then cannot be altered until that ends.
    pub async fn read(server: &mut Server, table: &TableName) -> Result<Self> {
        server.conn.query_drop(format!("SELECT * FROM {} LIMIT 0", qualified(table))).await?;
        let names = (&table.database, &table.name);
        let mut columns = Vec::new();
        for row in server.conn.exec::<ColumnRow, _, _>(COLUMNS, names).await? {
            let (name, data_type, column_type, charset, collation, precision, scale, computed, constant, nullable) =
                row;
            let charset = match charset {
                Some(name) => Some((name.clone(), server.charset(&name).await?)),
                None => None,
            };
            let default = match (computed, constant, nullable) {
                (false, true, _) => DefaultValue::Constant,
                (false, false, true) => DefaultValue::Null,
                _ => DefaultValue::Other,
            };
            let family = match data_type.as_str() {
                "decimal" => Family::Decimal,
                "bit" => Family::Bits,
                "json" => Family::Json,
                "date" => Family::Date,
                _ => Family::Other,
            };
            let column_type = String::from_utf8_lossy(&column_type).into_owned();
            columns.push(Described {
                name,
                data_type,
                column_type,
                collation,
                charset,
                default,
                family,
                precision,
                scale,
            });
        }
        let parts = server.conn.exec::<(String, Option<String>, bool), _, _>(INDEXES, names).await?;
        let keys = parts.chunk_by(|a, b| a.0 == b.0).filter_map(|parts| {
            let at = |name: &String| columns.iter().position(|column| column.name == *name);
            let found = parts.iter().map(|(_, column, descends)| Some((at(column.as_ref()?)?, *descends)));
            Some(Index { name: parts[0].0.clone(), parts: found.collect::<Option<_>>()? })
        });
        Ok(Self { keys: keys.collect(), columns })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        find_name(self.columns.iter().map(|column| column.name.as_str()), name)
    }

    /// The index which proves that the declared key is one.
    pub fn key_for(&self, table: &TableName, schema: &Schema) -> Result<&Index> {
        let missing = |column: &Column| Fault::Lasting(format!("{table} has no column {}", column.name));
        let declared = schema.key_columns().map(|column| self.find(&column.name).ok_or_else(|| missing(column)));
        let declared: Vec<_> = declared.try_collect()?;
        let first = self.first_key(table)?.parts.iter().map(|&(at, _)| &self.columns[at].name).join(", ");
        let proof = self.keys.iter().find(|index| index.parts.iter().all(|(at, _)| declared.contains(at)));
        proof
            .ok_or_else(|| Fault::Lasting(format!("the declared key is not unique in {table}, whose key is ({first})")))
    }

    fn first_key(&self, table: &TableName) -> Result<&Index> {
        self.keys.first().ok_or_else(|| Fault::Lasting(format!("{table} has no primary key; add one in MySQL")))
    }

    pub fn to_schema(&self, table: &TableName) -> Result<Schema> {
        let columns = self.columns.iter().map(|column| Column::new(&column.name, column.to_type())).collect();
        Ok(Schema { columns, key: self.first_key(table)?.parts.iter().map(|&(at, _)| at).collect() })
    }
}

impl Described {
    /// A type that holds every value of the column.
    fn to_type(&self) -> Type {
        match (self.data_type.as_str(), self.column_type.contains("unsigned")) {
            ("tinyint" | "year", _) | ("smallint", false) => Type::SmallInt,
            ("smallint" | "mediumint", _) | ("int", false) => Type::Int,
            ("int", _) | ("bigint", false) => Type::BigInt,
            ("bit", _) if self.precision == 1 => Type::Boolean,
            ("bigint" | "bit", _) => Type::BigIntUnsigned,
            ("float", _) => Type::Float,
            ("double", _) => Type::Double,
            ("decimal", _) if self.precision <= 38 => {
                Type::Decimal { precision: self.precision as u8, scale: self.scale }
            }
            ("date", _) => Type::Date,
            ("datetime" | "timestamp", _) => Type::TIMESTAMP,
            ("json", _) => Type::Json,
            ("decimal" | "time", _) => Type::String,
            _ if self.charset.is_some() => Type::String,
            _ => Type::Bytes,
        }
    }

    pub fn labels(&self) -> Vec<Option<String>> {
        let may_be_bent = self.charset.as_ref().is_some_and(|(name, _)| BEYOND_THE_CATALOG.contains(&name.as_str()));
        let shown = labels(Tokens(&tokenize(&self.column_type, true)));
        shown.into_iter().map(|label| label.filter(|label| !(may_be_bent && label.contains('?')))).collect()
    }

    /// `value` is what a prepared query gives for the column.
    #[inline]
    pub fn read<'a>(&self, value: &'a Value) -> Option<Datum<'a>> {
        Some(match (value, &self.family) {
            (Value::NULL, _) => Datum::Null,
            (Value::Int(value), _) => Datum::Integer((*value).into()),
            (Value::UInt(value), _) => Datum::Integer((*value).into()),
            (Value::Float(value), _) => Datum::Float(*value),
            (Value::Double(value), _) => Datum::Double(*value),
            (&Value::Date(year, month, day, hours, minutes, seconds, micros), family) => {
                let date = Datum::date(year.into(), month.into(), day.into());
                let time = clock(hours.into(), minutes.into(), seconds.into(), micros.into());
                if matches!(family, Family::Date) { date } else { date.at(time, self.scale) }
            }
            (&Value::Time(is_negative, days, hours, minutes, seconds, micros), _) => {
                let time =
                    clock(u64::from(days) * 24 + u64::from(hours), minutes.into(), seconds.into(), micros.into());
                Datum::Time(if is_negative { -time } else { time })
            }
            (Value::Bytes(digits), Family::Decimal) => {
                let filled = digits.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
                Datum::Decimal(Charset::Utf8.decode(&digits[filled..])?)
            }
            (Value::Bytes(bits), Family::Bits) => Datum::Bits { value: big_endian(bits), bytes: bits.len().min(8) },
            (Value::Bytes(text), Family::Json) => Datum::Json(Json::parse(text, false).ok()?),
            (Value::Bytes(bytes), _) => match &self.charset {
                Some((_, charset)) => Datum::Text(charset.decode(bytes)?),
                None => Datum::Bytes(bytes.into()),
            },
        })
    }
}
