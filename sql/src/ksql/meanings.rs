//! Gives a planned expression the meaning that it has in ksqlDB.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Like, LogicalPlan, lit};

use super::functions::cast_as_java;
use crate::base_session;
use crate::expressions::rewrite_expressions;

/// It may be applied again, for the casts that DataFusion's analyzer has added.
pub(crate) fn with_ksql_meanings(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_expressions(plan, |expr, schema| expr.transform_up(|part| respell(part, schema)))
}

fn respell(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_bytes = |value: &Expr| value.get_type(schema).is_ok_and(|ty| ty.is_binary());
    let replacement = match &expr {
        Expr::ScalarFunction(call) if call.name() == "character_length" && call.args.iter().any(is_bytes) => {
            Some(base_session().scalar_functions()["length_of_bytes"].call(call.args.clone()))
        }
        Expr::Like(like) => with_backslash_as_escape(like).map(Expr::Like),
        _ => cast_as_java(&expr, schema),
    };
    Ok(replacement.map_or(Transformed::no(expr), Transformed::yes))
}

/// DataFusion always has that escape. ksqlDB has only the one that `ESCAPE` names.
fn with_backslash_as_escape(like: &Like) -> Option<Like> {
    let written = like.pattern.as_literal()?.try_as_str()??;
    let (mut letters, mut pattern) = (written.chars(), String::new());
    while let Some(letter) = letters.next() {
        let escaped = (Some(letter) == like.escape_char).then(|| letters.next()).flatten();
        let letter = escaped.unwrap_or(letter);
        pattern.extend((letter == '\\' || escaped.is_some_and(|letter| "%_".contains(letter))).then_some('\\'));
        pattern.push(letter);
    }
    Some(Like { pattern: Box::new(lit(pattern)), escape_char: Some('\\'), ..like.clone() })
}
