//! The forms in which a table can be queried, each cut from its timeline.

mod changes;
mod rejects;
mod versions;

use std::fmt;
use std::sync::Arc;

use afterimage_history::KeyRange;
use afterimage_model::{Column, Micros, Relation, Schema, Type, time};
use arrow::array::{Array, ArrayRef, TimestampMicrosecondArray, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::SchemaRef;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::Expr;

use self::changes::Changes;
use self::rejects::Rejects;
use self::versions::Versions;
use crate::error::Result;
use crate::timeline::{Reader, Request, Timeline, Window};
use crate::view::View;

/// Takes the columns of a batch, and its number of rows.
type Emit<'a> = &'a mut dyn FnMut(Vec<ArrayRef>, usize) -> Result<()>;

const BATCH_ROWS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Form {
    Present,
    AsOf(Micros),
    Published(Micros),
    Versions,
    Changes,
    Diff(Micros, Micros),
    /// `system.rejects`.
    Rejects,
}

impl Form {
    pub fn schema(self, table: &Schema) -> SchemaRef {
        let extra =
            |columns: &[(&str, Type)]| columns.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect();
        let key = || table.key_columns().cloned().collect();
        let columns: [Vec<_>; 2] = match self {
            Form::Present | Form::AsOf(_) | Form::Published(_) => return table.to_arrow(),
            Form::Versions => [table.columns.clone(), extra(&versions::COLUMNS)],
            Form::Changes => [key(), changes::OF_CHANGES.map(changes::Part::column).into()],
            Form::Diff(..) => [key(), changes::OF_DIFF.map(changes::Part::column).into()],
            Form::Rejects => [Vec::new(), extra(&rejects::COLUMNS)],
        };
        Schema { columns: columns.concat(), key: Vec::new() }.to_arrow()
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Form::Present | Form::Rejects => f.write_str("now"),
            Form::AsOf(at) => write!(f, "as of {}", time::format(at)),
            Form::Published(at) => write!(f, "published by {}", time::format(at)),
            Form::Versions => f.write_str("versions"),
            Form::Changes => f.write_str("changes"),
            Form::Diff(from, to) => write!(f, "from {} to {}", time::format(from), time::format(to)),
        }
    }
}

/// A form, narrowed to what one query reads of it.
pub struct Cut {
    pub reader: Reader,
    shape: Shape,
}

enum Shape {
    Rows(Vec<usize>),
    Versions(Versions),
    Changes(Changes),
    Rejects(Rejects),
}

impl Cut {
    pub fn new(
        view: &View,
        relation: &Relation,
        form: Form,
        projection: Vec<usize>,
        filters: &[Expr],
        runtime: &RuntimeEnv,
    ) -> Result<Self> {
        let request = |window, with_causes| Request { view, pool: &runtime.memory_pool, window, with_causes };
        let stored = |window| Reader::stored(request(window, false), relation);
        let past =
            |window, causes, columns: &[usize]| Reader::in_source_time(request(window, causes), relation, columns);
        let (reader, shape) = match form {
            Form::Present => (stored(Window::At(Micros::MAX))?, Shape::Rows(projection)),
            Form::Published(time) => (stored(Window::CommittedBy(time))?, Shape::Rows(projection)),
            Form::AsOf(time) => (past(Window::At(time), false, &projection)?, Shape::Rows(projection)),
            Form::Versions => {
                let versions = Versions::new(relation, projection, view.horizon(relation)?);
                (past(versions.window(), versions.shows_causes(), versions.reads())?, Shape::Versions(versions))
            }
            Form::Changes => {
                let changes = Changes::over_time(&relation.schema, &projection, filters, view.horizon(relation)?);
                (past(changes.window(), changes.shows_causes(), &changes.reads())?, Shape::Changes(changes))
            }
            Form::Diff(from, to) => {
                let changes = Changes::of_pair(&relation.schema, &projection, filters);
                (past(Window::Pair(from, to), false, &changes.reads())?, Shape::Changes(changes))
            }
            Form::Rejects => (stored(Window::Since(Micros::MAX))?, Shape::Rejects(Rejects::new(view, projection))),
        };
        Ok(Self { reader, shape })
    }

    pub fn read(&self, portion: &[KeyRange], emit: Emit) -> Result<()> {
        self.reader.read(portion, &mut |timeline| match &self.shape {
            Shape::Rows(columns) => rows(&timeline, columns, emit),
            Shape::Versions(versions) => versions.cut(&timeline, emit),
            Shape::Changes(changes) => changes.cut(&timeline, emit),
            Shape::Rejects(rejects) => rejects.cut(&timeline, emit),
        })
    }
}

fn rows(timeline: &Timeline, columns: &[usize], emit: Emit) -> Result<()> {
    timeline.spans.chunks(BATCH_ROWS).try_for_each(|spans| emit(timeline.gather(columns, spans)?, spans.len()))
}

/// Row by row; NULL equals NULL.
fn differing(old: &dyn Array, new: &dyn Array) -> Result<BooleanBuffer> {
    if !old.data_type().is_nested() {
        return Ok(distinct(&old, &new)?.into_parts().0);
    }
    let compare = make_comparator(old, new, SortOptions::default())?;
    Ok(BooleanBuffer::collect_bool(old.len(), |row| compare(row, row).is_ne()))
}

pub fn timestamps(times: impl IntoIterator<Item = Option<Micros>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter(times).with_data_type(Type::TIMESTAMP.to_arrow()))
}
