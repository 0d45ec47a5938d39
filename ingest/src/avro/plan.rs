//! How the values of one writer's type become cells of one declared type. It is worked out once for each schema.

use afterimage_avro::{Field, Kind, NodeId, Reader, Walker, encode_default};
use afterimage_model::{Column, RowBuilder, Type, find_name};

use super::Writer;
use super::json::to_json;
use super::value::{read_scalar, text};
use crate::json::{Hint, Style};

pub(super) enum Plan {
    Scalar(NodeId),
    /// As JSON text.
    Json(NodeId),
    Union(Vec<Plan>),
    Array(Box<Plan>),
    /// Also an array of key and value records, which is how Kafka Connect writes a map whose keys are optional.
    Map {
        key: Option<Box<Plan>>,
        value: Box<Plan>,
    },
    Record(Record),
}

pub(super) struct Record {
    pub walker: Walker,
    /// One for each column.
    pub sources: Vec<Source>,
}

pub(super) enum Source {
    Missing,
    Field(usize, Plan),
    /// A sequence of one cell, or why the default does not fit.
    Default(Result<Vec<u8>, String>),
}

/// A writer, and whose habits it has.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub writer: &'a Writer,
    pub style: Style,
}

impl Plan {
    /// `newest` is the same place in the newest schema, if that has it.
    fn new(context: Context<'_>, id: NodeId, newest: Option<NodeId>, ty: &Type) -> Self {
        let (writer, schema) = (context.writer, &context.writer.schema);
        let inside =
            writer.newest.as_ref().zip(newest).and_then(|(it, id)| match it.schema[it.schema.non_null(id)].kind {
                Kind::Array(inside) | Kind::Map(inside) => Some(inside),
                _ => None,
            });
        let boxed = |id, newest, ty| Box::new(Plan::new(context, id, newest, ty));
        match (&schema[id].kind, ty) {
            (Kind::Union(branches), _) => {
                // A union in a union is not Avro.
                let branch = |&id: &NodeId| match schema[id].kind {
                    Kind::Union(_) => Plan::Scalar(id),
                    _ => Plan::new(context, id, newest, ty),
                };
                Plan::Union(branches.iter().map(branch).collect())
            }
            (Kind::Null | Kind::String, _) => Plan::Scalar(id),
            (_, Type::Json) => Plan::Json(id),
            (Kind::Record(_), Type::String) if matches!(writer.hint(id), Hint::VariableDecimal) => Plan::Scalar(id),
            (Kind::Array(_) | Kind::Map(_) | Kind::Record(_), Type::String) => Plan::Json(id),
            (Kind::Array(item), Type::Array(ty)) => Plan::Array(boxed(*item, inside, ty)),
            (Kind::Map(value), Type::Map(ty)) => Plan::Map { key: None, value: boxed(*value, inside, ty) },
            (Kind::Array(entry), Type::Map(ty)) => match map_entry(writer, *entry) {
                Some((key, value)) => {
                    Plan::Map { key: Some(boxed(key, None, &Type::String)), value: boxed(value, None, ty) }
                }
                None => Plan::Scalar(id),
            },
            (Kind::Record(fields), Type::Struct(columns)) => {
                Plan::Record(Record::new(context, fields, newest, columns, None))
            }
            _ => Plan::Scalar(id),
        }
    }

    pub fn read(
        &self,
        reader: &mut Reader<'_>,
        context: Context<'_>,
        ty: &Type,
        out: &mut RowBuilder,
    ) -> Result<(), String> {
        let plan = if let Plan::Union(branches) = self { reader.choice(branches)? } else { self };
        match (plan, ty) {
            (Plan::Scalar(id), _) => read_scalar(reader, context.writer, *id, ty, context.style, out),
            (Plan::Json(id), _) => to_json(reader, context.writer, *id).map(|json| out.bytes(&json.to_text())),
            (Plan::Array(item), Type::Array(ty)) => {
                out.nested(|out| reader.each(|reader| item.read(reader, context, ty, out)))
            }
            (Plan::Map { key, value }, Type::Map(ty)) => out.map(|out| {
                reader.each(|reader| {
                    let start = out.as_bytes().len();
                    match key {
                        Some(key) => key.read(reader, context, &Type::String, out)?,
                        None => out.bytes(text(reader.bytes()?)?.as_bytes()),
                    }
                    if out.as_bytes()[start..] == [0] {
                        return Err("a map's key is NULL".to_owned());
                    }
                    value.read(reader, context, ty, out)
                })
            }),
            (Plan::Record(record), Type::Struct(columns)) => {
                let (bytes, mut bounds) = (reader.rest(), Vec::new());
                record.walker.walk(&context.writer.schema, bytes, &mut bounds)?;
                reader.fixed(bounds[bounds.len() - 1])?;
                out.nested(|out| {
                    record.sources.iter().zip(columns).try_for_each(|(source, Column { name, ty, .. })| {
                        source.read(bytes, &bounds, context, ty, out).map_err(|reason| format!("{name}: {reason}"))
                    })
                })
            }
            _ => unreachable!("a plan is used with the type that it was made for"),
        }
    }
}

/// The key and the value of a record that has only these.
pub(super) fn map_entry(writer: &Writer, id: NodeId) -> Option<(NodeId, NodeId)> {
    match &writer.schema[id].kind {
        Kind::Record(fields) => match &fields[..] {
            [key, value] if key.name == "key" && value.name == "value" => Some((key.node, value.node)),
            _ => None,
        },
        _ => None,
    }
}

impl Record {
    /// No field is looked for under the name of the `rest` column.
    pub fn new(
        context: Context<'_>,
        fields: &[Field],
        newest: Option<NodeId>,
        columns: &[Column],
        rest: Option<usize>,
    ) -> Self {
        let newest = context.writer.newest.as_deref().zip(newest);
        let newest = newest.and_then(|(writer, id)| Some((writer, writer.schema.fields(id)?)));
        let names = fields.iter().map(|field| field.name.as_str());
        let source = |(at, Column { name, ty, .. }): (usize, &Column)| {
            let now = newest.and_then(|(writer, fields)| Some((writer, &fields[find_field(fields, name)?])));
            let mut other_names = now.iter().flat_map(|(_, field)| field.aliases.iter().chain([&field.name]));
            let found =
                find_field(fields, name).or_else(|| other_names.find_map(|name| find_name(names.clone(), name)));
            match (found, now) {
                _ if rest == Some(at) => Source::Missing,
                (Some(at), _) => Source::Field(at, Plan::new(context, fields[at].node, now.map(|(_, it)| it.node), ty)),
                (None, Some((writer, field))) => default_of(field, Context { writer, ..context }, ty),
                (None, None) => Source::Missing,
            }
        };
        Self {
            walker: Walker::new(&context.writer.schema, fields),
            sources: columns.iter().enumerate().map(source).collect(),
        }
    }
}

/// By its name, or else by a former one.
fn find_field(fields: &[Field], name: &str) -> Option<usize> {
    find_name(fields.iter().map(|field| field.name.as_str()), name)
        .or_else(|| fields.iter().position(|field| find_name(field.aliases.iter().map(String::as_str), name).is_some()))
}

/// A default that is not of its field's own type counts as none.
fn default_of(field: &Field, context: Context<'_>, ty: &Type) -> Source {
    let bytes = field.default.as_ref().and_then(|default| encode_default(&context.writer.schema, field.node, default));
    bytes.map_or(Source::Missing, |bytes| {
        let mut cell = RowBuilder::default();
        let read = Plan::new(context, field.node, None, ty).read(&mut Reader::new(&bytes), context, ty, &mut cell);
        Source::Default(read.map(|()| cell.as_bytes().to_vec()).map_err(|reason| format!("its default {reason}")))
    })
}

impl Source {
    /// `bounds` are those of the fields of `record`.
    #[inline]
    pub fn read(
        &self,
        record: &[u8],
        bounds: &[usize],
        context: Context<'_>,
        ty: &Type,
        out: &mut RowBuilder,
    ) -> Result<(), String> {
        match self {
            Source::Missing => out.null(),
            Source::Field(at, plan) => {
                plan.read(&mut Reader::new(&record[bounds[*at]..bounds[at + 1]]), context, ty, out)?
            }
            Source::Default(cell) => out.sequence(cell.as_ref().map_err(String::clone)?),
        }
        Ok(())
    }
}
