//! The plan of a pipeline file.

use std::collections::BTreeMap;

use afterimage_model::{Catalog, Relation};
use datafusion::sql::sqlparser::tokenizer::Location;

use crate::{Derivation, Home, Input, Mirror, Operator, Settings, SinkSpec, SourceSpec};

/// A pipeline file that is whole and can run.
#[derive(Clone)]
pub struct Pipeline {
    /// In the file's order, so a table follows those that it reads.
    pub tables: Vec<Table>,
    pub sinks: Vec<SinkSpec>,
    pub(crate) text: String,
    /// As they stand at the file's end.
    pub(crate) settings: Settings,
    /// By name, once it is spread over shards.
    pub(crate) homes: BTreeMap<String, Home>,
    /// The catalog that all shards have, once it has been agreed on.
    pub(crate) agreed: Option<Catalog>,
}

#[derive(Clone)]
pub struct Table {
    /// Its ids are 0, and any mark is empty, until [`Pipeline::bind`].
    pub relation: Relation,
    pub body: Body,
    pub(crate) at: Location,
}

#[allow(clippy::large_enum_variant, reason = "a pipeline has few tables")]
#[derive(Clone)]
pub enum Body {
    Source(SourceSpec),
    Derived(Box<Derivation>),
    /// The next table holds its state.
    Operator(Box<Operator>),
    State,
    Mirror(Box<Mirror>),
}

impl Body {
    pub fn operator(&self) -> Option<&Operator> {
        match self {
            Body::Operator(operator) => Some(operator),
            _ => None,
        }
    }

    /// Each use of another relation.
    pub fn reads(&self) -> Vec<&Input> {
        match self {
            Body::Derived(derivation) => derivation.join.inputs.iter().collect(),
            Body::Operator(operator) => operator.reads().collect(),
            Body::Mirror(mirror) => vec![&mirror.of],
            Body::Source(_) | Body::State => Vec::new(),
        }
    }
}
