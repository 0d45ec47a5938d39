//! The relations of a store. Part of the stored format.

use serde::{Deserialize, Serialize};

use crate::{Micros, Schema, find_name};

/// Unique in the store and never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelationId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    /// A relation follows those that it reads.
    pub relations: Vec<Relation>,
    /// The greatest id ever given to a relation, a column or a nested field.
    pub last_id: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relation {
    pub id: RelationId,
    pub name: String,
    pub schema: Schema,
    pub definition: Definition,
    /// How long past versions are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention_micros: Option<Micros>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Source {
        /// Where it is read from, for people. It holds no secret.
        origin: String,
        /// The column that says who made a change.
        actor: Option<usize>,
        /// Where the pipeline also writes to this source's topic: what tells its own messages from all others.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mark: Option<String>,
    },
    Derived {
        /// The `SELECT` that defines it.
        sql: String,
    },
    /// A stage of a derived relation's query, or the state of an operator. Users do not see it.
    Internal {
        /// The derived relation that it serves.
        owner: String,
        /// Changes when its rows would come to mean something else.
        fingerprint: String,
    },
    /// What one shard needs of a relation's rows in all shards. Users do not see it.
    Mirror { of: String },
}

impl Catalog {
    pub fn find(&self, name: &str) -> Option<&Relation> {
        find_name(self.declared().map(|relation| relation.name.as_str()), name).and_then(|at| self.declared().nth(at))
    }

    /// The relations that the pipeline names.
    pub fn declared(&self) -> impl Iterator<Item = &Relation> + Clone {
        self.relations.iter().filter(|relation| !relation.is_internal())
    }

    pub fn get(&self, id: RelationId) -> Option<&Relation> {
        self.relations.iter().find(|relation| relation.id == id)
    }
}

impl Definition {
    /// For people.
    pub fn text(&self) -> &str {
        let (Self::Source { origin: text, .. }
        | Self::Derived { sql: text }
        | Self::Mirror { of: text }
        | Self::Internal { owner: text, .. }) = self;
        text
    }
}

impl Relation {
    pub fn is_source(&self) -> bool {
        matches!(self.definition, Definition::Source { .. })
    }

    pub fn is_internal(&self) -> bool {
        matches!(self.definition, Definition::Internal { .. } | Definition::Mirror { .. })
    }

    pub fn is_mirror(&self) -> bool {
        matches!(self.definition, Definition::Mirror { .. })
    }

    /// Whether its stored rows carry their source's time, and not that of their commit.
    pub fn has_source_time(&self) -> bool {
        self.is_source() || self.is_mirror() || self.schema.is_stream()
    }

    pub fn mark(&self) -> Option<&str> {
        match &self.definition {
            Definition::Source { mark, .. } => mark.as_deref(),
            _ => None,
        }
    }

    pub fn actor(&self) -> Option<usize> {
        match self.definition {
            Definition::Source { actor, .. } => actor,
            _ => None,
        }
    }
}
