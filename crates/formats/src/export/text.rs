//! CSV and GeoJSON.

use std::io::{self, Write};

use ninecell_client::{Batch, DataType, Value};

use super::{Columns, Sink};
use crate::id::feature_id;
use crate::{Format, RowWriter, counted, csvt, description};

pub(super) struct Text<'a, W: Write> {
    columns: &'a Columns,
    format: Format,
    writer: RowWriter<W>,
    /// The shapes that have measures and no altitudes.
    measured: u64,
}

impl<'a, W: Write> Text<'a, W> {
    pub(super) fn new(columns: &'a Columns, format: Format, out: W) -> Self {
        let writer = RowWriter::for_records(format, out, &columns.all, false);
        let described = format!("{:?}:{},", description::KEY, columns.description());
        Self { columns, format, writer: writer.with_members(described), measured: 0 }
    }
}

/// Returns how many shapes lose their measures.
pub(super) fn write_rows(
    writer: &mut RowWriter<impl Write>,
    format: Format,
    columns: &Columns,
    rows: &Batch,
) -> io::Result<u64> {
    let (mut values, mut measured) = (Vec::new(), 0);
    for row in 0..rows.len() {
        values.clear();
        values.extend((0..columns.all.len()).map(|column| columns.value(rows, column, row)));
        if !format.has_features() {
            writer.write(&values, None, None)?;
            continue;
        }
        if let Some(Value::Geometry(shape)) = columns.shape.map(|column| &values[column]) {
            measured += u64::from(shape.figure().has_extras() == [false, true]);
        }
        let id = (!columns.id.is_empty())
            .then(|| feature_id(columns.id.iter().map(|&column| values[column].clone()).collect()));
        writer.write(&values, columns.point(rows, row)?, id)?;
    }
    Ok(measured)
}

impl<W: Write + Send> Sink for Text<'_, W> {
    fn write(&mut self, rows: &Batch) -> io::Result<()> {
        write_rows(&mut self.writer, self.format, self.columns, rows)
            .map(|measured| self.measured += measured)
    }

    fn finish(self: Box<Self>) -> io::Result<Vec<String>> {
        let Self { columns, format, writer, measured } = *self;
        writer.finish()?;
        let id = Vec::from_iter(columns.id.iter().map(|&column| &*columns.all[column].name)).join(",");
        let options = [
            (!id.is_empty() && !id.eq_ignore_ascii_case("id")).then(|| format!(" --id {id:?}")),
            (!columns.has_place()).then(|| " --no-position".into()),
        ];
        let options = String::from_iter(options.into_iter().flatten().filter(|_| format == Format::Csv));
        let notes = [
            (!options.is_empty()).then(|| format!("to import it as the same table, give{options}")),
            (measured > 0).then(|| {
                format!(
                    "GeoJSON has no place for measures without altitudes, so {} lost them",
                    counted(measured, "shape")
                )
            }),
        ];
        Ok(notes.into_iter().flatten().collect())
    }
}

/// The line of a `.csvt` file.
pub(super) fn types(columns: &Columns) -> String {
    let name = |(place, column): (usize, &ninecell_client::Column)| match (columns.position, column.data_type)
    {
        (Some([lon, _]), _) if place == lon => csvt::LON.into(),
        (Some([_, lat]), _) if place == lat => csvt::LAT.into(),
        (_, DataType::Geometry) if columns.shape != Some(place) => csvt::name(DataType::Text),
        (_, data_type) => csvt::name(data_type),
    };
    Vec::from_iter(columns.all.iter().enumerate().map(name)).join(",")
}
