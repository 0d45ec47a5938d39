//! The Postgres type that stands for each of ours, and the other way round.

use afterimage_model::Type;
use arrow::datatypes::DataType;
use postgres_types::{Kind, Type as Pg};

/// 1 January 2000, from which Postgres counts, in days since 1970.
pub const EPOCH_DAYS: i32 = 10_957;
/// What Postgres adds to a type's modifier.
const MODIFIER_OFFSET: i32 = 4;

/// The type, its array type, its name in SQL, and its length in bytes or -1.
pub static KNOWN: [(Pg, Pg, &str, i16); 19] = [
    (Pg::BOOL, Pg::BOOL_ARRAY, "boolean", 1),
    (Pg::INT2, Pg::INT2_ARRAY, "smallint", 2),
    (Pg::INT4, Pg::INT4_ARRAY, "integer", 4),
    (Pg::INT8, Pg::INT8_ARRAY, "bigint", 8),
    (Pg::FLOAT4, Pg::FLOAT4_ARRAY, "real", 4),
    (Pg::FLOAT8, Pg::FLOAT8_ARRAY, "double precision", 8),
    (Pg::NUMERIC, Pg::NUMERIC_ARRAY, "numeric", -1),
    (Pg::TEXT, Pg::TEXT_ARRAY, "text", -1),
    (Pg::VARCHAR, Pg::VARCHAR_ARRAY, "character varying", -1),
    (Pg::NAME, Pg::NAME_ARRAY, "name", 64),
    (Pg::OID, Pg::OID_ARRAY, "oid", 4),
    (Pg::BYTEA, Pg::BYTEA_ARRAY, "bytea", -1),
    (Pg::DATE, Pg::DATE_ARRAY, "date", 4),
    (Pg::TIME, Pg::TIME_ARRAY, "time without time zone", 8),
    (Pg::TIMESTAMP, Pg::TIMESTAMP_ARRAY, "timestamp without time zone", 8),
    (Pg::TIMESTAMPTZ, Pg::TIMESTAMPTZ_ARRAY, "timestamp with time zone", 8),
    (Pg::INTERVAL, Pg::INTERVAL_ARRAY, "interval", 16),
    (Pg::UUID, Pg::UUID_ARRAY, "uuid", 16),
    (Pg::JSON, Pg::JSON_ARRAY, "json", -1),
];

pub fn of(ty: &Type) -> Pg {
    match ty {
        Type::Boolean => Pg::BOOL,
        Type::SmallInt => Pg::INT2,
        Type::Int => Pg::INT4,
        Type::BigInt => Pg::INT8,
        Type::Float => Pg::FLOAT4,
        Type::Double => Pg::FLOAT8,
        Type::BigIntUnsigned | Type::Decimal { .. } => Pg::NUMERIC,
        // A result does not tell a `JSON` column from text.
        Type::String | Type::Json => Pg::TEXT,
        Type::Bytes => Pg::BYTEA,
        Type::Date => Pg::DATE,
        Type::Time => Pg::TIME,
        Type::Timestamp { .. } => Pg::TIMESTAMPTZ,
        Type::Array(item) if !item.is_nested() => {
            let item = of(item);
            KNOWN.iter().find(|(ty, ..)| *ty == item).map_or(Pg::JSON, |(_, array, ..)| array.clone())
        }
        Type::Array(_) | Type::Struct(_) | Type::Map(_) => Pg::JSON,
    }
}

/// The type of a parameter that the client has left open.
pub fn inferred(ty: Option<&DataType>) -> Pg {
    match ty {
        Some(DataType::Interval(_) | DataType::Duration(_)) => Pg::INTERVAL,
        _ => ty.and_then(Type::from_arrow).map_or(Pg::TEXT, |ty| of(&ty)),
    }
}

/// The type that holds a parameter. One that we do not have is taken as text.
pub fn ours(ty: &Pg) -> Type {
    match *ty {
        Pg::BOOL => Type::Boolean,
        Pg::INT2 => Type::SmallInt,
        Pg::INT4 => Type::Int,
        Pg::INT8 | Pg::OID => Type::BigInt,
        Pg::FLOAT4 => Type::Float,
        Pg::FLOAT8 => Type::Double,
        Pg::NUMERIC => Type::Decimal { precision: 38, scale: 0 },
        Pg::BYTEA => Type::Bytes,
        Pg::DATE => Type::Date,
        Pg::TIME => Type::Time,
        Pg::TIMESTAMP | Pg::TIMESTAMPTZ => Type::TIMESTAMP,
        _ => match ty.kind() {
            Kind::Array(item) => Type::Array(Box::new(ours(item))),
            _ => Type::String,
        },
    }
}

pub fn length(ty: &Pg) -> i16 {
    KNOWN.iter().find(|(known, ..)| known == ty).map_or(-1, |&(.., length)| length)
}

pub fn modifier(ty: &Type) -> i32 {
    match *ty {
        Type::Decimal { precision, scale } => (i32::from(precision) << 16 | i32::from(scale)) + MODIFIER_OFFSET,
        Type::BigIntUnsigned => modifier(&Type::Decimal { precision: 20, scale: 0 }),
        _ => -1,
    }
}

/// As Postgres's `format_type`.
pub fn sql_name(oid: i64, modifier: i64) -> Option<String> {
    let is = |ty: &Pg| i64::from(ty.oid()) == oid;
    let (ty, array, name, _) = KNOWN.iter().find(|(ty, array, ..)| is(ty) || is(array))?;
    Some(match modifier.saturating_sub(MODIFIER_OFFSET.into()) {
        _ if is(array) => format!("{name}[]"),
        digits @ 0.. if *ty == Pg::NUMERIC => format!("{name}({},{})", digits >> 16, digits & 0xffff),
        _ => (*name).to_owned(),
    })
}
