//! Reads a table's timeline for one query, with only the inputs and columns that the query needs.

use std::fmt;
use std::sync::Arc;

use afterimage_history::{KeyRange, Table};
use afterimage_model::{Relation, Schema};
use arrow::array::ArrayRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use itertools::Itertools;
use parking_lot::Mutex;

use super::derived::{Derived, Step};
use super::join::{Join, Side, SideBuilder, join_values};
use super::stored::{self, Grain};
use super::{Timeline, Window, keys_of};
use crate::error::Result;
use crate::view::View;

/// So few left rows look their matches up by key, however small the right side is.
const FEW_ROWS: usize = 256;
/// A right side is held whole if it takes less than this share of the query memory.
const SHARE_OF_MEMORY: usize = 8;

type Each<'a> = &'a mut dyn FnMut(Timeline) -> Result<()>;

/// What holds for all the tables that one scan reads.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub view: &'a View,
    pub pool: &'a Arc<dyn MemoryPool>,
    pub window: Window,
    pub with_causes: bool,
}

pub struct Reader {
    name: String,
    window: Window,
    source: Source,
}

enum Source {
    Stored {
        table: Table,
        grain: Grain,
        with_causes: bool,
    },
    /// A join that the query has no use for is `None`.
    Derived {
        derived: Arc<Derived>,
        root: Box<Reader>,
        rights: Vec<Option<Right>>,
    },
}

struct Right {
    reader: Reader,
    schema: Schema,
    columns: Vec<usize>,
    /// Whether it is small enough to be read once for all portions.
    fits: bool,
    whole: Mutex<Option<Arc<Side>>>,
    memory: MemoryReservation,
}

impl Reader {
    /// Reads the versions stored for the table itself. For a derived one, those are what was published.
    pub fn stored(request: Request, relation: &Relation) -> Result<Self> {
        Self::of_versions(request, relation, Grain::Every)
    }

    /// Reads the table in source time. Only `columns` may be gathered from its timelines.
    pub fn in_source_time(request: Request, relation: &Relation, columns: &[usize]) -> Result<Self> {
        if relation.has_source_time() {
            return Self::stored(request, relation);
        }
        // Which change is the cause must not depend on which columns the query shows.
        let all = (0..relation.schema.columns.len()).collect_vec();
        Self::input(request, relation, if request.with_causes { &all } else { columns })
    }

    fn input(request: Request, relation: &Relation, columns: &[usize]) -> Result<Self> {
        let Some(derived) = request.view.derived(relation)? else {
            // A change that nothing reads must not pass for the cause of another in the same instant.
            let partly_read = request.with_causes && columns.len() < relation.schema.columns.len();
            let grain = if partly_read { Grain::Touching(columns.to_vec()) } else { Grain::Instant };
            return Self::of_versions(request, relation, grain);
        };
        let needs = derived.needs(columns);
        let root = request.view.find(&derived.inputs[0].table)?;
        let root = Box::new(Self::input(request, root, needs[0].as_deref().unwrap_or_default())?);
        let rights = derived.tables().zip(needs).skip(1).map(|(table, columns)| {
            columns.map(|columns| Right::new(request, request.view.find(table)?, columns)).transpose()
        });
        let source = Source::Derived { root, rights: rights.try_collect()?, derived };
        Ok(Self { name: relation.name.clone(), window: request.window, source })
    }

    fn of_versions(request: Request, relation: &Relation, grain: Grain) -> Result<Self> {
        let table = request.view.table(relation)?;
        let table = match request.window {
            Window::At(time) => table.until(time),
            Window::Pair(first, second) => table.until(first.max(second)),
            Window::CommittedBy(_) | Window::Since(_) => table,
        };
        let source = Source::Stored { table, grain, with_causes: request.with_causes };
        Ok(Self { name: relation.name.clone(), window: request.window, source })
    }

    /// The stored table whose portions [`Reader::read`] takes.
    pub fn base(&self) -> &Table {
        match &self.source {
            Source::Stored { table, .. } => table,
            Source::Derived { root, .. } => root.base(),
        }
    }

    /// A derived table's key begins with its root's, so this many of its first columns find rows of the base.
    pub fn seekable_columns(&self) -> usize {
        self.base().schema().key.len()
    }

    pub fn read(&self, portion: &[KeyRange], each: Each) -> Result<()> {
        match &self.source {
            Source::Stored { table, grain, with_causes } => {
                let width = table.schema().columns.len();
                each(stored::timeline(table.read(portion)?, width, self.window, grain, *with_causes)?)
            }
            Source::Derived { derived, root, rights } => {
                root.read(portion, &mut |root| self.join_from(0, derived, rights, root, each))
            }
        }
    }

    fn join_from(
        &self,
        at: usize,
        derived: &Arc<Derived>,
        rights: &[Option<Right>],
        mut left: Timeline,
        each: Each,
    ) -> Result<()> {
        if let Window::Since(since) = self.window {
            // Earlier rows of the right side were not read, so what was joined before then is not true.
            left.spans.retain(|span| span.to >= since);
        }
        if left.spans.is_empty() {
            return Ok(());
        }
        let Some((at, right)) = (at..rights.len()).find_map(|at| Some((at, rights[at].as_ref()?))) else {
            return each(derived.finish(left)?);
        };
        let step = &derived.steps[at];
        let values = join_values(&step.left, &left)?;
        let side = right.side(step, &values)?;
        let join = Join { step, side: &side, first_right: derived.inputs[at + 1].columns.start };
        join.run(&left, &values, &mut |joined| self.join_from(at + 1, derived, rights, joined, each))
    }
}

impl Right {
    fn new(request: Request, relation: &Relation, columns: Vec<usize>) -> Result<Self> {
        let reader = Reader::input(request, relation, &columns)?;
        let fits = match request.pool.memory_limit() {
            MemoryLimit::Finite(limit) => reader.base().decoded_bytes() as usize <= limit / SHARE_OF_MEMORY,
            MemoryLimit::Infinite | MemoryLimit::Unknown => true,
        };
        let memory = MemoryConsumer::new(format!("the join with {}", relation.name)).register(request.pool);
        Ok(Self { reader, schema: relation.schema.clone(), columns, fits, whole: Mutex::default(), memory })
    }

    /// At least the rows that match the left side's `values`.
    fn side(&self, step: &Step, values: &[ArrayRef]) -> Result<Arc<Side>> {
        let key = step.key_pairs.iter().take(self.reader.seekable_columns());
        let key = key.map(|&pair| Arc::clone(&values[pair])).collect_vec();
        if key.first().is_some_and(|first| first.len() <= FEW_ROWS || !self.fits) {
            let ranges = KeyRange::with_prefixes(keys_of(&key)?.into_iter().flatten().collect());
            return self.load(step, ranges, &self.memory.new_empty());
        }
        let mut whole = self.whole.lock();
        if let Some(side) = &*whole {
            return Ok(Arc::clone(side));
        }
        Ok(Arc::clone(whole.insert(self.load(step, vec![KeyRange::default()], &self.memory)?)))
    }

    fn load(&self, step: &Step, ranges: Vec<KeyRange>, memory: &MemoryReservation) -> Result<Arc<Side>> {
        let mut side = SideBuilder::new(&self.schema, &self.columns);
        for portion in self.reader.base().portions(ranges) {
            self.reader.read(&portion?, &mut |timeline| Ok(memory.try_grow(side.push(timeline)?)?))?;
        }
        side.finish(step).map(Arc::new)
    }
}

/// The stored tables that it reads.
impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Source::Derived { root, rights, .. } = &self.source else { return f.write_str(&self.name) };
        write!(f, "{root}")?;
        rights.iter().flatten().try_for_each(|right| write!(f, "+{}", right.reader))
    }
}
