//! The SQL dialect, and the plan of a pipeline file.
//!
//! [`Pipeline::parse`] checks a whole file and plans its derived tables; it refuses what cannot be kept up
//! incrementally. [`Pipeline::bind`] then fits it onto a store's catalog. Queries share the dialect through
//! [`parse_statement`], [`resolve_names`] and [`session_builder`]. Nothing here reads data.
//!
//! ```
//! use afterimage_sql::Pipeline;
//!
//! let text = "CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH (FILE = 't.jsonl', VALUE_FORMAT = 'JSON');
//!             CREATE TABLE big AS SELECT n, id FROM t WHERE n > 9;";
//! let pipeline = Pipeline::parse(text, ".".as_ref(), &|_| None)?;
//! assert_eq!(pipeline.tables[1].relation.schema.key, [1]);
//! # Ok::<(), afterimage_sql::SqlError>(())
//! ```

mod arithmetic;
mod columns;
mod database;
mod derived;
mod dialect;
mod error;
mod evolve;
mod expressions;
mod failures;
mod files;
mod formats;
mod join_order;
mod join_plan;
mod ksql;
mod limits;
mod listed;
mod mongodb;
mod names;
mod operator;
mod options;
mod pipeline;
mod published;
mod push;
mod session;
mod settings;
mod shards;
mod sink;
mod source;
mod stages;
mod statements;
mod stored;
#[cfg(test)]
mod tests;

pub use database::TableName;
pub use derived::{Derivation, inputs_of, is_staged, plan_derived, plan_recomputed, stages_of, window_of};
pub use dialect::{parse_statement, split_statements};
pub use error::SqlError;
pub use evolve::{Binding, Change, inherit_columns};
pub use expressions::{columns_read, compile};
pub use failures::{isolate_failures, or_null, with_null_for_failures};
pub use files::{CompleteBy, FileOptions, MaxDelete};
pub use formats::{KeyFormat, Spelling, ValueFormat};
pub use join_plan::{Input, JoinKind, JoinPlan, Link, Step};
pub use limits::{MAX_TEXT_BYTES, check_tokens, check_tree};
pub use listed::Listed;
pub use mongodb::{MongoCollection, MongoSnapshot};
pub use names::resolve_names;
pub use operator::{Aggregate, Call, End, Flow, FlowStep, Function, Operator, Pair, Root, Shape, Window};
pub use pipeline::{Body, Pipeline, Table};
pub use push::PushQuery;
pub use session::{base_session, session_builder};
pub use settings::{Secret, Settings};
pub use shards::{Home, Mirror};
pub use sink::{Destination, Feed, SinkSpec, Topic, TopicKeyFormat, TopicValueFormat, Tuning};
pub use source::{DecimalHandling, FileFormat, Generator, Origin, SourceSpec, Start, TimeColumn};
pub use statements::ColumnLookup;
