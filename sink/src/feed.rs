//! Turns stored versions into the items that a target is sent.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use afterimage_history::{KeyRange, Pick, Revision, Table};
use afterimage_model::{Cell, ColumnSet, Key, Op, Row, RowBuilder, key, text};
use itertools::Itertools;

use crate::error::Result;
use crate::shape::{Form, Item, Origin, Shape};

type Each<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

/// A relation at one commit, as one sink sees it.
#[derive(Clone, Copy)]
pub(crate) struct Feed<'a> {
    pub shape: &'a Shape,
    pub table: &'a Table,
    pub recent: Option<&'a Recent>,
}

/// The last version of each key that the latest commits have changed, where the writer has handed them over.
pub(crate) type Recent = BTreeMap<Key, Revision>;

impl Feed<'_> {
    /// What brings the target up to date with the changes that `commits` made to `keys`, which are in order.
    ///
    /// A table's rows are sent as they are now, so one that a later commit has changed never steps back.
    /// Returns those keys for which the store can no longer tell where the target has their rows.
    pub fn read(&self, keys: &[Key], commits: &RangeInclusive<u64>, each: Each) -> Result<Vec<Key>> {
        if let Some(recent) = self.recent {
            keys.iter().filter_map(|key| recent.get(key)).try_for_each(|last| each(self.whole(last.clone())))?;
            return Ok(Vec::new());
        }
        let (is_fill, mut untraced) = (*commits.start() <= 1, Vec::new());
        let pick = match self.shape.form {
            Form::Versions | Form::Cells | Form::Records => Pick::MadeBy(commits.clone()),
            Form::Net if !is_fill => Pick::MadeBy(*commits.start()..=u64::MAX),
            Form::Net | Form::Present => Pick::Last,
        };
        for revisions in self.table.revisions(self.table.ranges_of(keys), pick) {
            let mut revisions = revisions?;
            match self.shape.form {
                // A row that has changed again is sent with that later commit.
                Form::Present => revisions.retain(|revision| revision.commit <= *commits.end()),
                Form::Net => {
                    if self.shape.moves_rows() {
                        untraced
                            .extend(revisions.iter().filter(|it| it.lacks_past && !is_fill).map(|it| it.key.clone()));
                        revisions.retain(|it| !(it.lacks_past && it.op == Op::Delete));
                    }
                    self.net(&revisions)?.into_iter().try_for_each(&mut *each)?;
                    continue;
                }
                Form::Versions | Form::Cells | Form::Records => revisions.sort_by_key(|revision| revision.seq),
            }
            for revision in revisions {
                if self.shape.form == Form::Cells { self.cells(&revision, each) } else { each(self.whole(revision)) }?;
            }
        }
        Ok(untraced)
    }

    /// The present state of the keys in `ranges`, deletes too.
    pub fn present(&self, ranges: Vec<KeyRange>) -> impl Iterator<Item = Result<Vec<Item>>> {
        let portions = self.table.revisions(ranges, Pick::Last);
        portions.map(|revisions| Ok(revisions?.into_iter().map(|revision| self.whole(revision)).collect()))
    }

    fn whole(&self, revision: Revision) -> Item {
        let (origin, changed) = (Origin::of(&revision), ColumnSet::all(self.shape.sent.columns.len()));
        Item { op: revision.op, row: revision.row, before: revision.before, changed, origin }
    }

    /// After a crash the target may hold any of the versions, so a column counts as changed even if it changed back.
    fn net(&self, revisions: &[Revision]) -> Result<Vec<Item>> {
        let (mut items, mut left) = (Vec::new(), BTreeMap::new());
        for versions in revisions.chunk_by(|a, b| a.key == b.key) {
            let mut item = Item { before: None, ..self.whole(versions[versions.len() - 1].clone()) };
            let now = (item.op != Op::Delete).then(|| self.shape.target_key(&item.row));
            let mut has_moved = false;
            for row in versions.iter().flat_map(|version| version.before.iter().chain([&version.row])) {
                let key = self.shape.target_key(row);
                if now.as_ref() != Some(&key) {
                    has_moved = true;
                    left.insert(key, Item { op: Op::Delete, row: row.clone(), ..item.clone() });
                }
            }
            let steps =
                versions.iter().map(|version| Some(ColumnSet::differing(version.before.as_ref()?, &version.row)));
            if let Some(steps) = steps.collect::<Option<Vec<_>>>().filter(|_| !has_moved) {
                item.changed = steps.iter().flat_map(ColumnSet::iter).collect();
                item.origin.base_seq = versions[0].before_seq;
            }
            items.extend(now.map(|_| item));
        }
        if self.shape.shares_keys() && !left.is_empty() {
            let heirs = self.heirs(&mut left)?;
            items.retain(|item| heirs.binary_search(&item.origin.key).is_err());
            for portion in self.present(ranges_of(&heirs)) {
                items.extend(portion?);
            }
        }
        items.sort_by_key(|item| item.origin.seq);
        Ok(left.into_values().chain(items).collect())
    }

    /// A target key that one row has left may still be another's. Takes those out of `left`, and gives for each the
    /// key of the row that changed last, in order.
    fn heirs(&self, left: &mut BTreeMap<Key, Item>) -> Result<Vec<Key>> {
        let (own, sent) = (&self.shape.relation.schema, &self.shape.sent);
        let leading = own.key.iter().copied().take_while(|column| sent.key.contains(column)).collect_vec();
        let prefixes = left.values().map(|item| key::of_columns(&item.row, own, &leading)).collect();
        let mut latest = BTreeMap::new();
        for rows in self.table.project(KeyRange::with_prefixes(prefixes), &sent.key) {
            for (own_key, seq, row) in rows? {
                let mut target_key = Key::new();
                row.cells().zip(sent.key_columns()).for_each(|(cell, its)| key::push(&mut target_key, cell, &its.ty));
                if left.contains_key(&target_key) && latest.get(&target_key).is_none_or(|(best, _)| *best < seq) {
                    latest.insert(target_key, (seq, own_key));
                }
            }
        }
        left.retain(|key, _| !latest.contains_key(key));
        Ok(latest.into_values().map(|(_, key)| key).sorted().collect())
    }

    /// The rows of `changes('t')`.
    fn cells(&self, revision: &Revision, each: Each) -> Result<()> {
        let schema = &self.shape.relation.schema;
        let mut head = RowBuilder::default();
        schema.key.iter().for_each(|&column| head.cell(revision.row.cell(column)));
        head.integer(revision.time.into());
        // An update from no known row would claim that each of its values had been NULL.
        let op = if revision.lacks_past && revision.op == Op::Update { Op::Insert } else { revision.op };
        head.bytes(op.name().as_bytes());
        head.cell(revision.actor.as_deref().map(str::as_bytes));
        let mut line = |column: Option<usize>, values: [Cell<'_>; 2]| {
            let (mut row, column) = (head.clone(), column.map(|at| &schema.columns[at]));
            row.cell(column.map(|column| column.name.as_bytes()));
            for value in values {
                let text = value.zip(column).map(|(value, column)| text::to_string(value, &column.ty));
                row.cell(text.as_deref().map(str::as_bytes));
            }
            row.integer(revision.seq.into());
            let origin = Origin { column: column.map_or(0, |column| column.id), ..Origin::of(revision) };
            let changed = ColumnSet::all(self.shape.sent.columns.len());
            each(Item { op: Op::Insert, row: row.finish(), before: None, changed, origin })
        };
        if revision.op == Op::Delete {
            return line(None, [None, None]);
        }
        let old = revision.before.iter().flat_map(Row::cells).chain(std::iter::repeat(None));
        let pairs = old.zip(revision.row.cells()).enumerate();
        let mut changed = pairs.filter(|(at, (old, new))| old != new && !schema.key.contains(at));
        changed.try_for_each(|(at, (old, new))| line(Some(at), [old, new]))
    }
}

pub(crate) fn ranges_of(keys: &[Key]) -> Vec<KeyRange> {
    keys.iter().map(|key| KeyRange::with_prefix(key)).collect()
}
