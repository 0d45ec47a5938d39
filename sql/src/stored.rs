//! The plan of some of a store's derived tables, from its catalog alone.

use afterimage_model::{Catalog, Relation, RelationId};
use datafusion::sql::sqlparser::tokenizer::Location;

use crate::derived::{plan_query, stored_query};
use crate::stages::Stager;
use crate::{Body, Pipeline, SourceSpec, SqlError, Table};

impl Pipeline {
    /// The derived tables `wanted`, which read no stream, with their stages. What else they read stands as a source
    /// with no messages. All have their stored ids.
    pub fn of_stored(catalog: &Catalog, wanted: &[RelationId]) -> Result<Self, SqlError> {
        let (mut tables, at) = (Vec::<Table>::new(), Location::empty());
        let stored = |name: &str| -> Result<Relation, SqlError> {
            let found = catalog.relations.iter().find(|relation| relation.name == name).cloned();
            found.ok_or_else(|| SqlError::new(format!("the store has no {name}; run the pipeline first")))
        };
        for relation in catalog.declared().filter(|relation| wanted.contains(&relation.id)) {
            let (query, clauses) = stored_query(relation)?;
            let logical = plan_query(catalog, query, &clauses, |_| ())?;
            let mut stager = Stager::new((catalog, &[]), (&relation.name, at), (&logical, &clauses), String::new())?;
            let body = stager.table()?.body;
            for table in stager.into_tables(Some(Table { relation: relation.clone(), body, at })) {
                for input in table.body.reads() {
                    if tables.iter().all(|known| known.relation.name != input.table) {
                        tables.push(Table {
                            relation: stored(&input.table)?,
                            body: Body::Source(SourceSpec::empty()),
                            at,
                        });
                    }
                }
                tables.push(Table { relation: stored(&table.relation.name)?, ..table });
            }
        }
        let (sinks, text, settings, homes, agreed) = Default::default();
        Ok(Pipeline { tables, sinks, text, settings, homes, agreed })
    }
}
