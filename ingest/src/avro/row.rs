//! An Avro record as a table's row.

use std::ops::Range;
use std::sync::Arc;

use afterimage_avro::{Field, Kind, Malformed, NodeId, Reader};
use afterimage_model::time::MILLISECOND;
use afterimage_model::{ColumnSet, Micros, RowBuilder, Schema};
use afterimage_sql::SourceSpec;

use super::json::to_json;
use super::plan::{Context, Record, Source};
use super::schemas::Side;
use super::{BySchema, Catalog, Writer};
use crate::fields::Fields;
use crate::json::{Dialect, Json, Style, integer, rest_cell};
use crate::plain_json::{DELETED, SOURCE_TIME};

/// What a table wants of any schema's records.
pub(crate) struct RowPlan {
    schema: Arc<Schema>,
    ignored: ColumnSet,
    rest: Option<usize>,
    style: Style,
}

/// The records of one schema, and where the fields of the last one are.
pub(crate) struct RowFields {
    table: Arc<RowPlan>,
    writer: Arc<Writer>,
    id: NodeId,
    record: Record,
    undeclared: Vec<usize>,
    holes: Vec<usize>,
    /// The fields [`DELETED`] and [`SOURCE_TIME`].
    flattened: [Option<usize>; 2],
    bounds: Vec<usize>,
}

impl RowPlan {
    pub fn new(schema: &Arc<Schema>, spec: &SourceSpec) -> Arc<Self> {
        let dialect = if spec.format.is_debezium() { Dialect::MySql } else { Dialect::Plain };
        let (ignored, style) = (spec.ignored.clone(), Style { dialect, base64_decimals: false });
        Arc::new(Self { schema: Arc::clone(schema), ignored, rest: spec.rest, style })
    }

    /// `newest` is the row's record in the newest schema. `None` if `id` is no record.
    pub fn fields(self: &Arc<Self>, writer: &Arc<Writer>, id: NodeId, newest: Option<NodeId>) -> Option<RowFields> {
        let fields = writer.schema.fields(id)?;
        let record =
            Record::new(Context { writer, style: self.style }, fields, newest, &self.schema.columns, self.rest);
        let flattened = [DELETED, SOURCE_TIME].map(|name| fields.iter().position(|field| field.name == name));
        let (mut undeclared, mut holes) = (Vec::new(), Vec::new());
        for field in 0..fields.len() {
            let sources = record.sources.iter().enumerate();
            let readers = sources.filter(|(_, source)| matches!(source, Source::Field(at, _) if *at == field));
            let mut columns: Vec<_> = readers.map(|(column, _)| column).collect();
            if columns.is_empty() && !flattened.contains(&Some(field)) {
                undeclared.push(field);
                columns.extend(self.rest);
            }
            holes.extend(columns.iter().all(|&column| self.ignored.contains(column)).then_some(field));
        }
        let (table, writer) = (Arc::clone(self), Arc::clone(writer));
        Some(RowFields { table, writer, id, record, undeclared, holes, flattened, bounds: Vec::new() })
    }
}

impl RowFields {
    /// Finds the fields of the record that `bytes` starts with, and gives its length.
    #[inline]
    pub fn walk(&mut self, bytes: &[u8]) -> Result<usize, Malformed> {
        self.record.walker.walk(&self.writer.schema, bytes, &mut self.bounds)?;
        Ok(self.bounds[self.bounds.len() - 1])
    }

    fn member(&self, record: &[u8], at: usize) -> Result<(String, Json), String> {
        let Field { name, node, .. } = &self.writer.schema.fields(self.id).unwrap_or_default()[at];
        let value = to_json(&mut Reader::new(&record[self.bounds[at]..]), &self.writer, *node);
        Ok((name.clone(), value.map_err(|reason| format!("{name}: {reason}"))?))
    }
}

impl Fields for RowFields {
    fn split(&mut self, value: &[u8], _: Option<&[u8]>) -> Result<(), String> {
        if self.walk(value)? == value.len() { Ok(()) } else { Err(Malformed.into()) }
    }

    fn has(&self, column: usize) -> bool {
        matches!(self.record.sources[column], Source::Field(..))
    }

    #[inline]
    fn cell(&self, value: &[u8], column: usize, out: &mut RowBuilder) -> Result<(), String> {
        if self.table.rest == Some(column) {
            let members = self.undeclared.iter().map(|&at| self.member(value, at)).collect::<Result<_, _>>()?;
            out.cell(rest_cell(members).as_deref());
            return Ok(());
        }
        let context = Context { writer: &self.writer, style: self.table.style };
        self.record.sources[column].read(value, &self.bounds, context, &self.table.schema.columns[column].ty, out)
    }

    fn holes(&self) -> (impl Iterator<Item = Range<usize>>, u64) {
        (self.holes.iter().map(|&at| self.bounds[at]..self.bounds[at + 1]), self.writer.fingerprint)
    }

    fn flattened(&self, value: &[u8]) -> (bool, Option<Micros>) {
        let [deleted, time] = self.flattened.map(|at| Some(self.member(value, at?).ok()?.1.to_text()));
        let millis = time.and_then(|text| integer::<Micros>(&text)).filter(|&millis| millis != 0);
        (matches!(deleted.as_deref(), Some(b"true" | b"\"true\"")), millis.map(|it| it.saturating_mul(MILLISECOND)))
    }
}

/// `VALUE_FORMAT = 'AVRO'`: messages of any schema, each of which is a row.
#[derive(Clone)]
pub(crate) struct AvroRows {
    table: Arc<RowPlan>,
    schemas: BySchema<RowFields>,
    /// Where the record starts in the last message.
    start: usize,
}

impl AvroRows {
    pub fn new(table: Arc<RowPlan>, catalog: &Arc<Catalog>, side: &Side) -> Self {
        Self { table, schemas: BySchema::new(catalog, side), start: 0 }
    }
}

impl Fields for AvroRows {
    fn split(&mut self, value: &[u8], _: Option<&[u8]>) -> Result<(), String> {
        let (fields, record) = self.schemas.open(value, |writer| {
            let (schema, newest) = (&writer.schema, writer.newest.as_ref().map(|newest| newest.schema.root));
            if ["before", "after", "op"].iter().all(|name| schema.field(schema.root, name).is_some())
                && self.table.schema.find("after").is_none()
            {
                return Err("it is a Debezium event; write VALUE_FORMAT = 'DEBEZIUM_AVRO'".into());
            }
            self.table.fields(&writer, schema.root, newest).ok_or_else(|| "its schema is not of a record".into())
        })?;
        let (mut reader, schema) = (Reader::new(record), &fields.writer.schema);
        if let Kind::Union(branches) = &schema[schema.root].kind
            && matches!(schema[*reader.choice(branches)?].kind, Kind::Null)
        {
            return Err("its value is Avro's null; a delete has no value at all".into());
        }
        self.start = value.len() - reader.rest().len();
        fields.split(reader.rest(), None)
    }

    fn has(&self, column: usize) -> bool {
        self.schemas.last().has(column)
    }

    #[inline]
    fn cell(&self, value: &[u8], column: usize, out: &mut RowBuilder) -> Result<(), String> {
        self.schemas.last().cell(&value[self.start..], column, out)
    }

    /// The id is a hole too: the schema's fingerprint stands for it.
    fn holes(&self) -> (impl Iterator<Item = Range<usize>>, u64) {
        let (holes, salt) = self.schemas.last().holes();
        (std::iter::once(0..self.start).chain(holes.map(|hole| hole.start + self.start..hole.end + self.start)), salt)
    }

    fn flattened(&self, value: &[u8]) -> (bool, Option<Micros>) {
        self.schemas.last().flattened(&value[self.start..])
    }
}
