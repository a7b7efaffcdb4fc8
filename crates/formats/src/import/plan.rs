//! Everything that is decided about a file before the cluster is changed.

use std::path::Path;

use ninecell_model::{Column, DataType, InputError, KeySample, Schema, invalid, same_name};

use super::keys::{self, Expected, listed};
use super::layout::{FileColumn, Layout};
use super::notation::DecimalMark;
use super::repeats::Repeats;
use super::report::counted;
use super::survey::Survey;
use super::{ImportError, ImportOptions, ImportReport, Meter};
use crate::read::{Geometries, NOT_A_POINT, Source};

/// A file in which every row can be stored, and the table that it needs.
pub(super) struct Plan {
    pub(super) source: Source,
    pub(super) layout: Layout,
    pub(super) schema: Schema,
    /// For each column of the schema, where its values come from.
    pub(super) origins: Vec<Origin>,
    pub(super) repeats: Repeats,
    /// By which a new table is spread over the nodes.
    pub(super) positions: KeySample,
    /// The report, if the load succeeds.
    pub(super) report: ImportReport,
    /// The note that tells of repairs.
    pub(super) repairs: Option<String>,
    id_keys: Vec<u64>,
}

pub(super) enum Origin {
    Lon,
    Lat,
    Column(usize),
    /// An id made of this prefix and the row's number.
    Derived(String),
    Absent,
}

impl Plan {
    /// Reads the whole file. `existing` is the table's schema, if there is a table.
    pub(super) fn new(
        file: &Path,
        options: ImportOptions,
        existing: Option<Schema>,
        meter: &Meter,
    ) -> Result<Self, ImportError> {
        let mut plan = Self::of_every_row(file, options, existing, meter)?;
        let repeats = Repeats::find(&plan.source, &plan.layout, std::mem::take(&mut plan.id_keys), meter)?;
        let report = &mut plan.report;
        (report.rows_collapsed, report.rows_superseded) = (repeats.identical, repeats.differing);
        report.rows_stored -= repeats.identical + repeats.differing;
        report.notes.extend((repeats.differing > 0).then(|| {
            let rows = counted(repeats.differing, "row");
            format!("{rows} gave way to a later, different row with the same id: {}", repeats.example)
        }));
        Ok(Self { repeats, ..plan })
    }

    /// A plan that keeps the rows whose ids repeat.
    pub(super) fn of_every_row(
        file: &Path,
        options: ImportOptions,
        existing: Option<Schema>,
        meter: &Meter,
    ) -> Result<Self, ImportError> {
        let has_shapes = Expected { options: &options, existing: existing.as_ref() }.shape_name().is_some();
        let read = |geometries| Self::read(file, geometries, options.clone(), existing.clone(), meter);
        match read(if has_shapes { Geometries::Shapes } else { Geometries::Points }) {
            Err(ImportError::Invalid(cause)) if cause.0 == NOT_A_POINT => read(Geometries::Shapes),
            plan => plan,
        }
    }

    fn read(
        file: &Path,
        geometries: Geometries,
        options: ImportOptions,
        existing: Option<Schema>,
        meter: &Meter,
    ) -> Result<Self, ImportError> {
        let expected = Expected { options: &options, existing: existing.as_ref() };
        let source = Source::open(file, geometries, |names| expected.is_header(names))?;
        match source.leading_shape() {
            Some(place) if existing.is_some() => return Err(invalid!("{place}: {NOT_A_POINT}").into()),
            Some(_) => return Err(invalid!("{NOT_A_POINT}").into()),
            None => {}
        }
        let mut layout = Layout::new(&source, options, existing)?;
        let mut survey = Survey::take(&source, &mut layout, meter)?;
        std::mem::take(&mut survey.bad_rows).into_result()?;
        check_overrides(&layout)?;

        let attributes = attributes(&source, &layout, &survey);
        let schema = match &layout.existing {
            Some(schema) => check_fit(schema, &layout, &attributes).map(|()| schema.clone())?,
            None => new_schema(&layout, &survey, &attributes)?,
        };
        let origin = |stored: &Column| {
            let found = layout.columns.iter().position(|own| same_name(&own.name, &stored.name));
            match (found, &layout.position) {
                (Some(column), Some([lon, _])) if column == lon.column => Origin::Lon,
                (Some(column), Some([_, lat])) if column == lat.column => Origin::Lat,
                (Some(column), _) => Origin::Column(column),
                (None, _) if schema.primary_key() == [stored.id] => {
                    Origin::Derived(format!("{:012x}-", survey.content_hash >> 16))
                }
                (None, _) => Origin::Absent,
            }
        };
        let origins = schema.columns().iter().map(origin).collect();

        let repairs = survey.repaired.map(|(place, count)| {
            format!("repaired {}, first on {place}", counted(count, "invalid polygon"))
        });
        let report = ImportReport {
            rows_read: survey.rows,
            rows_stored: survey.rows,
            rows_collapsed: 0,
            rows_superseded: 0,
            created: layout.existing.is_none(),
            notes: notes(&source, &layout, &schema, &survey, &attributes)
                .into_iter()
                .chain(repairs.clone())
                .collect(),
        };
        let Survey { positions, id_keys, .. } = survey;
        Ok(Self {
            source,
            layout,
            schema,
            origins,
            repeats: Repeats::default(),
            positions,
            report,
            repairs,
            id_keys,
        })
    }
}

/// This waits for the survey, as a column can first appear in the last row.
fn check_overrides(layout: &Layout) -> Result<(), InputError> {
    let spellings: Vec<_> = layout.columns.iter().map(|column| column.spelling.clone()).collect();
    let is_a_name = |wanted: &str| layout.columns.iter().any(|column| same_name(&column.name, wanted));
    let mut others = layout.options.types.iter().filter(|asked| !is_a_name(&asked.column));
    others.try_for_each(|asked| keys::find(&spellings, &asked.column).map(drop))
}

/// The columns to store besides the id and the position.
fn attributes(source: &Source, layout: &Layout, survey: &Survey) -> Vec<usize> {
    let is_kept = |&column: &usize| {
        let (spelling, seen) = (&layout.columns[column].spelling, &survey.columns[column]);
        // A delimiter at the end of each line makes the first, and exporters of GeoJSON often write the second.
        let is_nothing = spelling.is_empty() && !seen.has_values;
        let is_copy_of_id =
            source.geometries().is_some() && same_name(spelling, "id") && !seen.differs_from_id;
        layout.keys().all(|key| key.column != column) && !is_nothing && !is_copy_of_id
    };
    (0..layout.columns.len()).filter(is_kept).collect()
}

fn new_schema(layout: &Layout, survey: &Survey, attributes: &[usize]) -> Result<Schema, InputError> {
    if survey.rows == 0 {
        return Err(invalid!("the file has no rows, so there is nothing to make a table from"));
    }
    let type_of = |column: usize| {
        // Ids such as 1.1 and 1.10 must stay apart, so only types with one spelling of a value are inferred for them.
        let suits =
            |guess: &DataType| !layout.is_id(column) || matches!(guess, DataType::Int | DataType::Date);
        let guess = survey.columns[column].guess.data_type().filter(suits);
        layout.columns[column].fixed.or(guess).unwrap_or(DataType::Text)
    };
    let typed = |column: usize| (layout.columns[column].name.as_str(), type_of(column));
    let derived = layout.id.is_empty().then_some(("id", DataType::Text));
    let id: Vec<_> = derived.into_iter().chain(layout.id.iter().map(|key| typed(key.column))).collect();
    if let ([id], Some(_)) = (&id[..], &layout.position) {
        return Schema::points(*id, attributes.iter().copied().map(typed));
    }
    // A format's own shapes are its first column. In the table they come last, as they are long.
    if let ([id], [0, others @ ..]) = (&id[..], attributes)
        && layout.columns[0].fixed == Some(DataType::Geometry)
    {
        let columns = others.iter().chain([&0]).copied().map(typed);
        return Schema::declare([*id].into_iter().chain(columns)).id([id.0]).build();
    }
    let is_kept =
        |column: &usize| attributes.contains(column) || layout.keys().any(|key| key.column == *column);
    let columns = derived.into_iter().chain((0..layout.columns.len()).filter(is_kept).map(typed));
    let declared = Schema::declare(columns).id(id.iter().map(|&(name, _)| name));
    if layout.position.is_some() { declared.position() } else { declared }.build()
}

fn check_fit(schema: &Schema, layout: &Layout, attributes: &[usize]) -> Result<(), InputError> {
    let names = attributes.iter().map(|&column| &layout.columns[column].name);
    let unknown: Vec<_> = names.filter(|name| schema.find(name).is_err()).collect();
    if !unknown.is_empty() {
        let known = listed(schema.columns().iter().map(|column| &column.name));
        return Err(invalid!("the table has no column {}; its columns are {known}", listed(unknown)));
    }
    Ok(())
}

fn notes(
    source: &Source,
    layout: &Layout,
    schema: &Schema,
    survey: &Survey,
    attributes: &[usize],
) -> Vec<String> {
    let spelling = |column: usize| &layout.columns[column].spelling;
    let mut notes = Vec::from_iter(source.note());
    let id_types = schema.primary_key().iter().map(|&id| schema.column(id).data_type.to_string());
    notes.push(match layout.id.len() {
        0 => "no column is named \"id\", so ids derive from the file's content; --id names a column".into(),
        count => format!(
            "the id is {}, of type{} {}",
            listed(layout.id_spellings()),
            if count == 1 { "" } else { "s" },
            Vec::from_iter(id_types).join(", ")
        ),
    });
    if let Some([lon, lat]) = layout.position.as_ref().filter(|_| source.geometries().is_none()) {
        notes.push(format!("lon is {:?} and lat is {:?}", spelling(lon.column), spelling(lat.column)));
    }
    if source.geometries() == Some(Geometries::Shapes) && layout.existing.is_none() {
        notes.push(format!("the geometries are shapes, in column {:?}", layout.columns[0].name));
    }
    if layout.mark == DecimalMark::Comma {
        notes.push("numbers have decimal commas".into());
    }
    for (column, FileColumn { spelling, name, .. }) in layout.columns.iter().enumerate() {
        let is_kept = attributes.contains(&column) || layout.is_id(column);
        if is_kept && !same_name(spelling, name) {
            notes.push(format!("column {spelling:?} is stored as {name:?}"));
        } else if !is_kept && spelling.is_empty() {
            notes.push(format!("column {} has no name and no values, and was left out", column + 1));
        }
        if let Some((place, value)) = &survey.columns[column].guess.spoiler {
            notes.push(format!("column {name:?} is text because of {value:?} on {place}"));
        }
    }
    if let Some((place, count)) = survey.joined {
        notes.push(format!("quotes enclose a line break in {}, first on {place}", counted(count, "row")));
    }
    notes
}
