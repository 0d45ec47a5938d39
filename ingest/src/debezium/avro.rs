//! Debezium's change events in Avro. MySQL's rows are read as Avro records. All else, MongoDB's documents too, is
//! put into an [`Envelope`], and so means just what it does in JSON.

use std::ops::Range;
use std::sync::Arc;

use afterimage_avro::{Field, Kind, NodeId, Reader};
use afterimage_model::{ChangeId, Edit, Key, Probe, Schema};
use afterimage_sql::SourceSpec;

use super::envelope::{Envelope, Member, Spans, event_member, source_member};
use super::{DebeziumJson, Edits, emit_events};
use crate::avro::{BySchema, Catalog, RowFields, RowPlan, Side, Writer, write_json};
use crate::decoder::{Decoder, Event, Message};
use crate::fields::RowReader;
use crate::patch::Spellings;

#[derive(Clone)]
pub(crate) struct DebeziumAvro {
    json: DebeziumJson,
    schema: Arc<Schema>,
    spec: Arc<SourceSpec>,
    events: BySchema<Events>,
    /// The envelope's members, as text.
    members: Vec<u8>,
}

/// The events of one schema.
struct Events {
    writer: Arc<Writer>,
    parts: Vec<(NodeId, Part)>,
    /// Of `before` and `after`, where these are records.
    rows: [Option<RowReader<RowFields>>; 2],
}

enum Part {
    /// Its place in [`Events::rows`].
    Row(usize),
    Source(Vec<(NodeId, Part)>),
    Member(Member),
    Other,
}

/// What is found in one message.
#[derive(Default)]
struct Found<'a> {
    rows: [Option<&'a [u8]>; 2],
    spans: Spans,
}

impl DebeziumAvro {
    pub fn new(
        schema: Arc<Schema>,
        spec: &SourceSpec,
        spellings: &Spellings,
        catalog: &Arc<Catalog>,
        side: &Side,
    ) -> Self {
        let (json, events) = (DebeziumJson::new(Arc::clone(&schema), spec, spellings), BySchema::new(catalog, side));
        Self { json, schema, spec: Arc::new(spec.clone()), events, members: Vec::new() }
    }

    /// Calls `work` with the message's envelope and rows.
    fn open<T>(
        &mut self,
        value: &[u8],
        work: impl FnOnce(
            &mut DebeziumJson,
            &Envelope<'_>,
            [Option<(&mut RowReader<RowFields>, &[u8])>; 2],
        ) -> Result<T, String>,
    ) -> Result<T, String> {
        let (events, value) = self.events.open(value, |writer| Events::new(writer, &self.schema, &self.spec))?;
        let (mut reader, mut found) = (Reader::new(value), Found::default());
        self.members.clear();
        if events.rows[1].is_none() {
            self.members.extend_from_slice(b"mongodb");
            found.spans[Member::Connector as usize] = 0..self.members.len() as u32;
        }
        let Events { writer, parts, rows } = events;
        read_parts(parts, &mut reader, writer, rows, &mut self.members, &mut found)?;
        reader.expect_end()?;
        let [before, after] = rows;
        let rows = [before.as_mut().zip(found.rows[0]), after.as_mut().zip(found.rows[1])];
        work(&mut self.json, &Envelope::of(&self.members, found.spans), rows)
    }
}

impl Events {
    fn new(writer: Arc<Writer>, table: &Arc<Schema>, spec: &SourceSpec) -> Result<Self, String> {
        let (schema, plan) = (&writer.schema, RowPlan::new(table, spec));
        let fields = schema.fields(schema.root).filter(|_| schema.field(schema.root, "op").is_some());
        let fields =
            fields.ok_or("it has no \"op\", so it is no Debezium event; for plain rows write VALUE_FORMAT = 'AVRO'")?;
        let newest = writer.newest.as_ref().and_then(|newest| newest.schema.field(newest.schema.root, "after"));
        let rows = ["before", "after"].map(|name| {
            Some(RowReader::new(
                plan.fields(&writer, schema.field(schema.root, name)?, newest)?,
                Arc::clone(table),
                spec,
            ))
        });
        let member = |found: Option<Member>| found.map_or(Part::Other, Part::Member);
        let part = |field: &Field| match (field.name.as_str(), schema.fields(field.node)) {
            ("before", Some(_)) => Part::Row(0),
            ("after", Some(_)) => Part::Row(1),
            ("source", Some(inside)) => {
                Part::Source(inside.iter().map(|it| (it.node, member(source_member(it.name.as_bytes())))).collect())
            }
            (name, _) => member(event_member(name.as_bytes())),
        };
        let mut parts: Vec<_> = fields.iter().map(|field| (field.node, part(field))).collect();
        if let Kind::Union(_) = schema[schema.root].kind {
            parts = vec![(schema.root, Part::Source(parts))];
        }
        Ok(Self { writer, parts, rows })
    }
}

fn read_parts<'a>(
    parts: &[(NodeId, Part)],
    reader: &mut Reader<'a>,
    writer: &Writer,
    rows: &mut [Option<RowReader<RowFields>>; 2],
    members: &mut Vec<u8>,
    found: &mut Found<'a>,
) -> Result<(), String> {
    for (id, part) in parts {
        let id = if let Kind::Union(branches) = &writer.schema[*id].kind { *reader.choice(branches)? } else { *id };
        let start = members.len();
        match (&writer.schema[id].kind, part) {
            (Kind::Null, _) => continue,
            (_, Part::Row(at)) => {
                let length = rows[*at].as_mut().map(|row| row.fields.walk(reader.rest())).transpose()?;
                found.rows[*at] = length.map(|length| reader.fixed(length)).transpose()?;
            }
            (_, Part::Source(parts)) => read_parts(parts, reader, writer, rows, members, found)?,
            (_, Part::Other) => reader.skip(&writer.schema, id, 0)?,
            (Kind::String, Part::Member(_)) => members.extend_from_slice(reader.bytes()?),
            (Kind::Int | Kind::Long, Part::Member(_)) => {
                members.extend_from_slice(itoa::Buffer::new().format(reader.long()?).as_bytes())
            }
            (_, Part::Member(_)) => write_json(members, reader, writer, id, 0)?,
        }
        if let Part::Member(member) = part {
            found.spans[*member as usize] = Range { start: start as u32, end: members.len() as u32 };
        }
    }
    Ok(())
}

impl Decoder for DebeziumAvro {
    fn decode(
        &mut self,
        message: Message<'_>,
        held: Option<&dyn Probe>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<(), String> {
        let Some(value) = message.value else { return self.json.decode(message, held, emit) };
        self.open(value, |json, envelope, [before, after]| {
            emit_events(envelope, message, emit, || {
                let old_key = before.and_then(|(rows, before)| rows.key(before, None).ok());
                match (envelope.op(), old_key, after) {
                    (op @ (b"c" | b"r" | b"u"), old_key, Some((rows, after))) => {
                        let (key, edit) = rows.image(after, None, held, op == b"c")?;
                        Ok(Edits { old_key: old_key.filter(|old| op == b"u" && *old != key), key, edit })
                    }
                    (b"d", Some(key), _) => {
                        held.inspect(|held| _ = held.holds(&key, None));
                        Ok(Edits { old_key: None, key, edit: Edit::Delete })
                    }
                    _ => json.edits(envelope, message, held),
                }
            })
        })
    }

    fn key(&mut self, message: Message<'_>) -> Option<Key> {
        let in_value = self.open(message.value.unwrap_or_default(), |json, envelope, rows| {
            let in_rows = rows.into_iter().flatten().find_map(|(rows, row)| rows.key(row, None).ok());
            in_rows.map_or_else(|| json.key_of(envelope, message), Ok)
        });
        in_value.ok().or_else(|| self.json.key(Message { value: None, ..message }))
    }

    fn change_id(&mut self, message: Message<'_>) -> Option<ChangeId> {
        let id = self.open(message.value?, |_, envelope, rows| {
            Ok(envelope.change_id(message.key, rows.map(|row| Some(row?.1))))
        });
        id.ok()?
    }
}
