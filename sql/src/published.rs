//! The topic that a derived relation goes to by its own statement, as in ksqlDB.

use afterimage_model::{Relation, Role};

use crate::options::Options;
use crate::sink::{declare, is_flat, is_primitive};
use crate::{
    Destination, Feed, KeyFormat, Settings, Shape, SinkSpec, SourceSpec, SqlError, TopicKeyFormat, TopicValueFormat,
    ValueFormat,
};

/// They say how a relation lies in its topic.
pub(crate) const TOPIC_OPTIONS: [&str; 9] = [
    "KAFKA_TOPIC",
    "FORMAT",
    "KEY_FORMAT",
    "VALUE_FORMAT",
    "KEY_DELIMITER",
    "VALUE_DELIMITER",
    "PARTITIONS",
    "REPLICAS",
    "RETENTION_MS",
];

/// ksqlDB's options that change nothing here.
pub(crate) fn take_without_effect(options: &mut Options) -> Result<(), SqlError> {
    for name in ["KEY_SCHEMA_FULL_NAME", "VALUE_SCHEMA_FULL_NAME", "VALUE_AVRO_SCHEMA_FULL_NAME"] {
        options.take(name);
    }
    options.choice("WRAP_SINGLE_VALUE", &[("true", ())]).map(drop)
}

/// The formats that a published relation takes from the first one that it reads.
#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    key: TopicKeyFormat,
    value: TopicValueFormat,
}

impl Inherited {
    pub fn of_source(spec: &SourceSpec) -> Self {
        let has_registry = spec.settings.get("schema.registry.url").is_some();
        let key = match spec.spelling.key_format {
            KeyFormat::Json if spec.spelling.key_format_is_given => TopicKeyFormat::Json,
            KeyFormat::Avro if spec.spelling.key_format_is_given && has_registry => TopicKeyFormat::Avro,
            _ => TopicKeyFormat::Kafka,
        };
        let value = match spec.format {
            ValueFormat::Delimited => TopicValueFormat::Delimited(spec.spelling.value_delimiter.unwrap_or(b',')),
            format if format.is_avro() && has_registry => TopicValueFormat::Avro,
            _ => TopicValueFormat::Json,
        };
        Self { key, value }
    }

    /// Those of a topic that a derived relation is published to by its own statement.
    pub fn of_sink(sink: &SinkSpec) -> Option<Self> {
        match &sink.destination {
            Destination::Topic(topic) if !topic.key_in_value => {
                Some(Self { key: topic.key_format, value: topic.value_format })
            }
            _ => None,
        }
    }
}

/// As in ksqlDB, a derived relation goes to a topic. With `inherited` it does so by default.
pub(crate) fn implied(
    relation: &Relation,
    window: Option<Shape>,
    mut options: Options,
    inherited: Option<Inherited>,
    settings: &Settings,
) -> Result<Option<SinkSpec>, SqlError> {
    take_without_effect(&mut options)?;
    if inherited.is_none() && !(options.has("KAFKA_TOPIC") && settings.get("kafka.bootstrap.servers").is_some()) {
        TOPIC_OPTIONS.into_iter().for_each(|name| _ = options.take(name));
        return options.finish().map(|()| None);
    }
    options.imply("KAFKA_TOPIC", &relation.name.to_uppercase());
    options.imply("PARTITIONS", "1");
    let inherited = inherited.filter(|_| !options.has("FORMAT"));
    match inherited.map(|formats| formats.value).filter(|_| !options.has("VALUE_FORMAT")) {
        Some(TopicValueFormat::Avro) => options.imply("VALUE_FORMAT", "AVRO"),
        Some(TopicValueFormat::Delimited(delimiter)) if is_flat(relation) => {
            options.imply("VALUE_FORMAT", "DELIMITED");
            options.imply("VALUE_DELIMITER", &char::from(delimiter).to_string());
        }
        _ => {}
    }
    let (mut keyed, window) = (relation.clone(), window.filter(|_| !options.has("KEY")));
    keyed.schema.key.retain(|&at| window.is_none() || relation.schema.columns[at].role != Role::Window);
    let key: Vec<_> = keyed.schema.message_key().into_iter().map(|at| &relation.schema.columns[at].ty).collect();
    match inherited.map(|formats| formats.key) {
        _ if options.has("FORMAT") || options.has("KEY") => {}
        Some(TopicKeyFormat::Json) => options.imply("KEY_FORMAT", "JSON"),
        Some(TopicKeyFormat::Avro) => options.imply("KEY_FORMAT", "AVRO"),
        _ if is_primitive(&key) => options.imply("KEY_FORMAT", "KAFKA"),
        _ => {}
    }
    let mut sink = declare(relation.name.clone(), &keyed, Feed::Rows, options, settings)?;
    if let Destination::Topic(topic) = &mut sink.destination {
        topic.key_in_value = topic.value_format == TopicValueFormat::DebeziumJson;
        topic.window = window;
    }
    if window.is_some() {
        sink.key.clone_from(&relation.schema.key);
    }
    Ok(Some(sink))
}
