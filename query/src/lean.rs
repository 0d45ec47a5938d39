//! Quick planning for queries that only pick rows and columns of one table.
//!
//! Each of DataFusion's fifty rules walks every column, several times over. On a wide table that takes longer than
//! looking a key up, and for such a query three of them are all that matter.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;

use crate::scan::Provider;

/// `full` with only those rules. It plans no SQL text, so it needs no functions by name, which makes it cheap to clone.
pub fn session(full: &SessionState) -> SessionState {
    let mut config = full.config().clone();
    config.options_mut().optimizer.max_passes = 1;
    SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(Arc::clone(full.runtime_env()))
        .with_analyzer_rules(full.analyzer().rules.clone())
        .with_optimizer_rules(vec![
            Arc::new(SimplifyExpressions::new()),
            Arc::new(PushDownFilter::new()),
            Arc::new(OptimizeProjections::new()),
        ])
        .with_physical_optimizer_rules(Vec::new())
        .build()
}

pub fn suffices(plan: &LogicalPlan) -> Result<bool> {
    let is_plain = |expr: &Expr| {
        use Expr::{Between, BinaryExpr, Cast, Column, InList, Literal, Negative};
        matches!(expr, Column(_) | Literal(..) | Negative(_) | Cast(_) | BinaryExpr(_) | Between(_) | InList(_))
    };
    Ok(match plan {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| table.is::<Provider>()),
        LogicalPlan::SubqueryAlias(alias) => suffices(&alias.input)?,
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(|expr| expr.try_as_col().is_some()) && suffices(&projection.input)?
        }
        LogicalPlan::Filter(filter) => {
            !filter.predicate.exists(|expr| Ok(!is_plain(expr)))? && suffices(&filter.input)?
        }
        _ => false,
    })
}
