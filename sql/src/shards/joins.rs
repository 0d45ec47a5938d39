//! Where a join's rows are made: with their root rows.

use afterimage_model::Schema;
use itertools::Itertools;

use super::{Home, Spreader};
use crate::JoinPlan;

impl Spreader {
    /// An input that joins on the root's whole key is about as large as the root, so both are cut by that key.
    /// Any other is taken to be small, and every shard gets all of it.
    pub(super) fn place_join(&mut self, plan: &mut JoinPlan, own: &Schema) -> Home {
        let read = plan.conditions().chain(&plan.outputs).cloned().collect_vec();
        let root_key = plan.inputs[0].schema.key.clone();
        let keyed = (1..plan.inputs.len()).map(|input| columns_equal_to_root_key(plan, input)).collect_vec();

        if self.homes[&plan.inputs[0].table] != Home::First && keyed.iter().any(Option::is_some) {
            self.bring(&mut plan.inputs[0], Home::Hash(root_key.clone()), &read, false);
        }
        let root_home = self.homes[&plan.inputs[0].table].clone();
        for (input, keyed) in plan.inputs[1..].iter_mut().zip(keyed) {
            let home = if root_home == Home::First { Home::First } else { keyed.map_or(Home::Every, Home::Hash) };
            self.bring(input, home, &read, false);
        }
        match root_home {
            // A derived key begins with its root's.
            Home::Hash(columns) => {
                let places = columns.iter().filter_map(|column| root_key.iter().position(|key| key == column));
                Home::Hash(places.map(|place| own.key[place]).collect())
            }
            home => home,
        }
    }
}

fn columns_equal_to_root_key(plan: &JoinPlan, input: usize) -> Option<Vec<usize>> {
    let pairs = &plan.steps[input - 1].pairs;
    let partner = |&key: &usize| {
        let mut matching = pairs.iter().filter(|(earlier, _)| plan.key_source_of(earlier) == Some((0, key)));
        matching.find_map(|(_, own)| Some(plan.key_source_of(own)?.1))
    };
    plan.inputs[0].schema.key.iter().map(partner).collect()
}
