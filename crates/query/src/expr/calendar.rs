//! Functions of timestamps, all in UTC.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType as Micros;
use arrow_array::{ArrayRef, TimestampMicrosecondArray};
use chrono::{Datelike, Months, NaiveDate};
use ninecell_model::expr::{Field, Interval};
use ninecell_model::{InputError, invalid};

use super::operand::{DAY_MICROSECONDS, Operand, decimals, malformed};

pub(super) const SECOND_MICROSECONDS: i64 = 1_000_000;
pub(super) const MINUTE_MICROSECONDS: i64 = 60 * SECOND_MICROSECONDS;
pub(super) const HOUR_MICROSECONDS: i64 = 60 * MINUTE_MICROSECONDS;
/// The days of the years 0 to 9999, whose text can be read back.
const DAYS: Range<i64> = -719_528..2_932_897;

fn out_of_range() -> InputError {
    invalid!("a date is out of range; the years are 0 to 9999")
}

pub(super) fn checked_date(days: i64) -> Result<i32, InputError> {
    DAYS.contains(&days).then_some(days as i32).ok_or_else(out_of_range)
}

pub(super) fn checked_instant(micros: Option<i64>) -> Result<i64, InputError> {
    micros.filter(|micros| DAYS.contains(&micros.div_euclid(DAY_MICROSECONDS))).ok_or_else(out_of_range)
}

fn instants(values: &Operand) -> Result<&TimestampMicrosecondArray, InputError> {
    values.array.as_primitive_opt().ok_or_else(|| malformed("a function needs a timestamp"))
}

/// The date, and the microseconds into it.
fn split(micros: i64) -> Result<(NaiveDate, i64), InputError> {
    let date = NaiveDate::from_epoch_days(checked_date(micros.div_euclid(DAY_MICROSECONDS))?);
    Ok((date.ok_or_else(out_of_range)?, micros.rem_euclid(DAY_MICROSECONDS)))
}

fn join(date: Option<NaiveDate>, micros: i64) -> Result<i64, InputError> {
    checked_instant(
        date.and_then(|date| (i64::from(date.to_epoch_days()) * DAY_MICROSECONDS).checked_add(micros)),
    )
}

/// How many decimal places a field has.
pub(super) fn places(field: Field) -> u8 {
    if matches!(field, Field::Second | Field::Epoch) { 6 } else { 0 }
}

pub(super) fn extract(values: &Operand, field: Field) -> Result<ArrayRef, InputError> {
    let units = instants(values)?.try_unary(|micros| {
        let (date, time) = split(micros)?;
        Ok::<_, InputError>(match field {
            Field::Year => date.year().into(),
            Field::Quarter => date.quarter().into(),
            Field::Month => date.month().into(),
            Field::Week => date.iso_week().week().into(),
            Field::Day => date.day().into(),
            Field::Hour => (time / HOUR_MICROSECONDS).into(),
            Field::Minute => (time % HOUR_MICROSECONDS / MINUTE_MICROSECONDS).into(),
            Field::Second => (time % MINUTE_MICROSECONDS).into(),
            Field::DayOfWeek => date.weekday().num_days_from_sunday().into(),
            Field::IsoDayOfWeek => date.weekday().number_from_monday().into(),
            Field::DayOfYear => date.ordinal().into(),
            Field::Epoch => i128::from(micros),
        })
    })?;
    Ok(decimals(units, places(field)))
}

pub(super) fn truncate(values: &Operand, field: Field) -> Result<ArrayRef, InputError> {
    let starts = instants(values)?.try_unary::<_, Micros, _>(|micros| {
        let (date, time) = split(micros)?;
        let month = |month| join(NaiveDate::from_ymd_opt(date.year(), month, 1), 0);
        match field {
            Field::Year => month(1),
            Field::Quarter => month(3 * date.quarter() - 2),
            Field::Month => month(date.month()),
            Field::Week => {
                join(Some(date), -i64::from(date.weekday().num_days_from_monday()) * DAY_MICROSECONDS)
            }
            Field::Day => Ok(micros - time),
            Field::Hour => Ok(micros - time % HOUR_MICROSECONDS),
            Field::Minute => Ok(micros - time % MINUTE_MICROSECONDS),
            Field::Second => Ok(micros - time % SECOND_MICROSECONDS),
            _ => Err(malformed(format_args!("{field:?} is not a period"))),
        }
    })?;
    Ok(Arc::new(starts))
}

pub(super) fn shift(values: &Operand, length: Interval) -> Result<ArrayRef, InputError> {
    let months = Months::new(length.months.unsigned_abs());
    let moved = instants(values)?.try_unary::<_, Micros, _>(|micros| {
        let (date, time) = split(micros)?;
        let date =
            if length.months < 0 { date.checked_sub_months(months) } else { date.checked_add_months(months) };
        join(date, length.microseconds.saturating_add(time))
    })?;
    Ok(Arc::new(moved))
}
