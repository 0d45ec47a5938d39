//! All the versions of some keys, merged from every run. Columns are decoded only when asked for.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use afterimage_model::{Column, Micros, Op};
use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, interleave};
use arrow::datatypes::{Int32Type, TimestampMicrosecondType};
use itertools::Itertools;
use rayon::prelude::*;

use super::ranges::touching;
use super::{Cells, KeyRange, Table};
use crate::cache::{self, Recipe};
use crate::file::{DataFile, Meta, op_code, op_of};
use crate::{HistoryError, Result};

/// Up to this many versions are a lookup.
const LOOKUP_ROWS: usize = 64;
/// Lookups in a smaller table, such as the right side of a join, soon have all its blocks in the cache.
const SMALL_TABLE_BYTES: u64 = 4 << 20;

/// Rows that lie side by side in stretches this long are copied faster stretch by stretch.
const LEAST_STRETCH: usize = 64;

const STRAYED: &str = "a key has changes in two shards, so its topic does not keep each key in one partition; \
                       `afterimage reshard` joins them again, and with --shards 1 for good";

/// A block among those of the slice, and a row in it.
type Place = (u32, u32);

/// Versions are numbered from 0, in order of key and then of arrival.
pub struct Slice {
    blocks: Blocks,
    recipe: Recipe,
    order: Arc<Order>,
}

struct Blocks {
    table: Table,
    /// Oldest run first.
    files: Vec<(Arc<DataFile>, Vec<usize>)>,
    /// That of each block, where they are not all of one.
    shards: Vec<u32>,
}

#[derive(Default)]
struct Order {
    places: Vec<Place>,
    /// Each key's first version, then the number of versions.
    starts: Vec<u32>,
    ops: Vec<Op>,
    times: Vec<Micros>,
    /// Whether each version sets every cell.
    whole: Vec<bool>,
    /// The id of a column and a version that set it to NULL, in order.
    cleared: Vec<(u32, u32)>,
}

impl Table {
    /// Reads one of [`Table::portions`].
    pub fn read(&self, ranges: &[KeyRange]) -> Result<Slice> {
        let (mut files, mut shards) = (Vec::new(), Vec::new());
        for (entry, run) in self.runs.iter().flat_map(|run| self.files_of(run).map(move |entry| (entry, run))) {
            let ranges = touching(ranges, &entry.first_key, &entry.last_key);
            let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { continue };
            let file = DataFile::open(&self.store, entry)?;
            let start = file.blocks.partition_point(|block| block.last_key.as_slice() < first.start.as_slice());
            let end = file.blocks.partition_point(|block| !last.ends_by(&block.first_key));
            let wanted =
                |&at: &usize| !touching(ranges, &file.blocks[at].first_key, &file.blocks[at].last_key).is_empty();
            let blocks: Vec<_> = (start..end).filter(wanted).collect();
            if !blocks.is_empty() {
                shards.extend(blocks.iter().map(|_| run.shard));
                files.push((file, blocks));
            }
        }
        let recipe = Recipe::of((ranges, files.iter().map(|(file, _)| file.recipe).collect::<Vec<_>>()));
        if self.has_strays || shards.iter().all_equal() {
            shards.clear();
        }
        let blocks = Blocks { table: self.clone(), files, shards };
        let order = cache::through(self.cache(), recipe, || {
            let order = blocks.merge(ranges)?;
            let bytes = order.places.len() * 24 + order.cleared.len() * 8;
            Ok((order, bytes))
        })?;
        Ok(Slice { blocks, recipe, order })
    }
}

impl Slice {
    pub fn len(&self) -> usize {
        self.order.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.places.is_empty()
    }

    /// The versions of each key.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Range<usize>> + '_ {
        self.order.starts.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
    }

    /// Each key's first version.
    pub fn firsts(&self) -> &[u32] {
        &self.order.starts[..self.order.starts.len() - 1]
    }

    pub fn ops(&self) -> &[Op] {
        &self.order.ops
    }

    pub fn times(&self) -> &[Micros] {
        &self.order.times
    }

    /// When afterimage committed each version.
    pub fn commit_times(&self) -> Result<Vec<Micros>> {
        let stored = self.meta(Meta::CommittedAt, &(0..self.len() as u32).collect::<Vec<_>>())?;
        let stored = stored.as_primitive::<TimestampMicrosecondType>();
        Ok(stored.iter().zip(self.times()).map(|(stored, &time)| stored.unwrap_or(time)).collect())
    }

    pub fn meta(&self, meta: Meta, versions: &[u32]) -> Result<ArrayRef> {
        self.stored(meta.column(), versions)
    }

    /// The table's column at this index.
    pub fn cells(&self, index: usize) -> Result<Arc<Cells>> {
        let column = &self.blocks.table.schema().columns[index];
        cache::through(self.blocks.table.cache(), Recipe::of((self.recipe, column.id, &column.ty)), || {
            let (arrays, places) = self.blocks.decode(column, &self.order.places)?;
            let set = self.set(column, &arrays, &places);
            let cells = Cells::new(gather(column, &arrays, set.set_indices().map(|at| places[at]))?, &set);
            let bytes = cells.bytes();
            Ok((cells, bytes))
        })
    }

    /// Whether one of these versions is an update that sets the column to NULL.
    pub(crate) fn has_cleared(&self, column: &Column, versions: &Range<usize>) -> bool {
        let cleared = &self.order.cleared;
        let first = cleared.partition_point(|&it| it < (column.id, versions.start as u32));
        cleared.get(first).is_some_and(|&it| it < (column.id, versions.end as u32))
    }

    /// The column as the files have it: NULL where a version left it alone.
    pub(crate) fn stored(&self, column: &Column, versions: &[u32]) -> Result<ArrayRef> {
        let places: Vec<_> = versions.iter().map(|&version| self.order.places[version as usize]).collect();
        self.blocks.values(column, &places)
    }

    /// Some versions as arrays for a file, unless `stops` says so first. A marked one becomes an insert of a whole row.
    pub(crate) fn to_stored(
        &self,
        columns: &[Column],
        kept: &[(u32, bool)],
        on_every_core: bool,
        stops: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Vec<ArrayRef>>> {
        let versions: Vec<_> = kept.iter().map(|(version, _)| *version).collect();
        let op =
            |&(version, whole): &(u32, bool)| op_code(if whole { Op::Insert } else { self.ops()[version as usize] });
        let column = |index: usize| match Meta::ALL.get(index) {
            _ if stops() => Ok(None),
            Some(Meta::Op) => Ok(Some(Arc::new(kept.iter().map(op).collect::<Int32Array>()) as ArrayRef)),
            Some(&meta) => self.meta(meta, &versions).map(Some),
            None => self.stored_or_filled(&columns[index], kept).map(Some),
        };
        let all = 0..columns.len();
        if on_every_core { all.into_par_iter().map(column).collect() } else { all.map(column).collect() }
    }

    /// Like [`Slice::stored`], but a version that is marked `filled` has the value then in force.
    fn stored_or_filled(&self, column: &Column, versions: &[(u32, bool)]) -> Result<ArrayRef> {
        let (arrays, places) = self.blocks.decode(column, &self.order.places)?;
        let set = versions.iter().any(|(_, filled)| *filled).then(|| self.set(column, &arrays, &places));
        let places = versions.iter().map(|&(version, filled)| {
            let setter =
                set.as_ref().filter(|_| filled).and_then(|set| (0..=version).rfind(|&at| set.value(at as usize)));
            places[setter.unwrap_or(version) as usize]
        });
        gather(column, &arrays, places)
    }

    /// Which versions set the column.
    fn set(&self, column: &Column, arrays: &[ArrayRef], places: &[Place]) -> BooleanBuffer {
        let Order { whole, cleared, .. } = &*self.order;
        let nulls: Vec<_> = arrays.iter().map(|array| array.nulls()).collect();
        let cleared = cleared[cleared.partition_point(|(id, _)| *id < column.id)..].iter();
        let mut cleared = cleared.take_while(|(id, _)| *id == column.id).map(|&(_, at)| at as usize).peekable();
        BooleanBuffer::collect_bool(places.len(), |at| {
            let (block, row) = places[at];
            let has_value = nulls[block as usize].is_none_or(|nulls| nulls.is_valid(row as usize));
            has_value | whole[at] | cleared.next_if_eq(&at).is_some()
        })
    }
}

impl Blocks {
    fn count(&self) -> usize {
        self.files.iter().map(|(_, blocks)| blocks.len()).sum()
    }

    /// Arrays that hold the places, and where the places are in them.
    fn decode<'a>(&self, column: &Column, places: &'a [Place]) -> Result<(Vec<ArrayRef>, Cow<'a, [Place]>)> {
        if places.len() <= LOOKUP_ROWS && self.table.decoded_bytes() > SMALL_TABLE_BYTES {
            return self.decode_parts(column, places);
        }
        let mut wanted = vec![false; self.count()];
        places.iter().for_each(|&(block, _)| wanted[block as usize] = true);
        Ok((self.decode_wanted(column, &wanted)?, places.into()))
    }

    /// The next lookup will hardly be in the same block, so only the rows needed are decoded, and none is cached.
    fn decode_parts(&self, column: &Column, places: &[Place]) -> Result<(Vec<ArrayRef>, Cow<'static, [Place]>)> {
        let blocks = self.files.iter().flat_map(|(file, blocks)| blocks.iter().map(move |&block| (file, block)));
        let (mut arrays, mut moved) = (Vec::new(), places.to_vec());
        for ((file, block), slot) in blocks.zip(0..) {
            let rows = places.iter().filter(|place| place.0 == slot).map(|place| place.1);
            let Some((first, last)) = rows.minmax().into_option() else { continue };
            for (to, from) in moved.iter_mut().zip(places).filter(|(_, from)| from.0 == slot) {
                *to = (arrays.len() as u32, from.1 - first);
            }
            arrays.push(file.decode_part(&self.table.store, column, block, first as usize..last as usize + 1)?);
        }
        Ok((arrays, moved.into()))
    }

    fn decode_wanted(&self, column: &Column, wanted: &[bool]) -> Result<Vec<ArrayRef>> {
        let cache = self.table.cache();
        let mut arrays = vec![new_empty_array(&column.ty.to_arrow()); wanted.len()];
        let mut first = 0;
        for (file, blocks) in &self.files {
            let recipe = |block: usize| Recipe::of((file.recipe, block, column.id, &column.ty));
            let (mut slots, mut missing) = (Vec::new(), Vec::new());
            for (slot, &block) in (first..).zip(blocks).filter(|(slot, _)| wanted[*slot]) {
                match cache.and_then(|cache| cache.get::<ArrayRef>(recipe(block))) {
                    Some(array) => arrays[slot] = Arc::clone(&*array),
                    None => {
                        slots.push(slot);
                        missing.push(block);
                    }
                }
            }
            let decoded = file.decode(&self.table.store, column, &missing)?;
            for ((slot, block), array) in slots.into_iter().zip(missing).zip(decoded) {
                if let Some(cache) = cache {
                    cache.put(recipe(block), Arc::new(Arc::clone(&array)), array.get_buffer_memory_size());
                }
                arrays[slot] = array;
            }
            first += blocks.len();
        }
        Ok(arrays)
    }

    fn values(&self, column: &Column, places: &[Place]) -> Result<ArrayRef> {
        let (arrays, places) = self.decode(column, places)?;
        gather(column, &arrays, places.iter().copied())
    }

    fn merge(&self, ranges: &[KeyRange]) -> Result<Order> {
        let keys = self.decode_wanted(Meta::Key.column(), &vec![true; self.count()])?;
        let mut stretches = Vec::new();
        for (keys, block) in keys.iter().map(|keys| keys.as_binary::<i32>()).zip(0..) {
            for range in touching(ranges, keys.value(0), keys.value(keys.len() - 1)) {
                let mut row = first_row(keys, |key| key >= range.start.as_slice());
                let end = first_row(keys, |key| range.ends_by(key));
                while row < end {
                    let key = keys.value(row);
                    let next = (row + 1..end).find(|&next| keys.value(next) != key).unwrap_or(end);
                    stretches.push((key, block, row as u32..next as u32));
                    row = next;
                }
            }
        }
        // Each run is already in order, and a stable sort merges such stretches, older runs first.
        stretches.sort_by_key(|(key, ..)| *key);

        let mut order = Order::default();
        for same_key in stretches.chunk_by(|a, b| a.0 == b.0) {
            if !self.shards.is_empty() && !same_key.iter().map(|(_, block, _)| self.shards[*block as usize]).all_equal()
            {
                let location = self.table.store.location().to_owned();
                return Err(HistoryError::Unusable { location, reason: STRAYED.to_owned() });
            }
            order.starts.push(order.places.len() as u32);
            for (_, block, rows) in same_key {
                order.places.extend(rows.clone().map(|row| (*block, row)));
            }
        }
        let ops = self.values(Meta::Op.column(), &order.places)?;
        order.ops = ops.as_primitive::<Int32Type>().values().iter().map(|&code| op_of(code)).collect();
        let times = self.values(Meta::At.column(), &order.places)?;
        order.times = times.as_primitive::<TimestampMicrosecondType>().values().to_vec();
        order.whole = order.ops.iter().map(|&op| op == Op::Insert).collect();
        order.starts.iter().for_each(|&first| order.whole[first as usize] = true);
        order.starts.push(order.places.len() as u32);
        let cleared = self.values(Meta::Cleared.column(), &order.places)?;
        for (ids, version) in cleared.as_string::<i32>().iter().zip(0..) {
            let Some(ids) = ids else { continue };
            order.cleared.extend(ids.split(',').filter_map(|id| id.parse().ok()).map(|id| (id, version)));
        }
        order.cleared.sort_unstable();
        Ok(order)
    }
}

/// The first row that passes a test which, once true, stays true.
fn first_row(keys: &BinaryArray, passes: impl Fn(&[u8]) -> bool) -> usize {
    let (mut low, mut high) = (0, keys.len());
    while low < high {
        let middle = low.midpoint(high);
        if passes(keys.value(middle)) { high = middle } else { low = middle + 1 }
    }
    low
}

fn gather(column: &Column, arrays: &[ArrayRef], places: impl Iterator<Item = Place>) -> Result<ArrayRef> {
    let places: Vec<_> = places.map(|(block, row)| (block as usize, row as usize)).collect();
    let is_next = |a: &(usize, usize), b: &(usize, usize)| (a.0, a.1 + 1) == *b;
    if places.is_empty() {
        return Ok(new_empty_array(&column.ty.to_arrow()));
    }
    let breaks = places.windows(2).filter(|pair| !is_next(&pair[0], &pair[1])).count();
    if breaks * LEAST_STRETCH <= places.len() && places.len() >= LEAST_STRETCH {
        let stretches = places.chunk_by(is_next).map(|stretch| arrays[stretch[0].0].slice(stretch[0].1, stretch.len()));
        let stretches = stretches.collect_vec();
        // A slice alone would keep its whole block alive, and be weighed as that.
        if stretches.len() > 1 || stretches[0].len() == arrays[places[0].0].len() {
            return Ok(concat(&stretches.iter().map(AsRef::as_ref).collect_vec())?);
        }
    }
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?)
}
