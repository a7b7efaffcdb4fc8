//! Runs an expression over columns, a step at a time for all rows.
//!
//! The expression may have come from anywhere, so each step checks the number and types of its operands.

use std::sync::Arc;

use arrow_arith::boolean;
use arrow_array::{ArrayRef, BooleanArray};
use arrow_select::nullif::nullif;
use ninecell_model::expr::{Expr, Op};
use ninecell_model::{Batch, InputError, Value, invalid};
use smallvec::SmallVec;

use super::arithmetic::calculate;
use super::compare::{compare, look_up};
use super::like::like;
use super::limits::{STACK_MAX, STEPS_MAX};
use super::operand::{Operand, as_condition, failed, malformed, rows_with};

/// The value of `expr` in each of `rows`, which has the columns that it reads.
pub(crate) fn evaluate(expr: &Expr, rows: &Batch) -> Result<ArrayRef, InputError> {
    check_length(expr.ops())?;
    let mut machine = Machine { rows, stack: SmallVec::new() };
    for op in expr.ops() {
        let result = machine.step(op)?;
        if machine.stack.len() == STACK_MAX {
            return Err(malformed(format_args!("it holds over {STACK_MAX} values at once")));
        }
        machine.stack.push((result, if let Op::Guard(value) = op { Some(*value) } else { None }));
    }
    let result = machine.pop_rows()?;
    if machine.stack.is_empty() { Ok(result) } else { Err(malformed("it has more than one result")) }
}

pub(super) fn check_length(ops: &[Op]) -> Result<(), InputError> {
    if ops.len() > STEPS_MAX {
        return Err(invalid!("the expression takes {} steps; the limit is {STEPS_MAX}", ops.len()));
    }
    Ok(())
}

struct Machine<'a> {
    rows: &'a Batch,
    /// A condition that is a guard comes with the value that makes arithmetic skip a row.
    stack: SmallVec<[(Operand, Option<bool>); 4]>,
}

impl Machine<'_> {
    fn step(&mut self, op: &Op) -> Result<Operand, InputError> {
        let condition = |answers: BooleanArray| Operand::column(Arc::new(answers));
        match op {
            Op::Column(id) => match self.rows.get(*id) {
                Some(array) => Ok(Operand::column(array.clone())),
                None => Err(malformed(format_args!("there is no column {id}"))),
            },
            Op::Literal(value) => {
                Operand::constant(value, value.data_type().ok_or_else(|| malformed("a NULL has no type"))?)
            }
            Op::Null(data_type) => Operand::constant(&Value::Null, *data_type),
            Op::Compare(comparison) => {
                let (right, left) = (self.pop()?, self.pop()?);
                compare(*comparison, left, right)
            }
            Op::Arithmetic(arithmetic) => {
                let (right, left) = (self.pop()?, self.pop_rows()?);
                calculate(*arithmetic, self.skip_guarded(left)?, right).map(Operand::column)
            }
            Op::And | Op::Or => {
                let kernel = if matches!(op, Op::And) { boolean::and_kleene } else { boolean::or_kleene };
                let (right, left) = (self.pop_rows()?, self.pop_rows()?);
                kernel(as_condition(&left)?, as_condition(&right)?).map(condition).map_err(failed)
            }
            Op::Not => boolean::not(as_condition(&self.pop_rows()?)?).map(condition).map_err(failed),
            Op::Guard(_) => as_condition(&self.pop_rows()?).cloned().map(condition),
            Op::IsNull => boolean::is_null(&self.pop_rows()?).map(condition).map_err(failed),
            Op::Is(value) => Ok(condition(rows_with(as_condition(&self.pop_rows()?)?, *value).into())),
            Op::In(data_type, set) => look_up(&self.pop()?, *data_type, set),
            Op::Like { pattern, ignore_case } => like(&self.pop()?, pattern, *ignore_case),
        }
    }

    fn pop(&mut self) -> Result<Operand, InputError> {
        self.stack.pop().map(|(operand, _)| operand).ok_or_else(|| malformed("an operand is missing"))
    }

    fn pop_rows(&mut self) -> Result<ArrayRef, InputError> {
        self.pop()?.spread(self.rows.len())
    }

    /// Makes NULL the rows that a guard has decided already, as arithmetic on NULL cannot fail.
    fn skip_guarded(&self, mut values: ArrayRef) -> Result<ArrayRef, InputError> {
        for (guard, decisive) in &self.stack {
            if let Some(decisive) = *decisive {
                let decided = rows_with(as_condition(&guard.array)?, decisive);
                values = nullif(&values, &decided.into()).map_err(failed)?;
            }
        }
        Ok(values)
    }
}
