//! `LIKE` and `ILIKE`.
//!
//! Arrow is quickest for patterns of plain text and `%`. For the others it compiles a regular expression
//! at each call, which costs far more than matching a slice of rows, so they are matched here.

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, StringArray};
use ninecell_model::{InputError, invalid};

use super::limits::PATTERN_BYTES_MAX;
use super::operand::{Operand, failed, malformed};

pub(super) fn check_pattern(pattern: &str) -> Result<(), InputError> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(invalid!(
            "a LIKE pattern takes {} bytes; the limit is {PATTERN_BYTES_MAX}",
            pattern.len()
        ));
    }
    Ok(())
}

pub(super) fn like(values: &Operand, pattern: &str, ignore_case: bool) -> Result<BooleanArray, InputError> {
    check_pattern(pattern)?;
    let texts = values.array.as_string_opt::<i32>().ok_or_else(|| malformed("LIKE needs text"))?;
    let answers = if ignore_case {
        BooleanArray::from_unary(texts, |text| matches(pattern, text, |a, b| a == b || lower(a) == lower(b)))
    } else if pattern.contains(['_', '\\']) || pattern.contains("%%") {
        BooleanArray::from_unary(texts, |text| matches(pattern, text, |a, b| a == b))
    } else {
        arrow_string::like::like(texts, &StringArray::new_scalar(pattern)).map_err(failed)?
    };
    Ok(answers)
}

fn lower(letter: char) -> char {
    if letter.is_ascii() {
        letter.to_ascii_lowercase()
    } else {
        letter.to_lowercase().next().unwrap_or(letter)
    }
}

/// After a mismatch only the latest `%` takes another character, as it can absorb whatever an earlier could.
fn matches(pattern: &str, text: &str, same: impl Fn(char, char) -> bool) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut latest = None;
    loop {
        let agrees = match pattern.next() {
            None if text.as_str().is_empty() => return true,
            None => false,
            Some('%') => {
                latest = Some((pattern.clone(), text.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(symbol) => {
                let wanted = if symbol == '\\' { pattern.next().unwrap_or(symbol) } else { symbol };
                text.next().is_some_and(|found| same(wanted, found))
            }
        };
        if !agrees {
            let Some((rest, from)) = &mut latest else { return false };
            if from.next().is_none() {
                return false;
            }
            (pattern, text) = (rest.clone(), from.clone());
        }
    }
}
