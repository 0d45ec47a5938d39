//! What each outside system must do for a sink.

use std::sync::Arc;

use afterimage_model::{Micros, Row};
use afterimage_sql::{Destination, SinkSpec};

use crate::error::Result;
use crate::shape::{Item, Shape};

/// How the target names a row, in its own terms.
pub(crate) type Id = Vec<u8>;

/// Gets each row that a target holds and the digest of its value, or `None` where it has since been deleted.
pub(crate) type Listing<'a> = &'a mut dyn FnMut(Id, Option<u64>);

/// Every call returns within a few times the sink's `TIMEOUT`.
pub(crate) trait Target: Send + Sync {
    /// How many batches may be under way at once, and the default size of one.
    fn capacity(&self) -> Capacity;

    /// Whether the index, topic or collection is there. It changes nothing.
    fn exists(&self) -> Result<bool>;

    /// Changes when it is deleted and made again. `None` where it is missing, or that cannot be told.
    fn identity(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// What `check` should warn of. It changes nothing.
    fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Makes it ready for rows of the sink's shape. It must precede [`Target::send`].
    fn prepare(&self, exists: bool) -> Result<()>;

    /// Gives one verdict for each item. Items of one id take effect in order. After an error any of them may have
    /// landed, so they will be sent again.
    fn send(&self, batch: Batch<'_>) -> Result<Vec<Verdict>>;

    /// The id under which a row is written, and the digest that [`Target::list`] gives for it.
    fn identify(&self, item: &Item) -> (Id, u64);

    /// For people.
    fn describe(&self, id: &Id) -> String {
        String::from_utf8_lossy(id).into_owned()
    }

    fn list(&self, each: Listing<'_>) -> Result<()>;

    /// Removes rows that the table does not have.
    fn remove(&self, ids: &[Id], as_of: Micros) -> Result<()>;

    /// Searches for all that was written for some of the table's keys, where the store can no longer tell under
    /// which ids. The rows come from [`Shape::row_of_key`].
    fn find(&self, rows: &[Row]) -> Result<Vec<Id>>;
}

#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub lanes: usize,
    pub batch_rows: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub items: &'a [&'a Item],
    /// The time of the commit from which they were read. It never steps back.
    pub as_of: Micros,
    /// Some may have been sent before.
    pub may_repeat: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It is durable.
    Taken,
    /// Send it again. A target that says so must say so of every later item of its id.
    Later(String),
    /// It will never be taken.
    Refused(String),
    /// The target holds the row as of this later time.
    Superseded(Micros),
}

/// Sends nothing yet.
pub(crate) fn open(spec: &SinkSpec, shape: &Arc<Shape>) -> Result<Box<dyn Target>> {
    Ok(match &spec.destination {
        Destination::Index { index } => Box::new(crate::elasticsearch::Index::open(spec, shape, index, false)?),
        Destination::DataStream { stream } => Box::new(crate::elasticsearch::Index::open(spec, shape, stream, true)?),
        Destination::Topic(topic) => Box::new(crate::kafka::Publisher::open(spec, shape, topic)?),
        Destination::Collection { database, collection } => {
            Box::new(crate::mongodb::Collection::open(spec, shape, database, collection)?)
        }
    })
}
