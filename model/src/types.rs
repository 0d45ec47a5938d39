//! SQL types and table schemas, and the Arrow types that carry them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Boolean,
    SmallInt,
    Int,
    BigInt,
    BigIntUnsigned,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Bytes,
    Date,
    Time,
    /// Always held as microseconds. Over 3 `digits`, a bare integer in the input counts microseconds.
    Timestamp {
        digits: u8,
    },
    Json,
    Array(Box<Type>),
    Struct(Vec<Column>),
    /// Keys are strings.
    Map(Box<Type>),
}

const POWERS_OF_TEN: [i128; 39] = {
    let (mut powers, mut at) = ([1; 39], 1);
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// A column of a table, or a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    /// Unique in the store and never reused; 0 until the catalog assigns one.
    pub id: u32,
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    #[serde(default, skip_serializing_if = "Role::is_plain")]
    pub role: Role,
}

/// What a column is, beside a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Plain,
    /// A stream's `KEY` column: it lies in the key of a message, and names no row.
    MessageKey,
    /// `WINDOWSTART` or `WINDOWEND`.
    Window,
    /// Left out of `SELECT *` and of what sinks send. These follow all other columns.
    Hidden,
}

impl Role {
    fn is_plain(&self) -> bool {
        *self == Role::Plain
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub columns: Vec<Column>,
    /// Indexes into `columns`, in key order.
    pub key: Vec<usize>,
}

/// Finds a name as the dialect does: exactly first, then in any letter case.
pub fn find_name<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.chars().flat_map(char::to_lowercase)
    }
    let is_alike = |name: &str| match name.is_ascii() && wanted.is_ascii() {
        true => name.eq_ignore_ascii_case(wanted),
        false => folded(name).eq(folded(wanted)),
    };
    names.clone().position(|name| name == wanted).or_else(|| names.into_iter().position(is_alike))
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { id: 0, name: name.into(), ty, role: Role::Plain }
    }

    pub fn hidden(name: impl Into<String>, ty: Type) -> Self {
        Self { role: Role::Hidden, ..Self::new(name, ty) }
    }

    pub fn find(columns: &[Column], name: &str) -> Option<usize> {
        find_name(columns.iter().map(|column| column.name.as_str()), name)
    }

    pub fn to_arrow(&self) -> Field {
        Field::new(&self.name, self.ty.to_arrow(), true)
    }
}

impl Schema {
    pub fn find(&self, name: &str) -> Option<usize> {
        Column::find(&self.columns, name)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.key.iter().map(|&index| &self.columns[index])
    }

    /// The columns before the hidden ones.
    pub fn shown(&self) -> &[Column] {
        &self.columns[..self.columns.iter().take_while(|column| column.role != Role::Hidden).count()]
    }

    /// Every field is nullable.
    pub fn to_arrow(&self) -> arrow_types::SchemaRef {
        Arc::new(arrow_types::Schema::new(self.columns.iter().map(Column::to_arrow).collect::<Fields>()))
    }
}

impl Type {
    pub const TIMESTAMP: Type = Type::Timestamp { digits: 6 };

    pub fn is_integer(&self) -> bool {
        matches!(self, Type::SmallInt | Type::Int | Type::BigInt | Type::BigIntUnsigned)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Type::Array(_) | Type::Struct(_) | Type::Map(_))
    }

    /// The least and greatest integer that a cell of this type may hold, if it is held as one.
    #[inline]
    pub fn integer_range(&self) -> Option<(i128, i128)> {
        Some(match self {
            Type::Boolean => (0, 1),
            Type::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            Type::Int => (i32::MIN.into(), i32::MAX.into()),
            Type::BigInt => (i64::MIN.into(), i64::MAX.into()),
            Type::BigIntUnsigned => (0, u64::MAX.into()),
            Type::Decimal { precision, .. } => {
                let greatest = POWERS_OF_TEN[usize::from(*precision)] - 1;
                (-greatest, greatest)
            }
            Type::Date => (crate::time::FIRST_DAY.into(), crate::time::LAST_DAY.into()),
            Type::Time => (0, (crate::time::DAY - 1).into()),
            Type::Timestamp { .. } => (crate::time::EARLIEST.into(), crate::time::LATEST.into()),
            _ => return None,
        })
    }

    pub fn to_arrow(&self) -> DataType {
        match self {
            Type::Boolean => DataType::Boolean,
            Type::SmallInt => DataType::Int16,
            Type::Int => DataType::Int32,
            Type::BigInt => DataType::Int64,
            Type::BigIntUnsigned => DataType::UInt64,
            Type::Float => DataType::Float32,
            Type::Double => DataType::Float64,
            Type::Decimal { precision, scale } => DataType::Decimal128(*precision, scale.cast_signed()),
            Type::String | Type::Json => DataType::Utf8,
            Type::Bytes => DataType::Binary,
            Type::Date => DataType::Date32,
            Type::Time => DataType::Time64(TimeUnit::Microsecond),
            Type::Timestamp { .. } => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Type::Array(item) => DataType::new_list(item.to_arrow(), true),
            Type::Struct(fields) => DataType::Struct(fields.iter().map(Column::to_arrow).collect()),
            Type::Map(value) => {
                let entry = [Field::new("key", DataType::Utf8, false), Field::new("value", value.to_arrow(), true)];
                DataType::Map(Arc::new(Field::new_struct("entries", entry.to_vec(), false)), false)
            }
        }
    }

    /// The type that holds the values of an Arrow type, after a cast to [`Type::to_arrow`].
    pub fn from_arrow(data_type: &DataType) -> Option<Type> {
        use DataType as A;
        Some(match data_type {
            A::Boolean => Type::Boolean,
            A::Int8 | A::Int16 | A::UInt8 => Type::SmallInt,
            A::Int32 | A::UInt16 => Type::Int,
            A::Int64 | A::UInt32 => Type::BigInt,
            A::UInt64 => Type::BigIntUnsigned,
            A::Float16 | A::Float32 => Type::Float,
            A::Float64 => Type::Double,
            A::Decimal32(precision, scale) | A::Decimal64(precision, scale) | A::Decimal128(precision, scale) => {
                Type::Decimal { precision: *precision, scale: u8::try_from(*scale).ok()? }
            }
            A::Null | A::Utf8 | A::LargeUtf8 | A::Utf8View => Type::String,
            A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => Type::Bytes,
            A::Date32 | A::Date64 => Type::Date,
            A::Time32(_) | A::Time64(_) => Type::Time,
            A::Timestamp(..) => Type::TIMESTAMP,
            A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) => {
                Type::Array(Box::new(Type::from_arrow(item.data_type())?))
            }
            A::Struct(fields) => Type::Struct(
                fields
                    .iter()
                    .map(|field| Some(Column::new(field.name(), Type::from_arrow(field.data_type())?)))
                    .collect::<Option<_>>()?,
            ),
            A::Map(entries, _) => match Type::from_arrow(entries.data_type())? {
                Type::Struct(entry) if entry.len() == 2 && entry[0].ty == Type::String => {
                    Type::Map(Box::new(entry[1].ty.clone()))
                }
                _ => return None,
            },
            A::Dictionary(_, values) => Type::from_arrow(values)?,
            _ => return None,
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Boolean => f.write_str("BOOLEAN"),
            Type::SmallInt => f.write_str("SMALLINT"),
            Type::Int => f.write_str("INT"),
            Type::BigInt => f.write_str("BIGINT"),
            Type::BigIntUnsigned => f.write_str("BIGINT UNSIGNED"),
            Type::Float => f.write_str("FLOAT"),
            Type::Double => f.write_str("DOUBLE"),
            Type::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Type::String => f.write_str("STRING"),
            Type::Bytes => f.write_str("BYTES"),
            Type::Date => f.write_str("DATE"),
            Type::Time => f.write_str("TIME"),
            Type::Timestamp { digits: 3 } => f.write_str("TIMESTAMP"),
            Type::Timestamp { digits } => write!(f, "TIMESTAMP({digits})"),
            Type::Json => f.write_str("JSON"),
            Type::Array(item) => write!(f, "ARRAY<{item}>"),
            Type::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect();
                write!(f, "STRUCT<{}>", fields.join(", "))
            }
            Type::Map(value) => write!(f, "MAP<STRING, {value}>"),
        }
    }
}
