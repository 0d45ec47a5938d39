//! Writes one commit's versions as a run for each relation, as fast as can be. Compaction makes it small.

use std::collections::BTreeMap;

use afterimage_model::{Catalog, Copies, Micros, Op, Relation, RelationId, Shard, Version};
use itertools::Itertools;
use rayon::prelude::*;

use super::builder::{Group, write_file};
use super::encoder::{Encoder, GroupPages};
use super::layout::block_rows;
use super::{DraftRun, side_by_side};
use crate::manifest::Run;
use crate::snapshot::find_relation;
use crate::{Result, Store};

const GROUP_BLOCKS: usize = 8;
const FILE_GROUPS: usize = 8;

/// What all the versions of a commit share.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub commit: u64,
    pub committed_at: Micros,
    pub first_seq: i64,
    pub shard: Shard,
}

impl Occasion {
    pub fn seq(&self, ordinal: u32) -> i64 {
        self.shard.number(self.first_seq + i64::from(ordinal))
    }
}

/// What the tables that copy a relation's columns need of its run.
struct Encoded<'a> {
    encoder: Encoder<'a>,
    sorted: Vec<&'a Version>,
    pages: Vec<GroupPages>,
}

/// Each relation must have versions.
pub fn write_fresh(
    store: &Store,
    drafts: &DraftRun,
    (catalog, copies): (&Catalog, &BTreeMap<RelationId, Copies>),
    versions: &BTreeMap<RelationId, Vec<Version>>,
    occasion: Occasion,
) -> Result<BTreeMap<RelationId, Run>> {
    let (mut encoded, mut unwritten) = (BTreeMap::new(), Vec::new());
    for has_root in [false, true] {
        let due = versions.par_iter().filter(|(id, _)| copies.contains_key(id) == has_root).map(|(&id, versions)| {
            let root = copies.get(&id).and_then(|copies| Some((encoded.get(&copies.root)?, copies)));
            Ok((id, Encoded::with_groups(find_relation(catalog, id)?, versions, occasion, root)?))
        });
        for (id, (run, groups)) in due.collect::<Result<Vec<_>>>()? {
            encoded.insert(id, run);
            unwritten.push((id, groups));
        }
    }
    let runs = side_by_side(unwritten, |(id, groups)| {
        let encoder = &encoded[&id].encoder;
        let files = groups.into_iter().chunks(FILE_GROUPS).into_iter().map(Vec::from_iter).collect_vec();
        let write = |groups| write_file(store, drafts.next_path(id), &encoder.columns, encoder.block_rows, groups);
        Ok((id, Run { last_commit: occasion.commit, dense: false, shard: 0, files: side_by_side(files, write)? }))
    })?;
    Ok(runs.into_iter().collect())
}

impl<'a> Encoded<'a> {
    fn with_groups(
        relation: &'a Relation,
        versions: &'a [Version],
        occasion: Occasion,
        root: Option<(&Encoded<'_>, &Copies)>,
    ) -> Result<(Self, Vec<Group>)> {
        let sorted = in_key_order(versions);
        let sample = versions.iter().step_by(versions.len().div_ceil(1024));
        let rows = block_rows(sample.len() as u64, sample.map(|version| version.row.bytes().len() as u64).sum());
        let (encoder, root) = (Encoder::new(relation, rows, occasion)?, root.filter(|it| it.0.is_like(&sorted, rows)));
        let groups = sorted.par_chunks(rows * GROUP_BLOCKS).enumerate().map(|(group, versions)| {
            let given = root.map(|(root, copies)| {
                let pages = copies.columns.iter().zip(&relation.schema.columns).map(|(&at, column)| {
                    let at = at.filter(|&at| root.encoder.relation.schema.columns[at].ty == column.ty)?;
                    root.pages[group][at].clone()
                });
                pages.collect()
            });
            encoder.encode(versions, given.unwrap_or_default())
        });
        let (groups, pages) = groups.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        Ok((Self { encoder, sorted, pages }, groups))
    }

    /// Whether both insert the same keys, as in a load. A column that is copied then has the same pages.
    fn is_like(&self, sorted: &[&Version], block_rows: usize) -> bool {
        let is_same = |(a, b): (&&Version, &&Version)| a.op == Op::Insert && b.op == Op::Insert && a.key == b.key;
        (self.encoder.block_rows, self.sorted.len()) == (block_rows, sorted.len())
            && self.sorted.iter().zip(sorted).all(is_same)
    }
}

/// Sorts on a number made of the first bytes in which keys differ, which spares most visits to the versions.
fn in_key_order(versions: &[Version]) -> Vec<&Version> {
    let first = &versions[0].key;
    let shared = versions.iter().fold(first.len(), |shared, version| {
        first[..shared].iter().zip(&version.key).take_while(|(a, b)| a == b).count()
    });
    let lead = |version: &Version| {
        let rest = &version.key[shared..];
        let mut bytes = [0; 8];
        bytes.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
        u64::from_be_bytes(bytes)
    };
    let mut order: Vec<_> = versions.iter().map(|version| (lead(version), version)).collect();
    order.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.key.cmp(&b.1.key)));
    order.into_iter().map(|(_, version)| version).collect()
}
