//! The file of bad rows: where each is, what is wrong with it, and then its fields.

use std::io::{BufWriter, Write};
use std::path::Path;

use ninecell_model::{InputError, Value, invalid};

use super::layout::Layout;
use super::{Meter, Phase, among, survey};
use crate::output::csv;
use crate::read::{Kind, Source};
use crate::whole::WholeFile;

/// With no bad rows it has only its header, so that it never tells of an earlier import.
pub(super) fn write(
    path: &Path,
    source: &Source,
    layout: &Layout,
    numbers: &[u64],
    meter: &Meter,
) -> Result<(), InputError> {
    let unwritable = |error| invalid!("cannot write the bad rows to {path:?}: {error}");
    let mut out = BufWriter::new(WholeFile::create(path).map_err(unwritable)?);
    let names =
        ["bad_row", "cause"].into_iter().chain(layout.columns.iter().map(|column| column.spelling.as_str()));
    csv::write_row(&mut out, &Vec::from_iter(names.map(Value::from))).map_err(unwritable)?;
    let mut is_bad = among(numbers);
    if !numbers.is_empty() {
        meter.scan(Phase::Checking, source, |number, row| {
            let Some(cause) = is_bad(number).then(|| survey::check(layout, row).err()).flatten() else {
                return Ok(());
            };
            let mut values = vec![row.place.to_string().into(), cause.0.into()];
            values.extend(row.fields().map(|field| (field.kind != Kind::Null).then_some(field.text).into()));
            values.resize(values.len().max(2 + layout.columns.len()), Value::Null);
            row.shape.inspect(|shape| values[2] = shape.to_string().into());
            csv::write_row(&mut out, &values).map_err(unwritable)
        })?;
    }
    out.flush().map_err(unwritable)?;
    out.into_parts().0.commit().map_err(unwritable)
}
