//! A stream's records: what the value's format gives, with the message's key and the pseudo-columns.

use std::sync::Arc;

use afterimage_model::stream::{ROWKEY, Stamp};
use afterimage_model::{Edit, Key, Probe, Role, Row, RowBuilder, Schema};
use afterimage_sql::{SourceSpec, ValueFormat};

use crate::IngestError;
use crate::avro::Catalog;
use crate::decoder::{Decoder, Event, Message, NewDecoder, decoders};
use crate::json::{PLAIN, key_of_message};
use crate::keyed::KeyReader;
use crate::patch::Spellings;

struct Records {
    values: Box<dyn Decoder>,
    layout: Layout,
    row: RowBuilder,
}

#[derive(Clone)]
struct Layout {
    /// The declared columns, with the `KEY` columns as the key.
    keyed: Arc<Schema>,
    keys: Option<KeyReader>,
    /// Where fields have names, a value may hold the `KEY` columns too, which serves a message that has no key.
    values_hold_key: bool,
    /// A file's header stands in the place of the message's key.
    is_csv: bool,
    has_rowkey: bool,
}

pub(crate) fn stream_decoders(
    schema: &Schema,
    spec: &SourceSpec,
    avro: Option<&Arc<Catalog>>,
) -> Result<NewDecoder, IngestError> {
    let keyed = Arc::new(Schema { columns: schema.shown().to_vec(), key: schema.message_key() });
    let values_hold_key = !matches!(spec.format, ValueFormat::Delimited | ValueFormat::Kafka);
    let in_value: Vec<_> = (0..keyed.columns.len()).filter(|at| values_hold_key || !keyed.key.contains(at)).collect();
    let place = |column: usize| {
        let refusal = || IngestError::Setup("in this format, TIMESTAMP cannot name a KEY column".into());
        in_value.binary_search(&column).map_err(|_| refusal())
    };
    let mut of_values = SourceSpec { rest: spec.rest.map(place).transpose()?, ..spec.clone() };
    if let Some(time) = &mut of_values.time_column {
        time.column = place(time.column)?;
    }
    let columns = in_value.iter().map(|&at| keyed.columns[at].clone()).collect();
    let values = decoders(&Schema { columns, key: Vec::new() }, &of_values, avro, &Spellings::default())?;
    let has_rowkey = schema.find(ROWKEY).is_some_and(|at| schema.columns[at].role == Role::Hidden);
    let (keys, is_csv) = (KeyReader::new(&keyed, spec, avro), spec.format == ValueFormat::Csv);
    let layout = Layout { keyed, keys, values_hold_key, is_csv, has_rowkey };
    Ok(Box::new(move || Box::new(Records { values: values(), layout: layout.clone(), row: RowBuilder::default() })))
}

impl Layout {
    /// A row of the `KEY` columns, unless there are none or the message has no key.
    fn key_cells(&mut self, key: Option<&[u8]>) -> Result<Option<Row>, String> {
        let key = self.keys.as_mut().map_or(Ok(key), |keys| keys.read(key))?.filter(|_| !self.keyed.key.is_empty());
        key.map(|key| key_of_message(Some(key), &self.keyed, PLAIN)).transpose()
    }

    fn write(&self, key: Option<&Row>, values: &Row, out: &mut RowBuilder) {
        if key.is_none() && self.values_hold_key {
            return out.sequence(values.bytes());
        }
        let (mut keys, mut values) = (key.map(Row::cells).unwrap_or_default(), values.cells());
        for column in &self.keyed.columns {
            let value = (self.values_hold_key || column.role != Role::MessageKey).then(|| values.next().flatten());
            out.cell(keys.next().flatten().or(value.flatten()));
        }
    }
}

impl Decoder for Records {
    /// As in ksqlDB, a message with no value is no record.
    fn decode(
        &mut self,
        message: Message<'_>,
        _: Option<&dyn Probe>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<(), String> {
        if message.value.is_none() {
            return Ok(());
        }
        let (header, key) = if self.layout.is_csv { (message.key, None) } else { (None, message.key) };
        let key_cells = self.layout.key_cells(key)?;
        self.values.decode(Message { key: header, ..message }, None, &mut |mut event| {
            if let Event::Change { record, .. } = &mut event
                && let Edit::Image { row: Some(values), .. } = &mut record.edit
            {
                self.layout.write(key_cells.as_ref(), values, &mut self.row);
                if self.layout.has_rowkey {
                    self.row.cell(key.filter(|key| std::str::from_utf8(key).is_ok()));
                }
                Stamp { time: record.time, partition: message.partition, offset: message.offset }.write(&mut self.row);
                *values = self.row.finish();
                emit(event);
            }
        })
    }

    fn key(&mut self, _: Message<'_>) -> Option<Key> {
        None
    }
}
