//! Where an operator's rows are made: all records that share a group, a `LAG` partition or a join key must meet.

use afterimage_model::Schema;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::{Home, Spreader};
use crate::{End, Flow, FlowStep, Operator, Root};

/// For each relation that a flow takes records from, in order: the column that gives each value, if one does.
type Traced = Vec<Vec<Option<usize>>>;

impl Spreader {
    pub(super) fn place_operator(&mut self, operator: &mut Operator, own: &Schema) -> Home {
        let flow = &operator.flow;
        let end_key = match &operator.end {
            End::Append { .. } => None,
            End::Upsert => Some(own.key.iter().map(|&at| flow.outputs[at].clone()).collect()),
            End::Aggregate(aggregate) => Some(flow.outputs[..aggregate.keys].to_vec()),
        };
        let mut meetings = meetings_in(flow);
        meetings.extend(end_key.map(|key: Vec<_>| trace(flow, &key)));
        let homes = feeders(flow).into_iter().map(|feeder| self.homes[&feeder.inputs[0].table].clone()).collect_vec();

        let (own_home, needed) = match meetings.as_slice() {
            [] => match homes.iter().find(|home| **home != Home::First) {
                // An input's columns have other places here, where they could pass for a reader's group.
                Some(Home::Hash(_)) => (Home::Hash(own.key.clone()), None),
                home => (home.cloned().unwrap_or(Home::First), None),
            },
            [traced] if traced.len() == homes.len() && homes.iter().any(|home| *home != Home::First) => {
                let is_shared = |place: &usize| traced.iter().all(|columns| columns[*place].is_some());
                let places = (0..traced[0].len()).filter(is_shared).collect_vec();
                let by = |columns: Vec<usize>| if columns.is_empty() { Home::First } else { Home::Hash(columns) };
                let needed = traced.iter().map(|columns| by(places.iter().filter_map(|&at| columns[at]).collect()));
                // A stream is placed by where its records were made, which its columns need not tell.
                let own_home = match own.is_stream() && !places.is_empty() {
                    true => Home::Hash(own.key.clone()),
                    false => by(places.iter().map(|&at| own.key[at]).collect()),
                };
                (own_home, Some(needed.collect_vec()))
            }
            _ => (Home::First, Some(vec![Home::First; homes.len()])),
        };
        let looked_up = if own_home == Home::First { Home::First } else { Home::Every };
        self.bring_flow(&mut operator.flow, &mut needed.unwrap_or(homes).into_iter(), &looked_up);
        own_home
    }

    /// `homes` has one for each of the flow's [`feeders`].
    fn bring_flow(&mut self, flow: &mut Flow, homes: &mut dyn Iterator<Item = Home>, looked_up: &Home) {
        let read = flow.expressions().cloned().collect_vec();
        match &mut flow.root {
            Root::Relation => {
                homes.next().into_iter().for_each(|home| self.bring(&mut flow.inputs[0], home, &read, false))
            }
            Root::Merge(flows) => flows.iter_mut().for_each(|flow| self.bring_flow(flow, homes, looked_up)),
            Root::Pair(pair) => pair.sides.iter_mut().for_each(|flow| self.bring_flow(flow, homes, looked_up)),
            Root::Given => {}
        }
        for step in &mut flow.steps {
            if let FlowStep::Lookup { table, .. } = step {
                let read = table.expressions().cloned().collect_vec();
                self.bring(&mut table.inputs[0], looked_up.clone(), &read, true);
            }
        }
    }
}

/// The flows that take records straight from a relation.
fn feeders(flow: &Flow) -> Vec<&Flow> {
    flow.relation().map(|_| flow).into_iter().chain(flow.branches().iter().flat_map(feeders)).collect()
}

/// Each place in the flow where records with equal values act on one another.
fn meetings_in(flow: &Flow) -> Vec<Traced> {
    let lags = flow.steps.iter().filter_map(|step| match step {
        FlowStep::Lag { partition, .. } => Some(trace(flow, partition)),
        _ => None,
    });
    let pair = match &flow.root {
        Root::Pair(pair) => Some(pair.sides.iter().flat_map(|side| trace(side, &side.outputs[..pair.keys])).collect()),
        _ => None,
    };
    lags.chain(pair).chain(flow.branches().iter().flat_map(meetings_in)).collect()
}

fn trace(flow: &Flow, values: &[Expr]) -> Traced {
    trace_some(flow, values.iter().map(Some).collect())
}

fn trace_some(flow: &Flow, values: Vec<Option<&Expr>>) -> Traced {
    let scope = flow.scope();
    let of_root = |value: Option<&Expr>| scope.key_source_of(value?).filter(|(input, _)| *input == 0).map(|(_, at)| at);
    let columns = values.into_iter().map(of_root).collect_vec();
    match &flow.root {
        Root::Relation => vec![columns],
        Root::Merge(flows) => {
            let of_branch = |flow| trace_some(flow, columns.iter().map(|at| flow.outputs.get((*at)?)).collect());
            flows.iter().flat_map(of_branch).collect()
        }
        Root::Pair(_) | Root::Given => vec![vec![None; columns.len()]; feeders(flow).len()],
    }
}
