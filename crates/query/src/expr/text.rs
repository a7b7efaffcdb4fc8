//! Functions of text, which count characters and not bytes.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_string::concat_elements::concat_elements_utf8;
use ninecell_model::{InputError, invalid};

use super::operand::{failed, malformed};

fn texts(values: &ArrayRef) -> Result<&StringArray, InputError> {
    values.as_string_opt().ok_or_else(|| malformed("a function needs text"))
}

pub(super) fn recase(values: &ArrayRef, change: fn(&str) -> String) -> Result<ArrayRef, InputError> {
    Ok(Arc::new(texts(values)?.iter().map(|text| text.map(change)).collect::<StringArray>()))
}

pub(super) fn length(values: &ArrayRef) -> Result<ArrayRef, InputError> {
    Ok(Arc::new(Int64Array::from_unary(texts(values)?, |text| text.chars().count() as i64)))
}

pub(super) fn concat(left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef, InputError> {
    Ok(Arc::new(concat_elements_utf8(texts(left)?, texts(right)?).map_err(failed)?))
}

/// Positions before the first character count towards the length.
pub(super) fn substring(
    values: &ArrayRef,
    starts: &ArrayRef,
    lengths: &ArrayRef,
) -> Result<ArrayRef, InputError> {
    let (Some(starts), Some(lengths)) =
        (starts.as_primitive_opt::<Int64Type>(), lengths.as_primitive_opt::<Int64Type>())
    else {
        return Err(malformed("substring needs ints"));
    };
    let parts = texts(values)?.iter().zip(starts).zip(lengths).map(|row| match row {
        ((Some(_), Some(_)), Some(..0)) => Err(invalid!("the length of a substring is negative")),
        ((Some(text), Some(start)), Some(length)) => {
            let offset = |position: i64| {
                text.char_indices().nth(position.max(1) as usize - 1).map_or(text.len(), |(offset, _)| offset)
            };
            Ok(Some(&text[offset(start)..offset(start.saturating_add(length))]))
        }
        _ => Ok(None),
    });
    Ok(Arc::new(parts.collect::<Result<StringArray, _>>()?))
}
