//! What a message's Kafka Connect schema says about how its values are spelled.

use std::sync::Arc;

use afterimage_model::{Column, TimePattern, Type};
use serde_json::Value;

use super::{Cursor, Malformed};

#[derive(Clone, Debug, Default)]
pub(crate) enum Hint {
    /// There is no schema: the column's type decides.
    #[default]
    None,
    /// The value is what it looks like.
    Plain,
    Decimal {
        scale: i32,
    },
    /// `{"scale": n, "value": base64}`.
    VariableDecimal,
    Date,
    /// A count of tenths of a second to the `digits`.
    Instant {
        digits: i32,
    },
    Time {
        digits: i32,
    },
    /// Little-endian bytes.
    Bits,
    /// A string that holds JSON.
    Json,
    Pattern(TimePattern),
    /// One for each declared field.
    Fields(Vec<Hint>),
    /// Of an array's items or a map's values.
    Inner(Box<Hint>),
}

impl Hint {
    #[inline]
    pub fn field(&self, index: usize) -> &Hint {
        match self {
            Hint::Fields(fields) => &fields[index],
            _ => &Hint::None,
        }
    }

    pub fn inner(&self) -> &Hint {
        match self {
            Hint::Inner(inner) => inner,
            _ => &Hint::None,
        }
    }

    pub fn of_columns(schema: &Value, columns: &[Column]) -> Hint {
        let fields = schema["fields"].as_array().map_or(&[][..], Vec::as_slice);
        let names = fields.iter().map(|field| field["field"].as_str().unwrap_or_default());
        let hint = |column: &Column| {
            afterimage_model::find_name(names.clone(), &column.name)
                .map_or(Hint::None, |at| Self::of(&fields[at], &column.ty))
        };
        Hint::Fields(columns.iter().map(hint).collect())
    }

    /// For the name that Kafka Connect or Debezium gives a type.
    pub fn named(name: &str, scale: i32) -> Option<Hint> {
        let logical = name.strip_prefix("io.debezium.").or(name.strip_prefix("org.apache.kafka.connect."))?;
        Some(match logical.split_once('.')?.1 {
            "Decimal" => Hint::Decimal { scale },
            "VariableScaleDecimal" => Hint::VariableDecimal,
            "Date" => Hint::Date,
            "Timestamp" => Hint::Instant { digits: 3 },
            "MicroTimestamp" => Hint::Instant { digits: 6 },
            "NanoTimestamp" => Hint::Instant { digits: 9 },
            "Time" => Hint::Time { digits: 3 },
            "MicroTime" | "MicroDuration" => Hint::Time { digits: 6 },
            "NanoTime" => Hint::Time { digits: 9 },
            "Bits" => Hint::Bits,
            "Json" => Hint::Json,
            _ => return None,
        })
    }

    fn of(schema: &Value, ty: &Type) -> Hint {
        let scale = schema["parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok()).unwrap_or(0);
        Self::named(schema["name"].as_str().unwrap_or_default(), scale).unwrap_or_else(|| match ty {
            Type::Struct(fields) => Self::of_columns(schema, fields),
            Type::Array(item) => Hint::Inner(Box::new(Self::of(&schema["items"], item))),
            Type::Map(value) => Hint::Inner(Box::new(Self::of(&schema["values"], value))),
            _ => Hint::Plain,
        })
    }
}

/// The last schema seen. The next message nearly always repeats it, byte for byte.
#[derive(Clone, Default)]
pub(crate) struct SchemaCache {
    raw: Vec<u8>,
    hints: Arc<Hint>,
    fingerprint: u64,
}

impl SchemaCache {
    /// Moves past the schema that is next. `row` picks the part of it that describes a row.
    pub fn read(
        &mut self,
        cursor: &mut Cursor<'_>,
        columns: &[Column],
        row: fn(&Value) -> &Value,
    ) -> Result<(), Malformed> {
        cursor.peek();
        if self.raw.ends_with(b"}") && cursor.rest().starts_with(&self.raw) {
            cursor.at += self.raw.len();
            return Ok(());
        }
        let raw = cursor.value()?;
        let schema: Value = serde_json::from_slice(raw).map_err(|_| Malformed)?;
        let hints = Hint::of_columns(row(&schema), columns);
        // A change to the schema that no declared column feels keeps the hashes valid.
        self.fingerprint = xxhash_rust::xxh3::xxh3_64(format!("{hints:?}").as_bytes());
        (self.raw, self.hints) = (raw.to_vec(), Arc::new(hints));
        Ok(())
    }

    /// The hints and their fingerprint, if the message has a schema.
    pub fn hints(&self, has_schema: bool) -> (&Hint, u64) {
        if has_schema { (&self.hints, self.fingerprint) } else { (&Hint::None, 0) }
    }
}
