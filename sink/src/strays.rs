//! Finds rows in the target by their table's key, where the store can no longer tell under which id they were sent.

use std::collections::{HashMap, HashSet};

use afterimage_history::KeyRange;
use afterimage_model::{Key, Op};
use itertools::Itertools;

use crate::delivery::Delivery;
use crate::error::Result;
use crate::feed::ranges_of;
use crate::shape::Item;
use crate::target::Id;

impl Delivery<'_> {
    /// Removes the rows of these keys from every id but their present one. Their present rows must have been sent.
    pub fn remove_strays(&self, keys: &[Key]) -> Result<()> {
        let rows = keys.iter().map(|key| self.feed.shape.row_of_key(key)).collect_vec();
        let mut strays: HashSet<_> = self.target.find(&rows)?.into_iter().collect();
        self.each_row(ranges_of(keys), |id, _| _ = strays.remove(&id))?;

        // Such an id may still be another row's. The one that changed last takes it over.
        let mut heirs = HashMap::<Id, Item>::new();
        if self.feed.shape.shares_keys() && !strays.is_empty() {
            self.each_row(vec![KeyRange::default()], |id, item| {
                if strays.contains(&id) && heirs.get(&id).is_none_or(|heir| heir.origin.seq < item.origin.seq) {
                    heirs.insert(id, item);
                }
            })?;
        }
        let vacant = strays.into_iter().filter(|id| !heirs.contains_key(id)).collect_vec();
        vacant.chunks(self.batch_rows()).try_for_each(|ids| self.target.remove(ids, self.as_of))?;
        heirs.into_values().collect_vec().chunks(self.batch_rows()).try_for_each(|items| self.send(items))
    }

    fn each_row(&self, ranges: Vec<KeyRange>, mut each: impl FnMut(Id, Item)) -> Result<()> {
        let rows = self.feed.present(ranges).flatten_ok().filter_ok(|item| item.op != Op::Delete);
        rows.process_results(|rows| rows.for_each(|item| each(self.target.identify(&item).0, item)))
    }
}
