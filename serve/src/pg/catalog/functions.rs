//! Postgres's functions that describe the server and its objects. Each works on one row of JSON values at a time.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use afterimage_history::Snapshot;
use afterimage_model::{Catalog, Column, Relation, Type};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::{ArrayWriter, ReaderBuilder};
use bytesize::ByteSize;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::TypeSignature;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::tables::oid;
use crate::pg::settings::{DATABASE, SERVER_VERSION, Settings, USER};
use crate::pg::types::{self, KNOWN};

const PG_CLASS_OID: i64 = 1259;

struct Facts {
    snapshot: Option<Arc<Snapshot>>,
    catalog: Arc<Catalog>,
    settings: Settings,
}

#[derive(Clone, Copy, Debug)]
enum Gives {
    Text,
    Integer,
    Boolean,
    Texts,
    /// Each item of an array as `x`, with its position `n`.
    Numbered,
}

/// An argument that was not given is NULL.
type Body = fn(&Facts, &Value) -> Option<Value>;

const FUNCTIONS: &[(&[&str], Gives, Body)] = &[
    (&["version"], Gives::Text, |_, _| Some(json!(format!("PostgreSQL {SERVER_VERSION}")))),
    (&["current_database", "current_catalog"], Gives::Text, |_, _| Some(json!(DATABASE))),
    (&["current_schema"], Gives::Text, |_, _| Some(json!("public"))),
    (&["current_schemas"], Gives::Texts, |_, with_implicit| {
        Some(if with_implicit[0] == true { json!(["pg_catalog", "public"]) } else { json!(["public"]) })
    }),
    (&["current_user", "session_user", "user", "pg_get_userbyid"], Gives::Text, |facts, _| {
        Some(json!(facts.settings.get(USER)?.1))
    }),
    (&["current_setting"], Gives::Text, |facts, name| Some(json!(facts.settings.get(name[0].as_str()?)?.1))),
    (&["pg_encoding_to_char"], Gives::Text, |_, _| Some(json!("UTF8"))),
    (&["pg_is_in_recovery"], Gives::Boolean, |_, _| Some(json!(false))),
    (&["pg_table_is_visible", "pg_type_is_visible"], Gives::Boolean, |_, _| Some(json!(true))),
    (&["has_table_privilege", "has_schema_privilege", "has_database_privilege"], Gives::Boolean, |_, arguments| {
        let asked = arguments.as_array()?.last()?.as_str()?.to_uppercase();
        Some(json!(["SELECT", "USAGE", "CONNECT"].iter().any(|granted| asked.contains(granted))))
    }),
    (&["pg_get_expr", "col_description", "shobj_description", "pg_advisory_unlock_all"], Gives::Text, |_, _| None),
    (&["pg_partition_ancestors"], Gives::Integer, |_, _| None),
    (&["pg_table_size", "pg_relation_size", "pg_total_relation_size"], Gives::Integer, |facts, oid| {
        Some(json!(facts.snapshot.as_ref()?.table(facts.table(oid[0].as_i64()?)?.id).ok()?.stored_bytes()))
    }),
    (&["pg_size_pretty"], Gives::Text, |_, bytes| Some(json!(ByteSize(bytes[0].as_u64()?).to_string()))),
    (&["obj_description"], Gives::Text, |facts, oid| Some(json!(facts.table(oid[0].as_i64()?)?.definition.text()))),
    (&["format_type"], Gives::Text, |_, ty| {
        Some(json!(types::sql_name(ty[0].as_i64()?, ty[1].as_i64().unwrap_or(-1))))
    }),
    (&["pg_get_constraintdef"], Gives::Text, |facts, oid| {
        Some(json!(format!("PRIMARY KEY ({})", facts.key(&oid[0])?.1)))
    }),
    (&["pg_get_indexdef"], Gives::Text, |facts, oid| {
        let (table, key) = facts.key(&oid[0])?;
        let (index, table) = (quote(&format!("{table}_pkey")), quote(table));
        Some(json!(format!("CREATE UNIQUE INDEX {index} ON public.{table} USING afterimage ({key})")))
    }),
    (&["pg_relation_name"], Gives::Text, |facts, oid| Some(json!(quote(&facts.table(oid[0].as_i64()?)?.name)))),
    (&["to_regclass"], Gives::Integer, |facts, name| match split(name[0].as_str()?).pop()? {
        name if name == "pg_class" => Some(json!(PG_CLASS_OID)),
        name => facts.catalog.find(&name).map(oid).or_else(|| name.parse().ok()).map(Value::from),
    }),
    (&["to_regtype"], Gives::Integer, |_, name| {
        let name = split(name[0].as_str()?).pop()?;
        KNOWN.iter().find(|(ty, _, in_sql, _)| ty.name() == name || *in_sql == name).map(|(ty, ..)| json!(ty.oid()))
    }),
    (&["quote_ident"], Gives::Text, |_, name| Some(json!(quote(name[0].as_str()?)))),
    (&["parse_ident"], Gives::Texts, |_, name| Some(json!(split(name[0].as_str()?)))),
    (&["array_lower"], Gives::Integer, |_, array| array[0].get(0).map(|_| json!(1))),
    (&["array_upper"], Gives::Integer, |_, array| array[0].get(0).and(Some(json!(array[0].as_array()?.len())))),
    (&["pg_numbered"], Gives::Numbered, |_, array| {
        Some(array[0].as_array()?.iter().zip(1..).map(|(x, n)| json!({"x": x, "n": n})).collect())
    }),
];

pub fn is_one(name: &str) -> bool {
    FUNCTIONS.iter().any(|(names, ..)| names.contains(&name))
}

pub fn all(
    snapshot: Option<Arc<Snapshot>>,
    catalog: &Arc<Catalog>,
    settings: &Settings,
) -> impl Iterator<Item = Arc<ScalarUDF>> {
    let facts = Arc::new(Facts { snapshot, catalog: Arc::clone(catalog), settings: settings.clone() });
    let named = FUNCTIONS.iter().flat_map(|&(names, gives, body)| names.iter().map(move |&name| (name, gives, body)));
    named.map(move |(name, gives, body)| {
        // Nothing changes during one query, so a call with constants may be worked out while planning.
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable);
        Arc::new(Function { name, gives, body, signature, facts: Arc::clone(&facts) }.into())
    })
}

impl Facts {
    fn table(&self, wanted: i64) -> Option<&Relation> {
        self.catalog.relations.iter().find(|relation| oid(relation) == wanted)
    }

    /// The table of a primary key, and its columns.
    fn key(&self, oid: &Value) -> Option<(&str, String)> {
        let table = self.table(oid.as_i64()?.checked_sub(1)?)?;
        Some((&table.name, table.schema.key_columns().map(|column| quote(&column.name)).join(", ")))
    }
}

fn quote(name: &str) -> String {
    let is_plain = name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'))
        && name.starts_with(|first: char| !first.is_ascii_digit());
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// The parts of a name such as `public."My table"`.
fn split(name: &str) -> Vec<String> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut letters = name.trim().chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push(letter),
            '.' => parts.push(std::mem::take(&mut part)),
            _ => part.push(letter.to_ascii_lowercase()),
        }
    }
    parts.push(part);
    parts
}

struct Function {
    name: &'static str,
    gives: Gives,
    body: Body,
    signature: Signature,
    facts: Arc<Facts>,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        let numbered = || Type::Struct(["x", "n"].map(|name| Column::new(name, Type::BigInt)).into());
        let ty = match self.gives {
            Gives::Text => Type::String,
            Gives::Integer => Type::BigInt,
            Gives::Boolean => Type::Boolean,
            Gives::Texts => Type::Array(Box::new(Type::String)),
            Gives::Numbered => Type::Array(Box::new(numbered())),
        };
        Ok(ty.to_arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let results = arguments(&call)?.into_iter().map(|row| json!({"result": (self.body)(&self.facts, &row)}));
        let schema = Arc::new(Schema::new(vec![Field::new("result", call.return_type().clone(), true)]));
        let mut decoder = ReaderBuilder::new(Arc::clone(&schema)).build_decoder()?;
        decoder.serialize(&results.collect_vec())?;
        let batch = decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema));
        Ok(ColumnarValue::Array(Arc::clone(batch.column(0))))
    }
}

/// An array for each row.
fn arguments(call: &ScalarFunctionArgs) -> Result<Vec<Value>> {
    if call.args.is_empty() || call.number_rows == 0 {
        return Ok(vec![Value::Null; call.number_rows]);
    }
    let columns = call.args.iter().zip(0..).map(|(value, at)| Ok((format!("{at}"), value.to_array(call.number_rows)?)));
    let mut writer: ArrayWriter<_> = arrow::json::WriterBuilder::new().with_explicit_nulls(true).build(Vec::new());
    writer.write(&RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)?;
    writer.finish()?;
    let rows: Vec<Map<_, _>> =
        serde_json::from_slice(&writer.into_inner()).map_err(|error| exec_datafusion_err!("{error}"))?;
    Ok(rows.into_iter().map(|row| row.into_values().collect()).collect())
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
