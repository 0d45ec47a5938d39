//! Erases one key of a source table from it and from all that is derived from it.
//!
//! The key's rows are deleted by ordinary commits, so that sinks follow, and then their past is purged. Every step
//! can be done again, so after a crash the erasure simply starts over. The pipeline must be stopped meanwhile, and
//! rebuilds its state afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use afterimage_history::{Commit, KeyRange, Purge, REJECTS, Snapshot, StoredReject, Writer};
use afterimage_model::{
    ColumnSet, Definition, Key, Latest, Micros, Op, Relation, RelationId, Row, RowBuilder, Type, Version, columnar,
    key, time,
};
use afterimage_sql::{inputs_of, is_staged, stages_of};
use arrow::array::{ArrayRef, StringArray};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use itertools::{EitherOrBoth, Itertools};

use crate::QueryError;
use crate::error::Result;
use crate::timeline::{Reader, Request, Window, keys_of};
use crate::view::{Plans, View};

/// Which rows of a table may hold values of the erased row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Those whose key begins with the erased key.
    ItsKey,
    /// Any: the table joins to the erased one, and a row may have matched it at some time.
    Anywhere,
    /// Any, and so may its stages: it is an aggregate, a union or a full join, or is made from one.
    Stages,
}

/// The key that has these values, which are written as a query prints them.
pub fn parse_key(relation: &Relation, values: &[String]) -> Result<Key> {
    let columns = relation.schema.key_columns();
    if values.len() != relation.schema.key.len() {
        let names = columns.map(|column| &column.name).join(", ");
        return Err(QueryError::wrong(format!(
            "give one value for each column of the key of {}: {names}",
            relation.name
        )));
    }
    let arrays = columns.zip(values).map(|(column, value)| {
        let mut bytes = RowBuilder::default();
        let array = match column.ty {
            Type::Bytes => hex::decode(value).ok().and_then(|decoded| {
                bytes.bytes(&decoded);
                columnar::to_array(&[bytes.finish().cell(0)], &column.ty).ok()
            }),
            // Rounded, it would name another row.
            Type::Decimal { scale, .. } if fraction_digits(value) > scale.into() => None,
            _ => columnar::conform(&(Arc::new(StringArray::from(vec![value.as_str()])) as ArrayRef), &column.ty).ok(),
        };
        array.ok_or_else(|| QueryError::wrong(format!("{} is {}, which {value} is not", column.name, column.ty)))
    });
    Ok(keys_of(&arrays.collect::<Result<Vec<_>>>()?)?.pop().flatten().unwrap_or_default())
}

fn fraction_digits(number: &str) -> usize {
    number.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len())
}

/// Returns what was done, in words. `rebuild` works tables out again that are made of more than joins.
pub fn erase(
    writer: &Writer,
    (id, key): (RelationId, &[u8]),
    memory_bytes: usize,
    rebuild: &dyn Fn(&[RelationId]) -> Result<(), String>,
) -> Result<String> {
    let eraser = Eraser { writer, plans: Plans::default(), pool: Arc::new(GreedyMemoryPool::new(memory_bytes)), key };
    let view = eraser.view();
    let (source, reached) = reach(&view, id)?;
    let was_known = eraser.delete_from_source(source)?;
    let rejects = eraser.drop_rejects(source, &reached, was_known)?;
    let mut staged = Vec::new();
    for relation in view.relations().into_iter().filter(|relation| !relation.is_source()) {
        match reached.get(&relation.id) {
            Some(Reach::Stages) => staged.extend(was_known.then_some(relation.id)),
            Some(&reach) => eraser.derive_again(relation, reach)?,
            None => {}
        }
    }
    if !staged.is_empty() {
        rebuild(&staged).map_err(QueryError::Failed)?;
    }
    purge(&eraser, source, &reached, was_known, rejects)
}

/// Refuses what [`erase`] would. Gives whether any shard has had the key, and how many mirrors it may have reached.
pub fn survey_erasure(snapshot: Arc<Snapshot>, (id, key): (RelationId, &[u8])) -> Result<(bool, usize)> {
    let view = View::new(snapshot, &Plans::default());
    let (source, reached) = reach(&view, id)?;
    let mirrors = view.snapshot.catalog().relations.iter().filter(|it| it.is_mirror() && reached.contains_key(&it.id));
    Ok((!view.table(source)?.with_strays().read(&[KeyRange::with_prefix(key)])?.is_empty(), mirrors.count()))
}

/// The last step of [`erase`] alone, for a shard whose running pipeline has deleted the key and all that followed.
pub fn erase_past(writer: &Writer, (id, key): (RelationId, &[u8]), was_known: bool) -> Result<String> {
    let eraser = Eraser { writer, plans: Plans::default(), pool: Arc::new(GreedyMemoryPool::new(0)), key };
    let view = eraser.view();
    let (source, reached) = reach(&view, id)?;
    purge(&eraser, source, &reached, was_known, eraser.drop_rejects(source, &reached, was_known)?)
}

fn purge(
    eraser: &Eraser<'_>,
    source: &Relation,
    reached: &BTreeMap<RelationId, Reach>,
    was_known: bool,
    (rejects, unreadable): (usize, usize),
) -> Result<String> {
    let catalog = Arc::clone(eraser.writer.snapshot().catalog());
    let (mut purges, mut folded) = (vec![Purge::Past(REJECTS)], Vec::new());
    for relation in &catalog.relations {
        match reached.get(&relation.id) {
            Some(Reach::ItsKey) => purges.push(Purge::Keys(relation.id, Key::from_slice(eraser.key))),
            // A mistyped key must not cost what was published.
            Some(Reach::Anywhere | Reach::Stages) if was_known => {
                purges.push(Purge::Past(relation.id));
                folded.extend((!relation.is_internal()).then_some(&relation.name));
            }
            _ => {}
        }
    }
    // The source goes last, so that an erasure which starts over still finds the key.
    purges.reverse();
    eraser.writer.purge(&purges)?;

    let tables = catalog.declared().filter(|relation| reached.contains_key(&relation.id));
    let mut lines = vec![match was_known {
        true => format!("erased the key from {}", tables.map(|relation| &relation.name).join(", ")),
        false => format!("{} has no history of that key", source.name),
    }];
    lines.push("its records will be dropped from now on".to_owned());
    lines.extend((rejects > 0).then(|| format!("rejects removed: {rejects}")));
    lines.extend(folded.iter().map(|name| format!("published('{name}', ...) now reaches back only to this erasure")));
    lines.extend((unreadable > 0).then(|| format!("rejects kept because their key cannot be read: {unreadable}")));
    Ok(lines.join("\n"))
}

fn reach(view: &View, id: RelationId) -> Result<(&Relation, BTreeMap<RelationId, Reach>)> {
    let catalog = view.snapshot.catalog();
    let source = catalog.get(id).filter(|relation| relation.is_source() && !relation.schema.is_stream());
    let source = source.ok_or_else(|| QueryError::wrong("only a source table's keys can be erased"))?;
    let mut reached = BTreeMap::from([(source.id, Reach::ItsKey)]);
    for relation in view.relations() {
        if is_staged(catalog, relation) || view.is_recomputed(relation)? {
            let inputs: Vec<_> = inputs_of(catalog, relation)?.iter().map(|input| view.find(input)).try_collect()?;
            if !inputs.iter().any(|input| reached.contains_key(&input.id)) {
                continue;
            }
            if inputs.iter().any(|input| input.schema.is_stream()) {
                return Err(QueryError::wrong(format!(
                    "{0} would keep values of the key, since a stream's records keep what they have looked up; run \
                     the pipeline once without {0}, erase, and then add it again",
                    relation.name
                )));
            }
            reached.extend(stages_of(catalog, &relation.name).chain([relation]).map(|part| (part.id, Reach::Stages)));
            continue;
        }
        let Some(derived) = view.derived(relation)? else { continue };
        let inputs: Vec<_> = derived.tables().map(|table| view.find(table)).try_collect()?;
        let of = |input: &&Relation| reached.get(&input.id).copied();
        let reach = inputs[1..].iter().find_map(of).map(|_| Reach::Anywhere).or(of(&inputs[0]));
        reached.extend(reach.map(|reach| (relation.id, reach)));
    }
    for mirror in &catalog.relations {
        let Definition::Mirror { of } = &mirror.definition else { continue };
        let original = catalog.relations.iter().find(|original| original.name == *of);
        reached.extend(original.and_then(|original| Some((mirror.id, *reached.get(&original.id)?))));
    }
    Ok((source, reached))
}

struct Eraser<'a> {
    writer: &'a Writer,
    plans: Plans,
    pool: Arc<dyn MemoryPool>,
    key: &'a [u8],
}

impl Eraser<'_> {
    fn view(&self) -> View {
        View::new(self.writer.snapshot(), &self.plans)
    }

    /// Whether the store had any version of the key.
    fn delete_from_source(&self, source: &Relation) -> Result<bool> {
        let held = self.stored(source, vec![KeyRange::with_prefix(self.key)])?;
        let deletes = held.iter().filter_map(|held| version(held.key.clone(), held.time, held.row.clone(), None));
        let mut commit = self.commit_of(source, deletes.collect());
        commit.checkpoint.erased.entry(source.id).or_default().insert(self.key);
        self.writer.commit(commit)?;
        Ok(!held.is_empty())
    }

    /// How many were dropped, and how many of the source's are of no known key.
    fn drop_rejects(
        &self,
        source: &Relation,
        reached: &BTreeMap<RelationId, Reach>,
        was_known: bool,
    ) -> Result<(usize, usize)> {
        let (mut commit, mut unreadable) = (self.commit_of(source, Vec::new()), 0);
        self.writer.snapshot().rejects(&mut |batch| {
            for StoredReject { id, relation, reject, .. } in batch {
                match (reached.get(&relation), reject.key) {
                    (Some(Reach::Anywhere), _) => commit.dropped_rejects.push(id),
                    (Some(Reach::Stages), _) if was_known => commit.dropped_rejects.push(id),
                    (Some(Reach::ItsKey), Some(key)) if key.starts_with(self.key) => commit.dropped_rejects.push(id),
                    (_, key) => unreadable += usize::from(relation == source.id && key.is_none()),
                }
            }
            Ok(())
        })?;
        let dropped = commit.dropped_rejects.len();
        self.writer.commit(commit)?;
        Ok((dropped, unreadable))
    }

    /// Commits the difference between a derived table's stored rows and its query over the sources as they are now.
    fn derive_again(&self, relation: &Relation, reach: Reach) -> Result<()> {
        let (view, schema) = (self.view(), &relation.schema);
        let all = (0..schema.columns.len()).collect_vec();
        let request = Request { view: &view, pool: &self.pool, window: Window::At(Micros::MAX), with_causes: false };
        let reader = Reader::in_source_time(request, relation, &all)?;
        let keys = if reach == Reach::ItsKey { KeyRange::with_prefix(self.key) } else { KeyRange::default() };
        for portion in reader.base().portions(vec![keys]) {
            let (portion, mut rows) = (portion?, Vec::new());
            reader.read(&portion, &mut |timeline| {
                let arrays = timeline.gather(&all, &timeline.spans)?;
                let typed = arrays.iter().zip(schema.columns.iter().map(|column| &column.ty));
                rows.extend(columnar::to_rows(typed, timeline.spans.len())?);
                Ok(())
            })?;
            let rows = rows.into_iter().map(|row| (key::of_row(&row, schema), row)).sorted_by(|a, b| a.0.cmp(&b.0));
            // A derived key begins with its root's, so one portion serves both.
            let both =
                self.stored(relation, portion)?.into_iter().merge_join_by(rows, |held, new| held.key.cmp(&new.0));
            let versions = both.filter_map(|both| match both {
                EitherOrBoth::Left(held) => version(held.key, held.time, held.row, None),
                EitherOrBoth::Both(held, (key, row)) => version(key, held.time, held.row, Some(row)),
                EitherOrBoth::Right((key, row)) => version(key, Micros::MIN, None, Some(row)),
            });
            let versions = versions.collect_vec();
            if !versions.is_empty() {
                self.writer.commit(self.commit_of(relation, versions))?;
            }
        }
        Ok(())
    }

    fn stored(&self, relation: &Relation, ranges: Vec<KeyRange>) -> Result<Vec<Latest>> {
        let mut all = Vec::new();
        self.writer.snapshot().table(relation.id)?.uncached().latest_in(ranges, &mut |batch| {
            all.extend(batch);
            Ok(())
        })?;
        Ok(all)
    }

    fn commit_of(&self, relation: &Relation, mut versions: Vec<Version>) -> Commit {
        let snapshot = self.writer.snapshot();
        let mut checkpoint = snapshot.checkpoint().clone();
        let status = checkpoint.status.entry(relation.id).or_default();
        for (version, ordinal) in versions.iter_mut().zip(0..) {
            version.ordinal = ordinal;
            status.changed += 1;
            status.rows += u64::from(version.op == Op::Insert);
            status.rows = status.rows.saturating_sub((version.op == Op::Delete).into());
        }
        let (catalog, versions) = (Arc::clone(snapshot.catalog()), vec![(relation.id, versions)]);
        Commit { catalog, versions, checkpoint, ..Commit::default() }
    }
}

/// `None` where nothing changes.
fn version(key: Key, not_before: Micros, before: Option<Row>, after: Option<Row>) -> Option<Version> {
    let (op, changed, row) = match (before, after) {
        (before, after) if before == after => return None,
        (Some(before), Some(after)) => (Op::Update, ColumnSet::differing(&before, &after), after),
        (None, Some(after)) => (Op::Insert, ColumnSet::all(after.cells().count()), after),
        (before, None) => (Op::Delete, ColumnSet::default(), before?),
    };
    let time = time::now().max(not_before);
    Some(Version { key, time, source_time: time, ordinal: 0, op, position: None, partition: None, row, changed })
}
