//! The options that say how a source's messages are spelled.

use crate::options::{Options, Setting};
use crate::{FileFormat, Origin, SqlError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueFormat {
    DebeziumJson,
    Json,
    /// Files with a header.
    Csv,
    /// One row of CSV, whose fields go by their place.
    Delimited,
    /// One value, as Kafka's own Java serializers write it.
    Kafka,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyFormat {
    /// Or bare text.
    #[default]
    Json,
    Delimited,
    Kafka,
    /// The key is not read.
    None,
}

/// What a format needs to know beside its name.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    pub key_format: KeyFormat,
    pub key_delimiter: Option<u8>,
    pub value_delimiter: Option<u8>,
    pub decimal_separator: Option<u8>,
}

const VALUE_FORMATS: &[(&str, ValueFormat)] = &[
    ("DEBEZIUM_JSON", ValueFormat::DebeziumJson),
    ("JSON", ValueFormat::Json),
    ("CSV", ValueFormat::Csv),
    ("DELIMITED", ValueFormat::Delimited),
    ("KAFKA", ValueFormat::Kafka),
];

const KEY_FORMATS: &[(&str, KeyFormat)] = &[
    ("JSON", KeyFormat::Json),
    ("DELIMITED", KeyFormat::Delimited),
    ("KAFKA", KeyFormat::Kafka),
    ("NONE", KeyFormat::None),
];

impl ValueFormat {
    pub fn is_debezium(self) -> bool {
        matches!(self, Self::DebeziumJson)
    }

    /// The key's format under `FORMAT`, which names both.
    fn as_key(self) -> KeyFormat {
        match self {
            Self::DebeziumJson | Self::Json | Self::Csv => KeyFormat::Json,
            Self::Delimited => KeyFormat::Delimited,
            Self::Kafka => KeyFormat::Kafka,
        }
    }

    /// The key's format under `VALUE_FORMAT` alone. ksqlDB's formats have ksqlDB's default.
    fn usual_key(self) -> KeyFormat {
        if matches!(self, Self::Delimited) { KeyFormat::Kafka } else { self.as_key() }
    }
}

pub(crate) fn parse(options: &mut Options) -> Result<(Option<ValueFormat>, Spelling), SqlError> {
    let both = options.choice("FORMAT", VALUE_FORMATS)?;
    let format = options.choice("VALUE_FORMAT", VALUE_FORMATS)?.or(both);
    let key_format = options.choice("KEY_FORMAT", KEY_FORMATS)?;
    let key_format = key_format.or(both.map(ValueFormat::as_key)).or(format.map(ValueFormat::usual_key));
    let mut spelling = Spelling { key_format: key_format.unwrap_or_default(), ..Spelling::default() };
    if spelling.key_format == KeyFormat::Delimited {
        spelling.key_delimiter = options.take("KEY_DELIMITER").map(|option| delimiter(&option)).transpose()?;
    }
    if matches!(format, Some(ValueFormat::Csv | ValueFormat::Delimited) | None) {
        spelling.value_delimiter = options.take("VALUE_DELIMITER").map(|option| delimiter(&option)).transpose()?;
        spelling.decimal_separator = options.choice("DECIMAL_SEPARATOR", &[(".", b'.'), (",", b',')])?;
    }
    Ok((format, spelling))
}

/// Refuses a format that its origin cannot carry.
pub(crate) fn check(origin: &Origin, format: ValueFormat) -> Result<(), SqlError> {
    let is_lines = matches!(origin, Origin::File { format: FileFormat::Lines, .. });
    if format == ValueFormat::Csv && !is_lines {
        return Err(SqlError::new("CSV is for files with a header; for messages write VALUE_FORMAT = 'DELIMITED'"));
    }
    Ok(())
}

fn delimiter(option: &Setting) -> Result<u8, SqlError> {
    match option.value.to_uppercase().as_bytes() {
        b"TAB" | b"\\T" => Ok(b'\t'),
        b"SPACE" => Ok(b' '),
        &[byte] if !byte.is_ascii_alphanumeric() && !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err(option.error("write one ASCII sign, such as ';', or 'TAB' or 'SPACE'")),
    }
}
