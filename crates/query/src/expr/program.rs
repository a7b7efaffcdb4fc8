//! Expressions made ready to run on many blocks, a step at a time for all rows.
//!
//! Constants are built once, and a subexpression that appears twice is computed once. A step runs on every
//! row, even those that a guard has ruled out. Only if it fails is it run again with those rows as NULL.
//!
//! The expressions may have come from anywhere, so each step checks the number and types of its operands.

use std::sync::Arc;

use arrow_arith::boolean;
use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::nullif::nullif;
use arrow_select::zip::zip;
use foldhash::HashMap;
use ninecell_model::expr::{Expr, Function, Op, Spatial};
use ninecell_model::{Batch, ColumnId, DataType, InputError, Value, codec, invalid, value_at};
use smallvec::SmallVec;

use super::arithmetic::calculate;
use super::compare::{compare, look_up};
use super::like::like;
use super::limits::STEPS_MAX;
use super::operand::{Operand, as_condition, check_held, failed, malformed, rows_with};
use super::{calendar, cast, geometry, rounding, text};

/// Steps are named by their places in the program.
type Operands = SmallVec<usize, 3>;

struct Step {
    /// A guard gives the rows that it or the guard around it rules out.
    op: Op,
    operands: Operands,
    /// The guard whose rows must not make this step fail.
    guard: Option<usize>,
    constant: Option<Operand>,
    /// The last step that needs this one's result.
    last_use: usize,
}

#[derive(Default)]
pub(crate) struct Program {
    steps: Vec<Step>,
    results: Vec<usize>,
}

/// The steps so far, by what they compute.
type Known = HashMap<(Vec<u8>, Operands, Option<usize>), usize>;

impl Program {
    pub(crate) fn new<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Self, InputError> {
        let (mut program, mut known, mut length) = (Self::default(), Known::default(), 0);
        for expr in exprs {
            length = check_steps(length + expr.ops().len())?;
            program.add(expr.ops(), &mut known)?;
        }
        Ok(program)
    }

    fn add(&mut self, ops: &[Op], known: &mut Known) -> Result<(), InputError> {
        // Each value comes with the guard over whatever is pushed after it.
        let mut stack: Vec<(usize, Option<usize>)> = Vec::new();
        let missing = || malformed("an operand is missing");
        for op in ops {
            let first = stack.len().checked_sub(op.operands()).ok_or_else(missing)?;
            let operands: Operands = stack.drain(first..).map(|(value, _)| value).collect();
            let guard_over = |place: usize| stack[..place].last().and_then(|(_, guard)| *guard);
            let mut guard = |value, condition, outer: Option<usize>| {
                self.step(&Op::Guard(value), [condition].into_iter().chain(outer).collect(), None, known)
            };
            let entry = match op {
                Op::Guard(value) => (operands[0], Some(guard(*value, operands[0], guard_over(first))?)),
                Op::Otherwise => {
                    let (condition, _) = *stack.last().ok_or_else(missing)?;
                    (operands[0], Some(guard(true, condition, guard_over(first - 1))?))
                }
                _ => (self.step(op, operands, guard_over(first), known)?, guard_over(first)),
            };
            stack.push(entry);
        }
        let [(result, _)] = stack[..] else { return Err(malformed("it must have one result")) };
        self.steps[result].last_use = usize::MAX;
        self.results.push(result);
        Ok(())
    }

    fn step(
        &mut self,
        op: &Op,
        operands: Operands,
        guard: Option<usize>,
        known: &mut Known,
    ) -> Result<usize, InputError> {
        let (place, guard) = (self.steps.len(), guard.filter(|_| can_fail(op)));
        let found = *known.entry((codec::encode(op), operands.clone(), guard)).or_insert(place);
        if found == place {
            for &used in operands.iter().chain(&guard) {
                self.steps[used].last_use = self.steps[used].last_use.max(place);
            }
            let constant = match op {
                Op::Literal(value) => Some(Operand::constant(
                    value,
                    value.data_type().ok_or_else(|| malformed("a NULL has no type"))?,
                )?),
                Op::Null(data_type) => Some(Operand::constant(&Value::Null, *data_type)?),
                _ => None,
            };
            self.steps.push(Step { op: op.clone(), operands, guard, constant, last_use: place });
        }
        Ok(found)
    }

    /// The number of expressions.
    pub(crate) fn width(&self) -> usize {
        self.results.len()
    }

    /// Whether some rows make it fail.
    pub(crate) fn can_fail(&self) -> bool {
        self.steps.iter().any(|step| can_fail(&step.op))
    }

    /// About the work of one row.
    pub(crate) fn work(&self) -> usize {
        let work = |step: &Step| match step.op {
            ref op if compares_geometries(op) => 200,
            Op::Call(_) => 16,
            Op::Like { .. } | Op::In(..) | Op::Choose => 4,
            _ => 1,
        };
        self.steps.iter().map(work).sum::<usize>() / 2
    }

    /// The rows in which the first expression is true.
    pub(crate) fn test(&self, rows: &Batch, wanted: Option<&[u32]>) -> Result<BooleanBuffer, InputError> {
        Ok(rows_with(as_condition(&self.run(rows, wanted)?[0])?, true))
    }

    /// The values of each expression. If only some rows are `wanted`, the others hold any value, and
    /// cause no error.
    pub(crate) fn run(&self, rows: &Batch, wanted: Option<&[u32]>) -> Result<Vec<ArrayRef>, InputError> {
        let mut values: Vec<Option<(Operand, usize)>> = Vec::with_capacity(self.steps.len());
        let mut held_bytes = 0;
        for (place, step) in self.steps.iter().enumerate() {
            let value = |used: usize| &values[used].as_ref().expect("a value is kept until its last use").0;
            let operands: SmallVec<&Operand, 3> = step.operands.iter().map(|&used| value(used)).collect();
            let result = match (&step.constant, &step.op) {
                (Some(constant), _) => (constant.clone(), 0),
                // Its bytes would pass for a geometry.
                (_, Op::Column(ColumnId::TAIL)) => return Err(malformed("it reads a system column")),
                (_, Op::Column(id)) => {
                    let array =
                        rows.get(*id).ok_or_else(|| malformed(format_args!("there is no column {id}")))?;
                    (Operand::column(array.clone()), 0)
                }
                (_, op) => {
                    let array = apply(op, &operands, rows.len()).or_else(|error| match can_fail(op) {
                        true => apply_skipping(
                            op,
                            &operands,
                            &skipped(rows.len(), wanted, step.guard.map(value))?,
                        ),
                        false => Err(error),
                    })?;
                    let bytes = array.get_buffer_memory_size();
                    (Operand::column(array), bytes)
                }
            };
            drop(operands);
            held_bytes += result.1;
            check_held(held_bytes)?;
            values.push(Some(result));
            for &used in step.operands.iter().chain(&step.guard).chain([&place]) {
                let freed = values[used].take_if(|_| self.steps[used].last_use == place);
                held_bytes -= freed.map_or(0, |(_, bytes)| bytes);
            }
        }
        let results =
            self.results.iter().map(|&result| &values[result].as_ref().expect("results are kept").0);
        check_held(
            results
                .clone()
                .filter(|result| result.is_scalar)
                .map(|result| result.text_bytes(rows.len()))
                .sum(),
        )?;
        results.map(|result| result.spread(rows.len())).collect()
    }
}

/// The value of steps that read no column.
pub(super) fn fold(ops: &[Op], data_type: DataType) -> Result<Value, InputError> {
    let mut program = Program::default();
    program.add(ops, &mut Known::default())?;
    Ok(value_at(&program.run(&Batch::new(1, Vec::new()), None)?[0], data_type, 0))
}

/// Whether some values make the step fail. Such a step gives NULL for NULL.
pub(super) fn can_fail(op: &Op) -> bool {
    matches!(op, Op::Arithmetic(_) | Op::Call(_))
}

pub(crate) fn compares_geometries(op: &Op) -> bool {
    matches!(
        op,
        Op::Call(Function::Spatial(
            Spatial::Relates(_) | Spatial::Meets(_) | Spatial::Equals | Spatial::Distance | Spatial::IsNear
        ))
    )
}

pub(crate) fn check_steps(steps: usize) -> Result<usize, InputError> {
    if steps > STEPS_MAX {
        return Err(invalid!("the expressions take {steps} steps or more; the limit is {STEPS_MAX}"));
    }
    Ok(steps)
}

fn skipped(rows: usize, wanted: Option<&[u32]>, guard: Option<&Operand>) -> Result<BooleanArray, InputError> {
    let mut skipped = vec![wanted.is_some(); rows];
    wanted.into_iter().flatten().for_each(|&row| skipped[row as usize] = false);
    let skipped = BooleanBuffer::from(skipped);
    Ok(match guard {
        Some(guard) => (&skipped | as_condition(&guard.array)?.values()).into(),
        None => skipped.into(),
    })
}

fn apply_skipping(op: &Op, operands: &[&Operand], skipped: &BooleanArray) -> Result<ArrayRef, InputError> {
    let first = Operand::column(nullif(&operands[0].spread(skipped.len())?, skipped).map_err(failed)?);
    let mut operands: SmallVec<&Operand, 3> = operands.into();
    operands[0] = &first;
    apply(op, &operands, skipped.len())
}

fn apply(op: &Op, operands: &[&Operand], rows: usize) -> Result<ArrayRef, InputError> {
    if let Op::Call(Function::Spatial(function)) = op {
        return geometry::call(*function, operands, rows);
    }
    // A kernel of two operands takes one constant at most, and the others take none as their first.
    let takes_constant = matches!(op, Op::Compare(_) | Op::Arithmetic(_)) && !operands[1].is_scalar;
    let first =
        &if takes_constant { operands[0].clone() } else { Operand::column(operands[0].spread(rows)?) };
    let answers = match op {
        Op::Compare(comparison) => compare(*comparison, first, operands[1])?,
        Op::And | Op::Or => {
            let kernel = if matches!(op, Op::And) { boolean::and_kleene } else { boolean::or_kleene };
            kernel(as_condition(&first.array)?, as_condition(&operands[1].spread(rows)?)?).map_err(failed)?
        }
        Op::Not => boolean::not(as_condition(&first.array)?).map_err(failed)?,
        Op::IsNull => boolean::is_null(&first.array).map_err(failed)?,
        Op::Is(value) | Op::Guard(value) => {
            let found = rows_with(as_condition(&first.array)?, *value);
            match operands.get(1) {
                Some(outer) => (&found | as_condition(&outer.array)?.values()).into(),
                None => found.into(),
            }
        }
        Op::In(data_type, set) => look_up(first, *data_type, set)?,
        Op::Like { pattern, ignore_case } => like(first, pattern, *ignore_case)?,
        Op::Arithmetic(arithmetic) => return calculate(*arithmetic, first, operands[1]),
        Op::Choose | Op::Call(_) => {
            check_held(operands.iter().map(|operand| operand.text_bytes(rows)).sum())?;
            return match op {
                Op::Call(function) => call(*function, first, &operands[1..]),
                _ => zip(as_condition(&first.array)?, operands[1], operands[2]).map_err(failed),
            };
        }
        Op::Column(_) | Op::Literal(_) | Op::Null(_) | Op::Otherwise => unreachable!("{op:?} has no kernel"),
    };
    Ok(Arc::new(answers))
}

fn call(function: Function, first: &Operand, others: &[&Operand]) -> Result<ArrayRef, InputError> {
    let other = |place: usize| others[place].spread(first.array.len());
    match function {
        Function::Cast { to, digits } => cast::cast(first, to, digits),
        Function::Round(rounding, places) => rounding::round(first, rounding, places),
        Function::Extract(field) => calendar::extract(first, field),
        Function::Truncate(field) => calendar::truncate(first, field),
        Function::Shift(length) => calendar::shift(first, length),
        Function::Lower => text::recase(&first.array, str::to_lowercase),
        Function::Upper => text::recase(&first.array, str::to_uppercase),
        Function::Length => text::length(&first.array),
        Function::Substring => text::substring(&first.array, &other(0)?, &other(1)?),
        Function::Concat => text::concat(&first.array, &other(0)?),
        Function::Spatial(_) => unreachable!("it takes its constants as they are"),
    }
}
