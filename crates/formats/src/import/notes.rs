//! Sentences that tell what was understood of a file, and what was changed.

use ninecell_model::{DataType, Schema, same_name};

use super::dates::DateOrder;
use super::layout::{FileColumn, Layout};
use super::notation::DecimalMark;
use super::survey::Survey;
use crate::crs::Projection;
use crate::read::{Remark, Source};
use crate::{counted, listed};

pub(super) fn of_columns(
    source: &Source,
    layout: &Layout,
    schema: &Schema,
    survey: &Survey,
    attributes: &[usize],
) -> Vec<String> {
    let spelling = |column: usize| &layout.columns[column].spelling;
    let mut notes = source.header.notes.clone();
    let id_types = schema.primary_key().iter().map(|&id| schema.column(id).data_type.to_string());
    notes.push(match layout.id.len() {
        0 if layout.options.no_id => "ids derive from the file's content".into(),
        0 if layout.has_row_numbers => {
            "the features' ids only count them from 0, so ids derive from the file's content; --id id takes them".into()
        }
        0 => "no column is named \"id\", so ids derive from the file's content; --id names a column".into(),
        count => format!(
            "the id is {}, of type{} {}",
            listed(layout.id_spellings()),
            if count == 1 { "" } else { "s" },
            Vec::from_iter(id_types).join(", ")
        ),
    });
    if let Some([lon, lat]) = layout.position.as_ref().filter(|_| source.geometries.is_none()) {
        notes.push(format!("lon is {:?} and lat is {:?}", spelling(lon.column), spelling(lat.column)));
    }
    notes.extend(
        source.geometry_column.map(|own| format!("the geometries are in {:?}", source.header.names[own])),
    );
    if let Some(shape) = layout.shape.as_ref().filter(|_| layout.existing.is_none()) {
        notes.push(format!("the geometries are shapes, in column {:?}", shape.name));
    }
    if layout.mark == DecimalMark::Comma {
        notes.push("numbers have decimal commas".into());
    }
    for (column, FileColumn { spelling, name, date_order, .. }) in layout.columns.iter().enumerate() {
        let (is_kept, guess) =
            (attributes.contains(&column) || layout.is_id(column), &survey.columns[column].guess);
        if is_kept && !same_name(spelling, name) && !(layout.shape.is_some() && column == 0) {
            notes.push(format!("column {spelling:?} is stored as {name:?}"));
        } else if !is_kept && spelling.is_empty() {
            notes.push(format!("column {} has no name and no values, and was left out", column + 1));
        }
        if let Some((place, value)) = &guess.spoiler {
            notes.push(format!("column {name:?} is text because of {value:?} on {place}"));
        }
        let is_dated = guess.dates.is_seen && survey.type_of(layout, column) != DataType::Text;
        notes.extend(date_order.filter(|_| is_dated && guess.dates.has_an_order()).map(|order| {
            let first = match order {
                DateOrder::Dmy => "day",
                DateOrder::Mdy => "month",
                DateOrder::Ymd => "year",
            };
            format!("the dates in column {name:?} have the {first} first")
        }));
    }
    notes
}

pub(super) fn of_changes(layout: &Layout, survey: &Survey) -> Vec<String> {
    let remarks = survey.remarks.iter().map(|&(remark, place, count)| {
        let rows = counted(count, "row");
        let what = match remark {
            Remark::JoinedLines => format!("quotes enclose a line break in {rows}"),
            Remark::Unguarded => {
                format!("the apostrophe that keeps a text from being a formula was removed in {rows}")
            }
            Remark::NotANumber => format!("a float that is NaN became NULL in {rows}"),
            Remark::Gaps => {
                format!("vertices that lack the others' altitude or measure were given 0 in {rows}")
            }
            Remark::Repaired => format!("repaired {}", counted(count, "invalid polygon")),
        };
        format!("{what}, first on {place}")
    });
    layout.projection.iter().map(Projection::note).chain(remarks).collect()
}
