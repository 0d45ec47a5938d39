//! The options that say how a source's messages are spelled.

use std::path::{Path, PathBuf};

use crate::options::{Options, Setting};
use crate::{FileFormat, Origin, Settings, SqlError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueFormat {
    DebeziumJson,
    DebeziumAvro,
    Json,
    Avro,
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
    Avro,
    Delimited,
    Kafka,
    /// The key is not read.
    None,
}

/// What a format needs to know beside its name.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    pub key_format: KeyFormat,
    /// An option names the key's format.
    pub key_format_is_given: bool,
    pub key_delimiter: Option<u8>,
    pub value_delimiter: Option<u8>,
    pub decimal_separator: Option<u8>,
    /// The schemas of Avro that has no registry framing.
    pub key_schema: Option<PathBuf>,
    pub value_schema: Option<PathBuf>,
    /// The registry's subject whose newest schema has the values' defaults and aliases.
    pub value_subject: Option<String>,
}

const VALUE_FORMATS: &[(&str, ValueFormat)] = &[
    ("DEBEZIUM_JSON", ValueFormat::DebeziumJson),
    ("DEBEZIUM_AVRO", ValueFormat::DebeziumAvro),
    ("JSON", ValueFormat::Json),
    ("AVRO", ValueFormat::Avro),
    ("CSV", ValueFormat::Csv),
    ("DELIMITED", ValueFormat::Delimited),
    ("KAFKA", ValueFormat::Kafka),
];

const KEY_FORMATS: &[(&str, KeyFormat)] = &[
    ("JSON", KeyFormat::Json),
    ("AVRO", KeyFormat::Avro),
    ("DELIMITED", KeyFormat::Delimited),
    ("KAFKA", KeyFormat::Kafka),
    ("NONE", KeyFormat::None),
];

impl ValueFormat {
    pub fn is_debezium(self) -> bool {
        matches!(self, Self::DebeziumJson | Self::DebeziumAvro)
    }

    pub fn is_avro(self) -> bool {
        matches!(self, Self::Avro | Self::DebeziumAvro)
    }

    /// The key's format under `FORMAT`, which names both.
    fn as_key(self) -> KeyFormat {
        match self {
            Self::DebeziumJson | Self::Json | Self::Csv => KeyFormat::Json,
            Self::DebeziumAvro | Self::Avro => KeyFormat::Avro,
            Self::Delimited => KeyFormat::Delimited,
            Self::Kafka => KeyFormat::Kafka,
        }
    }

    /// The key's format under `VALUE_FORMAT` alone. ksqlDB's formats have ksqlDB's default.
    fn usual_key(self) -> KeyFormat {
        if matches!(self, Self::Avro | Self::Delimited) { KeyFormat::Kafka } else { self.as_key() }
    }
}

pub(crate) fn parse(options: &mut Options, folder: &Path) -> Result<(Option<ValueFormat>, Spelling), SqlError> {
    let both = options.choice("FORMAT", VALUE_FORMATS)?;
    let format = options.choice("VALUE_FORMAT", VALUE_FORMATS)?.or(both);
    let key_format = options.choice("KEY_FORMAT", KEY_FORMATS)?;
    let key_format_is_given = key_format.is_some() || both.is_some();
    let key_format = key_format.or(both.map(ValueFormat::as_key)).or(format.map(ValueFormat::usual_key));
    let mut spelling =
        Spelling { key_format: key_format.unwrap_or_default(), key_format_is_given, ..Spelling::default() };
    if spelling.key_format == KeyFormat::Delimited {
        spelling.key_delimiter = options.take("KEY_DELIMITER").map(|option| delimiter(&option)).transpose()?;
    }
    if matches!(format, Some(ValueFormat::Csv | ValueFormat::Delimited) | None) {
        spelling.value_delimiter = options.take("VALUE_DELIMITER").map(|option| delimiter(&option)).transpose()?;
        spelling.decimal_separator = options.choice("DECIMAL_SEPARATOR", &[(".", b'.'), (",", b',')])?;
    }
    if spelling.key_format == KeyFormat::Avro {
        spelling.key_schema = options.take("KEY_SCHEMA_FILE").map(|option| folder.join(option.value));
    }
    if format.is_none_or(ValueFormat::is_avro) {
        spelling.value_schema = options.take("VALUE_SCHEMA_FILE").map(|option| folder.join(option.value));
        spelling.value_subject = options.take("VALUE_SUBJECT").map(|option| option.value);
    }
    Ok((format, spelling))
}

/// Fills in what follows from the origin, and refuses a format that cannot be read from it.
pub(crate) fn fit(
    origin: &Origin,
    format: ValueFormat,
    spelling: &mut Spelling,
    settings: &Settings,
) -> Result<(), SqlError> {
    let is_lines = matches!(origin, Origin::File { format: FileFormat::Lines, .. });
    if format == ValueFormat::Csv && !is_lines {
        return Err(SqlError::new("CSV is for files with a header; for messages write VALUE_FORMAT = 'DELIMITED'"));
    }
    if format.is_avro() && is_lines {
        return Err(SqlError::new("Avro is read from a topic, or from a dump of one with FILE_FORMAT = 'KCAT'"));
    }
    if let Origin::Kafka { topic, .. } = origin {
        spelling.value_subject.get_or_insert_with(|| format!("{topic}-value"));
    }
    let has_registry = settings.get("schema.registry.url").is_some();
    let lacks = |part: &str| {
        SqlError::new(format!("Avro needs SET 'schema.registry.url' = '...'; before it, or {part}_SCHEMA_FILE"))
    };
    if format.is_avro() && spelling.value_schema.is_none() && !has_registry {
        return Err(lacks("VALUE"));
    }
    if spelling.key_format == KeyFormat::Avro && spelling.key_schema.is_none() && !has_registry {
        return Err(lacks("another KEY_FORMAT, or KEY"));
    }
    Ok(())
}

pub(crate) fn delimiter(option: &Setting) -> Result<u8, SqlError> {
    match option.value.to_uppercase().as_bytes() {
        b"TAB" | b"\\T" => Ok(b'\t'),
        b"SPACE" => Ok(b' '),
        &[byte] if !byte.is_ascii_alphanumeric() && !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err(option.error("write one ASCII sign, such as ';', or 'TAB' or 'SPACE'")),
    }
}
