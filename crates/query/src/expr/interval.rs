//! Reads `INTERVAL '90' DAY` and `INTERVAL '1 year 2 months'`.

use ninecell_model::expr::Interval;
use ninecell_model::{Decimal, InputError, invalid};
use sqlparser::ast::{self, Expr as Sql};

use super::calendar::{HOUR_MICROSECONDS, MINUTE_MICROSECONDS, SECOND_MICROSECONDS};
use super::operand::DAY_MICROSECONDS;
use super::term::excerpt;

pub(super) fn read(tree: &ast::Interval, is_negated: bool) -> Result<Interval, InputError> {
    spelling(tree).and_then(|text| add_up(&text, if is_negated { -1 } else { 1 })).ok_or_else(|| {
        invalid!(
            "cannot read {}; write whole years or months, or weeks, days, hours, minutes or seconds, as in \
             INTERVAL '1 month 12 hours'",
            excerpt(tree)
        )
    })
}

/// The interval as pairs of a number and a unit.
fn spelling(tree: &ast::Interval) -> Option<String> {
    let ast::Interval {
        value,
        leading_field,
        leading_precision,
        last_field: None,
        fractional_seconds_precision: None,
    } = tree
    else {
        return None;
    };
    let Sql::Value(value) = &**value else { return None };
    let (ast::Value::SingleQuotedString(text) | ast::Value::Number(text, false)) = &value.value else {
        return None;
    };
    let Some(unit) = leading_field else { return Some(text.to_lowercase()) };
    // Before a unit the number is whole, as PostgreSQL would drop its fraction. `DAY (3)` bounds its digits.
    let digits = text.trim().parse::<i64>().ok()?.unsigned_abs().to_string().len() as u64;
    leading_precision.is_none_or(|most| digits <= most).then(|| format!("{text} {unit}").to_lowercase())
}

fn add_up(text: &str, sign: i128) -> Option<Interval> {
    let words: Vec<_> = text.split_whitespace().collect();
    let ([_, ..], []) = words.as_chunks::<2>() else { return None };
    words.chunks(2).try_fold(Interval::default(), |sum, pair| {
        let (months, micros) = match pair[1].strip_suffix('s').unwrap_or(pair[1]) {
            "year" => (12, 0),
            "month" | "mon" => (1, 0),
            "week" => (0, 7 * DAY_MICROSECONDS),
            "day" => (0, DAY_MICROSECONDS),
            "hour" => (0, HOUR_MICROSECONDS),
            "minute" | "min" => (0, MINUTE_MICROSECONDS),
            "second" | "sec" => (0, SECOND_MICROSECONDS),
            "millisecond" => (0, 1_000),
            "microsecond" => (0, 1),
            _ => return None,
        };
        let count = Decimal::parse(pair[0])?;
        let times = |unit: i64| {
            Some(
                Decimal { units: count.units.checked_mul(sign * i128::from(unit))?, ..count }
                    .rescale(0)?
                    .units,
            )
        };
        Some(Interval {
            months: sum.months.checked_add(times(months)?.try_into().ok()?)?,
            microseconds: sum.microseconds.checked_add(times(micros)?.try_into().ok()?)?,
        })
    })
}
