//! The store as one query sees it.

use std::fmt;
use std::sync::Arc;

use afterimage_history::{Snapshot, Table};
use afterimage_model::{Catalog, Micros, Relation, RelationId, time};
use afterimage_sql::is_staged;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::QueryError;
use crate::error::Result;
use crate::timeline::Derived;

/// The compiled definitions of derived tables, kept while the catalog stays the same.
#[derive(Default)]
pub struct Plans(Mutex<(Arc<Catalog>, Compiled)>);

type Compiled = Arc<Mutex<HashMap<RelationId, Arc<Derived>>>>;

#[derive(Clone)]
pub struct View {
    pub snapshot: Arc<Snapshot>,
    compiled: Compiled,
}

impl View {
    pub fn new(snapshot: Arc<Snapshot>, plans: &Plans) -> Self {
        let (catalog, compiled) = &mut *plans.0.lock();
        if catalog != snapshot.catalog() {
            *compiled = Compiled::default();
        }
        *catalog = Arc::clone(snapshot.catalog());
        Self { snapshot, compiled: Arc::clone(compiled) }
    }

    pub fn relations(&self) -> Vec<&Relation> {
        self.snapshot.catalog().declared().collect()
    }

    pub fn find(&self, name: &str) -> Result<&Relation> {
        self.snapshot
            .catalog()
            .find(name)
            .ok_or_else(|| QueryError::wrong(format!("there is no table {name}; SHOW TABLES lists them")))
    }

    pub fn table(&self, relation: &Relation) -> Result<Table> {
        Ok(self.snapshot.table(relation.id)?)
    }

    /// `None` for a source table or a stream, which are stored in source time.
    pub fn derived(&self, relation: &Relation) -> Result<Option<Arc<Derived>>> {
        if relation.has_source_time() {
            return Ok(None);
        }
        let mut compiled = self.compiled.lock();
        if !compiled.contains_key(&relation.id) {
            compiled.insert(relation.id, Arc::new(Derived::compile(self.snapshot.catalog(), relation)?));
        }
        Ok(compiled.get(&relation.id).cloned())
    }

    /// Whether its past can be had only by running its query again, for one time at once.
    pub fn is_recomputed(&self, relation: &Relation) -> Result<bool> {
        if is_staged(self.snapshot.catalog(), relation) {
            return Ok(!relation.has_source_time());
        }
        let Some(derived) = self.derived(relation)? else { return Ok(false) };
        derived.tables().try_fold(false, |any, input| Ok(any || self.is_recomputed(self.find(input)?)?))
    }

    /// The earliest source time that can be read. A derived table's past reaches back only as far as its inputs'.
    pub fn horizon(&self, relation: &Relation) -> Result<Option<Micros>> {
        let own = relation.retention_micros.map(|kept| time::now().saturating_sub(kept));
        if self.is_recomputed(relation)? {
            return Ok(own);
        }
        let Some(derived) = self.derived(relation)? else { return Ok(self.table(relation)?.horizon()) };
        derived.tables().try_fold(own, |horizon, input| Ok(horizon.max(self.horizon(self.find(input)?)?)))
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "commit {}", self.snapshot.number())
    }
}
