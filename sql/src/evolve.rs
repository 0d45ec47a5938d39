//! Fits an edited pipeline onto the catalog that a store already has.

use std::fmt;

use afterimage_model::{Catalog, Column, Definition, Relation, RelationId, Role, Schema, Type};
use uuid::Uuid;

use crate::{Body, Operator, Pipeline, SqlError, Table, is_staged};

/// The catalog that running a pipeline would commit, and how it differs from the stored one.
pub struct Binding {
    pub catalog: Catalog,
    pub changes: Vec<Change>,
    /// The derived tables whose rows must be worked out from their inputs.
    pub rebuilt: Vec<RelationId>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    AddTable {
        table: String,
    },
    AddColumn {
        table: String,
        column: String,
    },
    Widen {
        table: String,
        column: String,
        to: String,
    },
    Rebuild {
        table: String,
    },
    /// A derived stream keeps its records, and new ones follow its new definition.
    Continue {
        table: String,
    },
    /// A derived table that the file no longer declares.
    Drop {
        table: String,
    },
    /// A source table that the file no longer declares: it keeps its history, and is not read.
    Retire {
        table: String,
    },
}

impl Pipeline {
    /// Gives each relation, column and field its id. Refuses an edit that would lose history.
    pub fn bind(&mut self, stored: &Catalog) -> Result<Binding, SqlError> {
        // A shard that has missed edits may have a relation that was since dropped and made anew.
        let mut stored = stored.clone();
        stored.relations.retain(|old| self.agreed.as_ref().is_none_or(|agreed| agreed.get(old.id).is_some()));
        let stored = &stored;
        let mut binder = Binder { last_id: stored.last_id, changes: Vec::new() };
        let mut rebuilt = Vec::new();
        let (mut altered, mut renewed) = (Vec::<String>::new(), Vec::<String>::new());
        let mut drops_state = false;
        for at in 0..self.tables.len() {
            let state = self.tables.get(at + 1).map(|state| state.relation.clone());
            let forgetful = self.forgetful_input(&self.tables[at], stored);
            let table = &mut self.tables[at];
            let reads = |names: &[String]| table.body.reads().iter().any(|input| names.contains(&input.table));
            let (reads_altered, reads_renewed) = (reads(&altered), reads(&renewed));
            let relation = &mut table.relation;
            let old = match relation.is_internal() {
                true if relation.is_mirror() => {
                    stored.relations.iter().find(|old| old.name == relation.name && !reads_renewed)
                }
                true => same_internal(stored, relation).filter(|_| !std::mem::take(&mut drops_state)),
                false => stored.find(&relation.name).filter(|old| old.is_source() || !relation.is_source()),
            };
            let placed = |error: SqlError| error.at(table.at).within(&self.text);
            if self.agreed.is_none() {
                binder.relation(relation, old).map_err(placed)?;
            }
            let is_altered = old.is_none_or(|old| old.schema != relation.schema);
            let is_rebuilt = match &table.body {
                Body::Derived(_) => {
                    is_altered || reads_altered || old.is_some_and(|old| old.definition != relation.definition)
                }
                // Its state is laid out by the columns that it reads, so the others may change freely.
                Body::Operator(_) => {
                    old.is_none() || reads_renewed || state.is_some_and(|state| same_internal(stored, &state).is_none())
                }
                Body::Mirror(_) => old.is_none(),
                Body::Source(_) | Body::State => false,
            };
            drops_state = is_rebuilt && table.body.operator().is_some();
            let keeps_records = old.is_some() && relation.schema.is_stream();
            if is_rebuilt && keeps_records && table.body.operator().is_some_and(Operator::remembers_records) {
                let why = "a stream with LAG or WITHIN cannot be edited, since it would forget the records so far";
                return Err(placed(SqlError::new(format!("{why}; undo that, or give it a new name"))));
            }
            if let Some(stream) = forgetful.filter(|_| is_rebuilt && self.agreed.is_none()) {
                return Err(placed(SqlError::new(format!(
                    "this aggregate cannot be worked out again, since the RETENTION of {stream} removes records that \
                     it has counted; undo the edit, or give it a new name"
                ))));
            }
            if is_rebuilt {
                rebuilt.push(relation.id);
                let table = relation.name.clone();
                let change = if keeps_records { Change::Continue { table } } else { Change::Rebuild { table } };
                binder.changes.extend(old.filter(|old| !old.is_internal()).map(|_| change));
            }
            altered.extend(is_altered.then(|| relation.name.clone()));
            renewed.extend(old.is_none().then(|| relation.name.clone()));
        }

        let mut relations = Vec::new();
        for old in stored.declared().filter(|old| self.tables.iter().all(|table| table.relation.id != old.id)) {
            let table = old.name.clone();
            binder.changes.push(if old.is_source() { Change::Retire { table } } else { Change::Drop { table } });
            relations.extend(old.is_source().then(|| old.clone()));
        }
        relations.extend(self.tables.iter().map(|table| table.relation.clone()));
        Ok(match self.agreed.clone() {
            Some(catalog) => Binding { catalog, changes: Vec::new(), rebuilt },
            None => {
                Binding { catalog: Catalog { relations, last_id: binder.last_id }, changes: binder.changes, rebuilt }
            }
        })
    }

    /// A stream that does not keep all its records, if `table` aggregates one for a relation that the store has.
    fn forgetful_input(&self, table: &Table, stored: &Catalog) -> Option<String> {
        let operator = table.body.operator().filter(|operator| operator.aggregate().is_some())?;
        let owner = match &table.relation.definition {
            Definition::Internal { owner, .. } => owner,
            _ => &table.relation.name,
        };
        stored.find(owner).filter(|old| is_staged(stored, old))?;
        let mut inputs = operator.reads().filter_map(|input| {
            let read = &self.tables.iter().find(|read| read.relation.name == input.table)?.relation;
            stored.find(if let Definition::Mirror { of } = &read.definition { of } else { &read.name })
        });
        inputs.find(|it| it.schema.is_stream() && it.retention_micros.is_some()).map(|it| it.name.clone())
    }

    /// Keeps the ids that [`Pipeline::bind`] has given, whichever shard's catalog it is fitted onto next.
    pub fn agree_on(&mut self, catalog: Catalog) {
        self.agreed = Some(catalog);
    }

    pub fn agreed(&self) -> Option<&Catalog> {
        self.agreed.as_ref()
    }
}

/// An internal relation is kept only while nothing about it changes.
fn same_internal<'a>(stored: &'a Catalog, new: &Relation) -> Option<&'a Relation> {
    let types =
        |relation: &Relation| relation.schema.columns.iter().map(|column| column.ty.to_arrow()).collect::<Vec<_>>();
    stored.relations.iter().find(|old| {
        (&old.name, &old.definition, &old.schema.key, types(old))
            == (&new.name, &new.definition, &new.schema.key, types(new))
    })
}

/// The columns of a table that takes them from its database: the stored ones stay, and widen where they can.
pub fn inherit_columns(mut stored: Schema, found: Schema) -> Schema {
    for column in found.columns {
        match stored.find(&column.name).map(|at| &mut stored.columns[at]) {
            Some(old) if widens(&old.ty, &column.ty) => old.ty = column.ty,
            Some(_) => {}
            None => stored.columns.push(column),
        }
    }
    stored
}

struct Binder {
    last_id: u32,
    changes: Vec<Change>,
}

impl Binder {
    fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn relation(&mut self, new: &mut Relation, old: Option<&Relation>) -> Result<(), SqlError> {
        let table = new.name.clone();
        if let Definition::Source { mark: Some(mark), .. } = &mut new.definition {
            *mark = old.and_then(Relation::mark).map_or_else(|| Uuid::new_v4().simple().to_string(), str::to_owned);
        }
        let Some(old) = old else {
            new.id = RelationId(self.next_id());
            self.assign_ids(&mut new.schema.columns, &[]);
            self.changes.extend((!new.is_internal()).then_some(Change::AddTable { table }));
            return Ok(());
        };
        let refuse = |what: String| {
            Err(SqlError::new(format!("{what}, which would lose its history; undo that, or give the table a new name")))
        };
        if old.is_source() && !new.is_source() {
            return refuse(format!("{table} is a source table in the store and a derived one here"));
        }
        new.id = old.id;
        self.assign_ids(&mut new.schema.columns, &old.schema.columns);
        let same_key = new.schema.key.len() == old.schema.key.len()
            && new.schema.key_columns().zip(old.schema.key_columns()).all(|(new, old)| keeps_key_bytes(old, new));
        if !same_key {
            return refuse(format!("the key of {table} has changed"));
        }
        if !new.has_source_time() || new.is_mirror() {
            return Ok(());
        }
        for old in &old.schema.columns {
            match Column::find(&new.schema.columns, &old.name).map(|at| &new.schema.columns[at]) {
                None if old.role == Role::Hidden => {}
                None => return refuse(format!("the column {table}.{} is gone", old.name)),
                Some(new) if new.id != old.id => {
                    return refuse(format!(
                        "{table}.{} is narrowed or changed from {} to {}",
                        old.name, old.ty, new.ty
                    ));
                }
                Some(new) if new.ty.to_arrow() != old.ty.to_arrow() => {
                    let (table, column) = (table.clone(), new.name.clone());
                    self.changes.push(Change::Widen { table, column, to: new.ty.to_string() });
                }
                Some(_) => {}
            }
        }
        let added = new.schema.columns.iter().filter(|new| old.schema.columns.iter().all(|old| old.id != new.id));
        self.changes.extend(added.map(|new| Change::AddColumn { table: table.clone(), column: new.name.clone() }));
        Ok(())
    }

    /// A column keeps its id while its type holds every value that it held.
    fn assign_ids(&mut self, columns: &mut [Column], old_columns: &[Column]) {
        let heirs: Vec<_> = old_columns.iter().map(|old| Column::find(columns, &old.name)).collect();
        for (at, column) in columns.iter_mut().enumerate() {
            let old = heirs.iter().position(|heir| *heir == Some(at)).map(|old| &old_columns[old]);
            let old = old.filter(|old| widens(&old.ty, &column.ty));
            column.id = old.map_or_else(|| self.next_id(), |old| old.id);
            self.assign_nested_ids(&mut column.ty, old.map(|old| &old.ty));
        }
    }

    fn assign_nested_ids(&mut self, ty: &mut Type, old: Option<&Type>) {
        match (ty, old) {
            (Type::Struct(fields), Some(Type::Struct(old))) => self.assign_ids(fields, old),
            (Type::Struct(fields), _) => self.assign_ids(fields, &[]),
            (Type::Array(item) | Type::Map(item), Some(Type::Array(old) | Type::Map(old))) => {
                self.assign_nested_ids(item, Some(old));
            }
            (Type::Array(item) | Type::Map(item), _) => self.assign_nested_ids(item, None),
            _ => {}
        }
    }
}

fn keeps_key_bytes(old: &Column, new: &Column) -> bool {
    old.id == new.id && scale(&old.ty) == scale(&new.ty) && (!old.ty.is_nested() || old.ty == new.ty)
}

/// The digits after the point, of an exact number.
fn scale(ty: &Type) -> Option<u8> {
    match ty {
        Type::Decimal { scale, .. } => Some(*scale),
        _ => ty.is_integer().then_some(0),
    }
}

fn widens(old: &Type, new: &Type) -> bool {
    if let (Some(old_scale), Some(new_scale)) = (scale(old), scale(new)) {
        let Some(((old_least, old_most), (least, most))) = old.integer_range().zip(new.integer_range()) else {
            return false;
        };
        let factor = new_scale.checked_sub(old_scale).map(|digits| 10_i128.pow(digits.into()));
        return factor.is_some_and(|factor| least / factor <= old_least && old_most <= most / factor);
    }
    match (old, new) {
        (Type::Float, Type::Double) | (Type::Timestamp { .. }, Type::Timestamp { .. }) => true,
        (Type::Array(old), Type::Array(new)) | (Type::Map(old), Type::Map(new)) => widens(old, new),
        (Type::Struct(old), Type::Struct(new)) => {
            old.iter().all(|old| Column::find(new, &old.name).is_some_and(|at| widens(&old.ty, &new[at].ty)))
        }
        _ => old == new,
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Change::AddTable { table } => write!(f, "add {table}"),
            Change::AddColumn { table, column } => write!(f, "add the column {table}.{column}"),
            Change::Widen { table, column, to } => write!(f, "widen {table}.{column} to {to}"),
            Change::Rebuild { table } => write!(f, "rebuild {table} from the store"),
            Change::Continue { table } => write!(f, "keep the records of {table}, and make new ones by its new query"),
            Change::Drop { table } => write!(f, "drop the derived table {table}"),
            Change::Retire { table } => write!(f, "keep the history of {table} without reading its source"),
        }
    }
}
