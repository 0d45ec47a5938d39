//! The part of a query that gives a stream.

use afterimage_model::stream::ROWTIME;
use afterimage_model::{Role, Schema, Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType, ScalarValue};
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, cast, lit, when};

use super::flatten::condition;
use super::{Result, Staged, Stager, equated, inline, inline_all, named_columns, numbered, refusal};
use crate::ksql::{PARTITION_ITEM, markers};
use crate::{Body, End, Flow, FlowStep, Operator, Pair, Root, SqlError, TimeColumn, base_session};

const LONGEST_LAG: i64 = 1_000;

pub(super) struct Stream {
    pub flow: Flow,
    /// For each part of the message's key, the expressions that are equal to it.
    pub key: Vec<Vec<Expr>>,
}

impl Stager<'_> {
    pub(super) fn flow(&mut self, plan: &LogicalPlan) -> Result<Stream> {
        if let LogicalPlan::TableScan(scan) = plan {
            let input = self.scan(scan.table_name.table())?;
            let key = input.schema.message_key().into_iter().map(|at| vec![input.column(at)]).collect();
            return Ok(Stream { flow: Flow::over(Root::Relation, input), key });
        }
        match plan {
            LogicalPlan::SubqueryAlias(alias) => self.flow(&alias.input),
            LogicalPlan::Filter(filter) => {
                let mut stream = self.flow(&filter.input)?;
                let predicate = inline(&filter.predicate, filter.input.schema(), &stream.flow.outputs)?;
                stream.flow.steps.extend(split_conjunction_owned(predicate).into_iter().map(FlowStep::Filter));
                Ok(stream)
            }
            LogicalPlan::Projection(projection) => {
                let mut stream = self.flow(&projection.input)?;
                stream.flow.outputs = inline_all(&projection.expr, projection.input.schema(), &stream.flow.outputs)?;
                self.explode(&mut stream.flow)?;
                Ok(stream)
            }
            LogicalPlan::Window(window) => {
                let mut stream = self.flow(&window.input)?;
                for call in inline_all(&window.window_expr, window.input.schema(), &stream.flow.outputs)? {
                    self.lag(&mut stream.flow, call, plan)?;
                }
                Ok(stream)
            }
            LogicalPlan::Join(join) if !self.makes_stream(&join.left) => {
                Err(SqlError::new("a stream looks rows up in a table; name the stream first, then JOIN the table"))
            }
            LogicalPlan::Join(join) if self.makes_stream(&join.right) => self.pair(join),
            LogicalPlan::Join(join) => self.look_up(join),
            LogicalPlan::Union(union) if union.inputs.iter().all(|input| self.makes_stream(input)) => {
                let streams = union.inputs.iter().map(|input| self.flow(input)).collect::<Result<Vec<_>>>()?;
                let input = self.input("union", numbered(streams[0].flow.types()?));
                let key = streams[0].key_places().into_iter().map(|at| vec![input.column(at)]).collect();
                let flows = streams.into_iter().map(|stream| stream.flow).collect();
                Ok(Stream { flow: Flow::over(Root::Merge(flows), input), key })
            }
            LogicalPlan::Union(_) => Err(SqlError::new("UNION ALL takes only streams, or only tables")),
            _ => Err(refusal(plan)),
        }
    }

    /// Adds a step with the columns that it gives, and returns those.
    pub(super) fn add_step(&mut self, flow: &mut Flow, step: FlowStep, types: Vec<Type>) -> Vec<Expr> {
        flow.steps.push(step);
        flow.inputs.push_mut(self.input("step", numbered(types))).columns()
    }

    fn explode(&mut self, flow: &mut Flow) -> Result<()> {
        let is_call = |expr: &Expr| Ok(markers::arguments(expr, markers::EXPLODE).is_some());
        let mut calls = Vec::new();
        for output in &flow.outputs {
            output.exists(|part| {
                calls.extend(is_call(part)?.then(|| part.clone()));
                Ok(false)
            })?;
        }
        let arrays: Vec<_> =
            calls.iter().filter_map(|call| markers::arguments(call, markers::EXPLODE)).flatten().cloned().collect();
        if arrays.iter().any(|array| array.exists(is_call).unwrap_or(true)) {
            return Err(SqlError::new("EXPLODE cannot hold another; give the inner one a stream of its own"));
        } else if arrays.is_empty() {
            return Ok(());
        }
        let types = flow.scope().types_of(&arrays)?.into_iter().map(|array| match array {
            Type::Array(item) => *item,
            other => other,
        });
        let items = self.add_step(flow, FlowStep::Explode(arrays), types.collect());
        for output in &mut flow.outputs {
            let replace = |part: Expr| {
                let item = calls.iter().position(|call| *call == part).map(|at| items[at].clone());
                Ok(item.map_or(Transformed::no(part), Transformed::yes))
            };
            *output = std::mem::take(output).transform_down(replace)?.data;
        }
        Ok(())
    }

    fn lag(&mut self, flow: &mut Flow, call: Expr, plan: &LogicalPlan) -> Result<()> {
        let params = match call {
            Expr::WindowFunction(call) if call.fun.name() == "lag" => call.params,
            _ => return Err(refusal(plan)),
        };
        let offset = match params.args.get(1).map(Expr::as_literal) {
            None => Some(1),
            Some(Some(ScalarValue::Int64(Some(offset @ 1..=LONGEST_LAG)))) => Some(*offset as usize),
            Some(_) => None,
        };
        let is_plain = params.order_by.is_empty() && params.null_treatment.is_none() && params.filter.is_none();
        let (Some(offset), Some(value), true) = (offset, params.args.first(), is_plain) else {
            return Err(SqlError::new(format!(
                "write LAG(value [, 1 to {LONGEST_LAG} [, default]]) OVER (PARTITION BY ...), with no ORDER BY: it \
                 follows the order of arrival"
            )));
        };
        let ty = flow.scope().types_of([value])?.remove(0);
        let step = FlowStep::Lag { partition: params.partition_by, value: value.clone(), offset };
        let added = self.add_step(flow, step, vec![Type::Boolean, ty.clone()]);
        flow.outputs.push(match params.args.get(2) {
            Some(default) => {
                when(added[0].clone(), added[1].clone()).otherwise(cast(default.clone(), ty.to_arrow()))?
            }
            None => added[1].clone(),
        });
        Ok(())
    }

    fn pair(&mut self, join: &Join) -> Result<Stream> {
        let outer = match join.join_type {
            JoinType::Inner => [false, false],
            JoinType::Left => [true, false],
            JoinType::Right => [false, true],
            JoinType::Full => [true, true],
            other => return Err(SqlError::new(format!("a {other} join cannot be kept up; use JOIN or LEFT JOIN"))),
        };
        let (left, right) = (self.flow(&join.left)?.flow, self.flow(&join.right)?.flow);
        let parts = condition(join, &left.outputs, &right.outputs)?;
        let within = parts.iter().find_map(|part| markers::arguments(part, markers::WITHIN)).unwrap_or_default();
        let numbers = within.iter().filter_map(|number| i64::try_from(number.as_literal()?.clone()).ok());
        let [before, after, grace, has_grace] = numbers.collect::<Vec<_>>()[..] else {
            return Err(SqlError::new("a join of two streams needs a bound, such as JOIN s WITHIN 1 HOUR ON a = b"));
        };
        let equalities: Vec<_> = parts.iter().map(|part| equated(part, &left.inputs, &right.inputs)).collect();
        let (mut lefts, mut rights): (Vec<_>, Vec<_>) =
            equalities.iter().flatten().map(|&(a, b)| (a.clone(), b.clone())).unzip();
        let keys = lefts.len();
        if keys == 0 || (outer != [false, false] && parts.len() > keys + 1) {
            return Err(SqlError::new("join two streams on equalities, and in an outer join put the rest in WHERE"));
        }
        let joined_on = [lefts.clone(), rights.clone()];
        lefts.extend(self.keep_read(join.left.schema(), left.outputs.clone()));
        rights.extend(self.keep_read(join.right.schema(), right.outputs.clone()));
        let (left_width, written) = (lefts.len(), [left.outputs.clone(), right.outputs.clone()]);
        let sides = [Flow { outputs: lefts, ..left }, Flow { outputs: rights, ..right }];

        let input = self.input("pair", numbered([sides[0].types()?, sides[1].types()?].concat()));
        let columns = input.columns();
        let lefts = self.spread_read(join.left.schema(), &mut columns[keys..left_width].iter().cloned());
        let rights = self.spread_read(join.right.schema(), &mut columns[left_width + keys..].iter().cloned());
        let rest = condition(join, &lefts, &rights)?.into_iter().zip(&equalities);
        let rest =
            rest.filter(|(part, equality)| equality.is_none() && markers::arguments(part, markers::WITHIN).is_none());
        let steps = rest.map(|(part, _)| FlowStep::Filter(part)).collect();
        let key = (0..keys).map(|part| {
            let selected = |side: usize, now: &[Expr]| {
                written[side].iter().position(|output| *output == joined_on[side][part]).map(|at| now[at].clone())
            };
            let both: Vec<_> = selected(0, &lefts).into_iter().chain(selected(1, &rights)).collect();
            [coalesce(both.clone())].into_iter().chain(both).collect()
        });
        let key = key.collect();
        let pair = Pair { sides, keys, outer, before, after, grace, pads_early: has_grace == 0 };
        let flow = Flow { steps, outputs: [lefts, rights].concat(), ..Flow::over(Root::Pair(Box::new(pair)), input) };
        Ok(Stream { flow, key })
    }
}

impl Stream {
    /// The outputs that hold the key, if they hold all of it.
    fn key_places(&self) -> Vec<usize> {
        let place = |equals: &Vec<Expr>| {
            equals.iter().find_map(|part| self.flow.outputs.iter().position(|output| output == part))
        };
        self.key.iter().map(place).collect::<Option<_>>().unwrap_or_default()
    }
}

/// `written` names the stream's outputs, of which the last may stand for `PARTITION BY`.
pub(super) fn finish(
    mut stream: Stream,
    written: &DFSchema,
    is_partitioned: bool,
    time: impl FnOnce(&Schema) -> Result<Option<TimeColumn>>,
) -> Result<Staged> {
    let names = written.fields().iter().map(|field| field.name().clone());
    let names: Vec<_> = names.take_while(|name| !(is_partitioned && name.starts_with(PARTITION_ITEM))).collect();
    if is_partitioned {
        let parts = stream.flow.outputs.split_off(names.len()).into_iter();
        stream.key =
            parts.filter(|part| part.as_literal() != Some(&ScalarValue::Null)).map(|part| vec![part]).collect();
        if stream.key_places().len() < stream.key.len() {
            return Err(SqlError::new("add what follows PARTITION BY to the SELECT: it is the stream's key"));
        }
    }
    let mut columns = named_columns(names, stream.flow.types()?)?;
    stream.key_places().into_iter().for_each(|at| columns[at].role = Role::MessageKey);
    let schema = Schema::stream(columns);
    let time = time(&schema)?;
    timed(schema, stream.flow, time)
}

/// Appends the flow's rows to a stream of `schema`.
pub(super) fn timed(schema: Schema, mut flow: Flow, time: Option<TimeColumn>) -> Result<Staged> {
    let own_rowtime = schema.find(ROWTIME).filter(|&at| at < flow.outputs.len());
    let time = time.or(own_rowtime.map(|column| TimeColumn { column, pattern: None }));
    let time = time.map(|TimeColumn { column, pattern }| {
        let call = |name: &str, arguments| base_session().scalar_functions()[name].call(arguments);
        let value = flow.outputs.get(column).ok_or_else(|| SqlError::new("TIMESTAMP must name a selected column"))?;
        flow.outputs.push(match (&schema.columns[column].ty, pattern) {
            (Type::BigInt, _) => value.clone(),
            (Type::String, Some(pattern)) => {
                call("unix_timestamp", vec![call("parse_timestamp", vec![value.clone(), lit(pattern)])])
            }
            _ => call("unix_timestamp", vec![cast(value.clone(), Type::TIMESTAMP.to_arrow())]),
        });
        Ok::<_, SqlError>(flow.outputs.len() - 1)
    });
    let end = End::Append { time: time.transpose()? };
    Ok(Staged { schema, body: Body::Operator(Box::new(Operator { flow, end })) })
}
