//! Everything that is decided about a file before the cluster is changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ninecell_client::Point;
use ninecell_model::{Column, DataType, InputError, KeySample, Schema, invalid, same_name};

use super::id_keys::IdKeys;
use super::keys::{self, Expected};
use super::layout::Layout;
use super::repeats::Repeats;
use super::survey::{Survey, cannot_keep_ids};
use super::{ColumnReport, ImportError, ImportOptions, ImportReport, Meter, geometries, notes, rejects};
use crate::read::{Geometries, Header, NOT_A_POINT, Source};
use crate::{counted, listed};

/// The rows of a file that can be stored, and the table that they need.
pub(super) struct Plan {
    pub(super) source: Source,
    pub(super) layout: Layout,
    pub(super) schema: Schema,
    /// For each column of the schema, where its values come from.
    pub(super) origins: Vec<Origin>,
    /// The numbers of the rows that are bad, or whose id a later one has, in order.
    pub(super) left_out: Vec<u64>,
    /// By which a new table is spread over the nodes.
    pub(super) positions: KeySample,
    pub(super) first_position: Option<Point>,
    /// Whether the features' own ids were taken unasked, and may be numbers of rows.
    pub(super) ids_count_rows: bool,
    /// The report, if the load succeeds.
    pub(super) report: ImportReport,
    /// The notes that tell of changes to geometries and values.
    pub(super) changes: Vec<String>,
    id_keys: IdKeys,
}

pub(super) enum Origin {
    Lon,
    Lat,
    Shape,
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
        let shared = std::mem::take(&mut plan.id_keys).shared().map_err(cannot_keep_ids)?;
        let repeats = Repeats::find(&plan.source, &plan.layout, &shared, &plan.left_out, meter)?;
        let report = &mut plan.report;
        (report.rows_collapsed, report.rows_superseded) = (repeats.identical, repeats.differing);
        report.rows_stored -= repeats.identical + repeats.differing;
        report.notes.extend((repeats.differing > 0).then(|| {
            let rows = counted(repeats.differing, "row");
            format!("{rows} gave way to a later, different row with the same id: {}", repeats.example)
        }));
        plan.left_out.extend(repeats.outlived);
        plan.left_out.sort_unstable();
        Ok(plan)
    }

    /// A plan that keeps the rows whose ids repeat.
    pub(super) fn of_every_row(
        file: &Path,
        options: ImportOptions,
        existing: Option<Schema>,
        meter: &Meter,
    ) -> Result<Self, ImportError> {
        check_options(file, &options)?;
        let expected =
            Expected { options: &options, existing: existing.as_ref(), header: &Header::default() };
        let mut source = Source::open(file, &options, |names| expected.is_header(names))?;
        (source.geometries, source.geometry_column) =
            geometries::locate(&source, Expected { header: &source.header, ..expected })?;
        let (layout, mut survey) = survey(&mut source, &options, existing.as_ref(), meter)?;
        let bad_rows = std::mem::take(&mut survey.bad_rows);
        let Some(set_aside) = bad_rows.set_aside(options.bad_rows.as_deref(), survey.rows) else {
            return Err(bad_rows.into());
        };
        check_overrides(&layout)?;

        let attributes = attributes(&layout, &survey, !source.header.id.is_empty());
        let schema = match &layout.existing {
            Some(schema) => check_fit(schema, &layout, &attributes).map(|()| schema.clone())?,
            None => new_schema(&source.header, &layout, &survey, &attributes)?,
        };
        if let Some(path) = &options.bad_rows {
            rejects::write(path, &source, &layout, &survey.rejected, meter)?;
        }
        let place =
            |stored: &Column| layout.columns.iter().position(|own| same_name(&own.name, &stored.name));
        let origin = |stored: &Column| match (place(stored), &layout.position) {
            (Some(column), Some([lon, _])) if column == lon.column => Origin::Lon,
            (Some(column), Some([_, lat])) if column == lat.column => Origin::Lat,
            (Some(0), None) if layout.shape.is_some() => Origin::Shape,
            (Some(column), _) => Origin::Column(column),
            (None, _) if schema.primary_key() == [stored.id] => {
                Origin::Derived(format!("{:012x}-", survey.content_hash >> 16))
            }
            (None, _) => Origin::Absent,
        };
        let column_report = |stored: &Column| ColumnReport {
            name: stored.name.clone(),
            data_type: stored.data_type,
            is_id: schema.primary_key().contains(&stored.id),
            source: place(stored).map(|column| layout.columns[column].spelling.clone()),
            example: place(stored).and_then(|column| survey.columns[column].example.clone()),
        };

        let changes = notes::of_changes(&layout, &survey);
        let rows_bad = survey.rejected.len() as u64;
        let report = ImportReport {
            rows_read: survey.rows,
            rows_stored: survey.rows - rows_bad,
            rows_collapsed: 0,
            rows_superseded: 0,
            rows_bad,
            created: layout.existing.is_none(),
            columns: schema.columns().iter().map(column_report).collect(),
            notes: [
                notes::of_columns(&source, &layout, &schema, &survey, &attributes),
                changes.clone(),
                set_aside,
            ]
            .concat(),
        };
        let origins = schema.columns().iter().map(origin).collect();
        let is_own_id = matches!(&layout.id[..], [only] if Some(only.column) == survey.own_id);
        let ids_count_rows = is_own_id && !survey.has_real_ids && options.id.is_empty();
        let Survey { positions, first_position, id_keys, rejected: left_out, .. } = survey;
        Ok(Self {
            source,
            layout,
            schema,
            origins,
            left_out,
            positions,
            first_position,
            ids_count_rows,
            report,
            changes,
            id_keys,
        })
    }
}

fn check_options(file: &Path, options: &ImportOptions) -> Result<(), InputError> {
    let identity = |path: &Path| path.metadata().ok().map(|own| (own.dev(), own.ino()));
    let is_the_input =
        options.bad_rows.as_deref().and_then(identity).is_some_and(|own| Some(own) == identity(file));
    (!is_the_input).ok_or_else(|| invalid!("--bad-rows names the file that is imported"))?;
    (!options.no_id || options.id.is_empty()).ok_or_else(|| invalid!("--id and --no-id do not go together"))
}

/// Surveys the file, and again for each thing that turns out to change how its rows are read.
fn survey(
    source: &mut Source,
    options: &ImportOptions,
    existing: Option<&Schema>,
    meter: &Meter,
) -> Result<(Layout, Survey), InputError> {
    loop {
        let mut leading_shape = None;
        if source.geometries == Some(Geometries::Points) {
            source.peek(|row| {
                leading_shape = row.fault.as_ref().filter(|fault| fault.0 == NOT_A_POINT).map(|_| row.place);
                row.fault.is_some() && leading_shape.is_none()
            });
        }
        match (leading_shape, existing) {
            (Some(_), None) => source.geometries = Some(Geometries::Shapes),
            (Some(place), _) if options.bad_rows.is_none() => return Err(invalid!("{place}: {NOT_A_POINT}")),
            _ => {}
        }
        let mut layout = Layout::new(source, options.clone(), existing.cloned())?;
        let crs = source.crs().map(String::from);
        match Survey::take(source, &mut layout, meter) {
            Err(cause) if cause.0 == NOT_A_POINT => source.geometries = Some(Geometries::Shapes),
            Ok(_)
                if options.crs.is_none()
                    && source
                        .crs()
                        .is_some_and(|late| late != crs.as_deref().unwrap_or(crate::crs::WGS_84)) => {}
            Ok(survey) if survey.settle_dates(&mut layout)? => {
                return Survey::take(source, &mut layout, meter).map(|survey| (layout, survey));
            }
            survey => return survey.map(|survey| (layout, survey)),
        }
    }
}

/// This waits for the survey, as a column can first appear in the last row.
fn check_overrides(layout: &Layout) -> Result<(), InputError> {
    let spellings: Vec<_> = layout.columns.iter().map(|column| column.spelling.clone()).collect();
    for asked in &layout.options.types {
        let is_shape = layout.shape.as_ref().is_some_and(|shape| same_name(&shape.name, &asked.column));
        if !layout.columns.iter().any(|column| same_name(&column.name, &asked.column)) {
            keys::find(&spellings, &asked.column)?;
        }
        if asked.data_type == DataType::Geometry && !is_shape {
            return Err(invalid!(
                "--type cannot make {:?} geometry: a table has one place for each row",
                asked.column
            ));
        }
    }
    Ok(())
}

/// The columns to store besides the id and the position.
fn attributes(layout: &Layout, survey: &Survey, is_exported: bool) -> Vec<usize> {
    let is_kept = |&column: &usize| {
        let seen = &survey.columns[column];
        // A delimiter at the end of each line makes the first, and exporters of GeoJSON often write the second.
        let is_nothing = layout.columns[column].spelling.is_empty() && seen.example.is_none();
        let is_copy_of_id = survey.own_id == Some(column) && (!seen.differs_from_id || is_exported);
        layout.keys().all(|key| key.column != column) && !is_nothing && !is_copy_of_id
    };
    (0..layout.columns.len()).filter(is_kept).collect()
}

fn new_schema(
    header: &Header,
    layout: &Layout,
    survey: &Survey,
    attributes: &[usize],
) -> Result<Schema, InputError> {
    let is_declared =
        !header.order.is_empty() || layout.columns.iter().any(|column| column.declared.is_some());
    if survey.rows == 0 && !is_declared {
        return Err(invalid!("the file has no rows, so there is nothing to make a table from"));
    }
    let mut columns: Vec<_> = layout.keys().map(|key| key.column).chain(attributes.iter().copied()).collect();
    if layout.id.len() > 1 || (layout.position.is_none() && layout.shape.is_none()) {
        columns.sort_unstable();
        columns.dedup();
    }
    // Shapes are long, so they come last, unless the file knows better.
    let name = |column: usize| layout.columns[column].name.as_str();
    columns.sort_by_cached_key(|&column| {
        let described = header.order.iter().position(|own| same_name(own, name(column)));
        (described.unwrap_or(usize::MAX), layout.shape.is_some() && column == 0)
    });
    let derived = layout.id.is_empty().then_some(("id", DataType::Text));
    let typed = columns.into_iter().map(|column| (name(column), survey.type_of(layout, column)));
    let id = derived.map(|(name, _)| name).into_iter().chain(layout.id.iter().map(|key| name(key.column)));
    let declared = Schema::declare(derived.into_iter().chain(typed)).id(id);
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
