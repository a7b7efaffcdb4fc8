//! What each of a file's columns is called in the table, and how its fields become values.

use ninecell_client::{Geometry, Point, Sketch};
use ninecell_model::limits::{COLUMNS_MAX, ID_BYTES_MAX};
use ninecell_model::{DataType, InputError, Schema, Value, invalid, same_name};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::ImportOptions;
use super::keys::{self, Expected, Key};
use super::notation::{self, DecimalMark, Numeral};
use crate::read::{Geometries, Kind, Row, Source};

/// The decimal mark is taken from this many rows.
const SAMPLE_ROWS: usize = 1_000;

pub(super) struct Layout {
    pub(super) options: ImportOptions,
    /// The schema of the table, if it exists.
    pub(super) existing: Option<Schema>,
    pub(super) columns: Vec<FileColumn>,
    /// It is empty if ids derive from the content.
    pub(super) id: Vec<Key>,
    /// The longitude and the latitude.
    pub(super) position: Option<[Key; 2]>,
    /// The shapes of a format that has its own.
    shape: Option<Key>,
    pub(super) mark: DecimalMark,
}

pub(super) struct FileColumn {
    /// Its name in the file.
    pub(super) spelling: String,
    /// Its name in the table.
    pub(super) name: String,
    /// Its type, if the table or the user has decided that.
    pub(super) fixed: Option<DataType>,
    /// Whether it comes before the id in the table's row key, where text is as limited as in an id.
    pub(super) leads: bool,
    seed: u64,
}

impl Layout {
    pub(super) fn new(
        source: &Source,
        options: ImportOptions,
        existing: Option<Schema>,
    ) -> Result<Self, InputError> {
        let names = source.names();
        if names.len() > COLUMNS_MAX {
            return Err(invalid!("the header has {} columns; the limit is {COLUMNS_MAX}", names.len()));
        }
        let expected = Expected { options: &options, existing: existing.as_ref() };
        let position = expected.position(&names, source.geometries())?;
        let id = expected.id(&names, position.as_ref())?;
        let shape = (source.geometries() == Some(Geometries::Shapes))
            .then(|| Key { column: 0, name: expected.shape_name().unwrap_or(Schema::GEOMETRY_NAME).into() });
        let mut layout =
            Self { options, existing, columns: Vec::new(), id, position, shape, mark: DecimalMark::Point };
        layout.adopt(&names)?;
        if source.geometries().is_none() && layout.has_decimal_commas(source) {
            layout.mark = DecimalMark::Comma;
        }
        Ok(layout)
    }

    /// Coordinates decide this if there are any. Otherwise, some number must have a comma that can only be a
    /// decimal mark, and none such a point. Between commas, `"1,2"` in a column of no known type may be a list.
    fn has_decimal_commas(&self, source: &Source) -> bool {
        let may_be_number = |column: &FileColumn| match column.fixed {
            Some(fixed) => matches!(fixed, DataType::Float | DataType::Decimal { .. }),
            None => !source.is_comma_separated(),
        };
        let (mut commas, mut points) = (false, false);
        source.peek(SAMPLE_ROWS, |row| match &self.position {
            Some(position) => commas |= position.iter().any(|key| row.field(key.column).text.contains(',')),
            None => {
                for (column, _) in self.columns.iter().enumerate().filter(|(_, own)| may_be_number(own)) {
                    let mark = DecimalMark::shown_by(row.field(column).text);
                    commas |= mark == Some(DecimalMark::Comma);
                    points |= mark == Some(DecimalMark::Point);
                }
            }
        });
        commas && !points
    }

    /// Names and types those of `names` that are new.
    pub(super) fn adopt(&mut self, names: &[String]) -> Result<(), InputError> {
        for (column, spelling) in names.iter().enumerate().skip(self.columns.len()) {
            let key = self.keys().chain(&self.shape).find(|key| key.column == column);
            let name = key.map_or_else(|| self.free_name(column, names), |key| key.name.clone());
            let fixed = self.fixed_type(column, spelling, &name)?;
            let seed = xxh3_64(name.to_lowercase().as_bytes());
            let leads = self.existing.as_ref().is_some_and(|schema| {
                schema.find(&name).is_ok_and(|stored| schema.leading_columns().contains(&stored.id))
            });
            self.columns.push(FileColumn { spelling: spelling.clone(), name, fixed, leads, seed });
        }
        Ok(())
    }

    /// The columns of the id, and then the longitude and the latitude.
    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.id.iter().chain(self.position.iter().flatten())
    }

    pub(super) fn is_id(&self, column: usize) -> bool {
        self.id.iter().any(|key| key.column == column)
    }

    #[inline]
    pub(super) fn is_coordinate(&self, column: usize) -> bool {
        self.position.as_ref().is_some_and(|[lon, lat]| column == lon.column || column == lat.column)
    }

    /// The names of the id's columns in the file.
    pub(super) fn id_spellings(&self) -> impl Iterator<Item = &String> {
        self.id.iter().map(|key| &self.columns[key.column].spelling)
    }

    fn free_name(&self, column: usize, names: &[String]) -> String {
        let is_taken = |name: &str| {
            let mut others =
                self.columns.iter().map(|other| &other.name).chain(self.keys().map(|key| &key.name));
            keys::is_reserved(name, &[])
                || (self.id.is_empty() && same_name(name, "id"))
                || others.any(|other| same_name(other, name))
        };
        let (stem, first_suffix) = match names[column].as_str() {
            blank if blank.trim().is_empty() => ("column", column + 1),
            clashing if is_taken(clashing) => (clashing, 2),
            free => return free.into(),
        };
        let is_free = |name: &String| !is_taken(name) && !names.iter().any(|other| same_name(other, name));
        (first_suffix..)
            .map(|suffix| format!("{stem}_{suffix}"))
            .find(is_free)
            .expect("suffixes do not run out")
    }

    fn fixed_type(&self, column: usize, spelling: &str, name: &str) -> Result<Option<DataType>, InputError> {
        let mut overrides = self.options.types.iter().rev();
        let asked =
            overrides.find(|asked| same_name(&asked.column, name) || same_name(&asked.column, spelling));
        let stored = self.existing.as_ref().and_then(|schema| Some(schema.find(name).ok()?.data_type));
        let own_shape =
            self.shape.as_ref().filter(|shape| shape.column == column).map(|_| DataType::Geometry);
        let required = self.is_coordinate(column).then_some(DataType::Float).or(own_shape).or(stored);
        match (asked.map(|asked| asked.data_type), required) {
            (Some(asked), Some(required)) if asked != required => {
                Err(invalid!("--type cannot make {spelling:?} {asked}: in the table it is {required}"))
            }
            (asked, required) => Ok(asked.or(required)),
        }
    }

    /// The row's position, if the table has one.
    #[inline]
    pub(super) fn position(&self, row: &Row<'_>) -> Result<Option<Point>, InputError> {
        let Some([lon, lat]) = &self.position else { return Ok(None) };
        let degrees = |column: usize, axis: &str| {
            let text = row.field(column).text;
            notation::float(text).ok_or_else(|| match text {
                "" => invalid!("the {axis} is empty"),
                _ => invalid!("the {axis} {:?} is not a number of degrees", format!("{text:.60}")),
            })
        };
        let (lon, lat) = (degrees(lon.column, "longitude")?, degrees(lat.column, "latitude")?);
        Point::new(lon, lat).map(Some).map_err(|error| {
            if lon.abs().min(lat.abs()) > 360.0 {
                invalid!("({lon}, {lat}) is not in degrees and looks projected; reproject the file to WGS 84")
            } else {
                error.into()
            }
        })
    }

    /// The value of a column in the type that it has in the table.
    #[inline]
    pub(super) fn value(
        &self,
        row: &Row<'_>,
        column: usize,
        data_type: DataType,
    ) -> Result<Value, InputError> {
        let value = match data_type {
            DataType::Geometry => self.shape(row, column).map(|(shape, _)| shape.into()),
            _ => self.mark.parse(row.field(column), data_type),
        };
        value.map_err(|error| invalid!("column {:?}: {error}", self.columns[column].spelling))
    }

    /// The geometry in a column, and whether it had to be repaired.
    pub(super) fn shape(&self, row: &Row<'_>, column: usize) -> Result<(Option<Geometry>, bool), InputError> {
        let text = row.field(column).text;
        if text.is_empty() {
            return Ok((None, false));
        }
        let (shape, is_repaired) = match text.parse::<Sketch>()?.into_geometry() {
            Ok(shape) => (shape, false),
            Err(_) if self.options.repair => (text.parse::<Sketch>()?.repaired()?, true),
            Err(fault) if text.parse::<Sketch>()?.repaired().is_ok() => {
                return Err(invalid!("{fault}; --repair would mend it"));
            }
            Err(fault) => return Err(fault.into()),
        };
        Schema::check_shape_size(&shape)?;
        Ok((Some(shape), is_repaired))
    }

    /// A number that stands for the row's id. A lone integer stands for itself, so a file that is in the order of
    /// its ids needs no sorting.
    #[inline]
    pub(super) fn id_key(&self, row: &Row<'_>) -> Result<u128, InputError> {
        self.id[1..].iter().try_fold(self.part_key(row, self.id[0].column)?, |before, key| {
            let parts = [before, self.part_key(row, key.column)?].map(u128::to_le_bytes);
            Ok(xxh3_128(parts.as_flattened()))
        })
    }

    #[inline]
    fn part_key(&self, row: &Row<'_>, column: usize) -> Result<u128, InputError> {
        let FileColumn { spelling, fixed, .. } = &self.columns[column];
        let text = row.field(column).text;
        if text.is_empty() {
            let what = if self.id.len() == 1 { "the id" } else { "a part of the id" };
            return Err(invalid!(
                "{what}, {spelling:?}, is empty; fill it in, or name another column with --id"
            ));
        }
        if text.len() > ID_BYTES_MAX {
            return Err(invalid!("the id takes {} bytes; the limit is {ID_BYTES_MAX}", text.len()));
        }
        Ok(match fixed.filter(|&fixed| fixed != DataType::Text) {
            // In such a type, one id can be written in several ways.
            Some(fixed) => match self.value(row, column, fixed)? {
                Value::Int(number) | Value::Timestamp(number) => number as u128,
                Value::Date(days) => days as u128,
                // Adding zero makes one id of both zeros.
                Value::Float(number) => (number + 0.0).to_bits().into(),
                other => xxh3_128(other.to_string().as_bytes()),
            },
            None => match self.mark.numeral(text) {
                Some(Numeral::Whole(number)) => number as u128,
                _ => xxh3_128(text.as_bytes()),
            },
        })
    }

    /// A hash of a row's names and values, whatever their order, quoting and padding.
    #[inline]
    pub(super) fn row_hash(&self, row: &Row<'_>) -> u64 {
        let fields = self.columns.iter().enumerate().map(|(column, own)| (row.field(column), own.seed));
        let present = fields.filter(|(field, _)| field.kind != Kind::Null);
        present.fold(0, |sum, (field, seed)| sum.wrapping_add(xxh3_64_with_seed(field.text.as_bytes(), seed)))
    }
}
