//! What each of a file's columns is called in the table, and how its fields become values.

use ninecell_client::{Geometry, Point, Sketch};
use ninecell_model::limits::ID_BYTES_MAX;
use ninecell_model::{DataType, InputError, Schema, Value, invalid, same_name};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::ImportOptions;
use super::dates::{self, DateOrder};
use super::keys::{self, Expected, Key};
use super::notation::{self, DecimalMark, Numeral};
use crate::crs::Projection;
use crate::read::{Geometries, Kind, Row, Source};

pub(super) struct Layout {
    pub(super) options: ImportOptions,
    /// The schema of the table, if it exists.
    pub(super) existing: Option<Schema>,
    pub(super) columns: Vec<FileColumn>,
    /// It is empty if ids derive from the content.
    pub(super) id: Vec<Key>,
    /// Whether the features' own ids were passed over, as they count the rows from 0.
    pub(super) has_row_numbers: bool,
    /// The longitude and the latitude.
    pub(super) position: Option<[Key; 2]>,
    pub(super) shape: Option<Key>,
    pub(super) mark: DecimalMark,
    pub(super) projection: Option<Projection>,
    declared: Vec<(String, DataType)>,
}

pub(super) struct FileColumn {
    /// Its name in the file.
    pub(super) spelling: String,
    /// Its name in the table.
    pub(super) name: String,
    /// Its type, if the table or the user has decided that.
    pub(super) fixed: Option<DataType>,
    /// The type that the file declares, which gives way to text if a value does not fit.
    pub(super) declared: Option<DataType>,
    pub(super) date_order: Option<DateOrder>,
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
        let (names, own_id) = source.first_columns();
        let expected = Expected { options: &options, existing: existing.as_ref(), header: &source.header };
        let position = expected.position(&names, source.geometries)?;
        let mut id = if options.no_id { Vec::new() } else { expected.id(&names, position.as_ref())? };
        let has_row_numbers = matches!(&id[..], [only] if options.id.is_empty() && Some(only.column) == own_id
            && source.header.id.is_empty() && counts_from_zero(source, only.column));
        id.retain(|_| !has_row_numbers);
        if id.is_empty() && existing.as_ref().is_some_and(|schema| !keys::takes_derived_ids(schema)) {
            return Err(invalid!(
                "{}the table's id cannot be derived; name the columns that hold it with --id",
                if has_row_numbers { "the features' ids only count them, and " } else { "" }
            ));
        }
        let shape = (source.geometries == Some(Geometries::Shapes))
            .then(|| Key { column: 0, name: expected.shape_name().unwrap_or(Schema::GEOMETRY_NAME).into() });
        let projection = options.crs.as_deref().or(source.crs()).map_or(Ok(None), Projection::new)?;
        let mut layout = Self {
            options,
            existing,
            columns: Vec::new(),
            id,
            has_row_numbers,
            position,
            shape,
            mark: DecimalMark::Point,
            projection,
            declared: source.header.types.clone(),
        };
        layout.adopt(&names)?;
        if source.delimiter().is_some() && layout.has_decimal_commas(source) {
            layout.mark = DecimalMark::Comma;
        }
        Ok(layout)
    }

    /// Coordinates decide this if there are any. Otherwise, some number must have a comma that can only be a
    /// decimal mark, and none such a point. Between commas, `"1,2"` in a column of no known type may be a list.
    fn has_decimal_commas(&self, source: &Source) -> bool {
        let may_be_number = |column: &FileColumn| match column.fixed {
            Some(fixed) => matches!(fixed, DataType::Float | DataType::Decimal { .. }),
            None => source.delimiter() != Some(b','),
        };
        let (mut commas, mut points) = (false, false);
        source.peek(|row| {
            match self.position.as_ref().filter(|_| source.geometries.is_none()) {
                _ if row.fault.is_some() => {}
                Some(position) => {
                    commas |= position.iter().any(|key| row.field(key.column).text.contains(','))
                }
                None => {
                    let numbers = self.columns.iter().zip(row.fields()).filter(|(own, _)| may_be_number(own));
                    for (_, field) in numbers.filter(|(_, field)| field.kind == Kind::Untyped) {
                        let mark = DecimalMark::shown_by(field.text);
                        commas |= mark == Some(DecimalMark::Comma);
                        points |= mark == Some(DecimalMark::Point);
                    }
                }
            }
            true
        });
        commas && !points
    }

    /// Names and types those of `names` that are new.
    pub(super) fn adopt(&mut self, names: &[String]) -> Result<(), InputError> {
        for (column, spelling) in names.iter().enumerate().skip(self.columns.len()) {
            let key = self.keys().chain(&self.shape).find(|key| key.column == column);
            let name = key.map_or_else(|| self.free_name(column, names), |key| key.name.clone());
            let declared = self.declared.iter().find(|(own, _)| own == spelling).map(|&(_, own)| own);
            let declared = declared.filter(|&own| own != DataType::Geometry);
            // Repeats are found by value, so an id cannot wait for the last row to learn its type.
            let of_id = declared.map(|own| if own.is_unordered() { DataType::Text } else { own });
            let fixed = self.fixed_type(column, spelling, &name)?.or(of_id.filter(|_| self.is_id(column)));
            let seed = xxh3_64(name.to_lowercase().as_bytes());
            let leads = self.existing.as_ref().is_some_and(|schema| {
                schema.find(&name).is_ok_and(|stored| schema.leading_columns().contains(&stored.id))
            });
            self.columns.push(FileColumn {
                spelling: spelling.clone(),
                name,
                fixed,
                declared,
                date_order: self.options.dates,
                leads,
                seed,
            });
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
        let is_shape = self.shape.as_ref().is_some_and(|shape| shape.column == column);
        let mut overrides =
            self.options.types.iter().rev().filter(|asked| is_shape || asked.data_type != DataType::Geometry);
        let asked =
            overrides.find(|asked| same_name(&asked.column, name) || same_name(&asked.column, spelling));
        let stored = self.existing.as_ref().and_then(|schema| Some(schema.find(name).ok()?.data_type));
        let own_shape = is_shape.then_some(DataType::Geometry);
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
        let (lon, lat) =
            self.projection.as_ref().map_or(Ok((lon, lat)), |projection| projection.point(lon, lat))?;
        Point::new(lon, lat).map(Some).map_err(|error| {
            if lon.abs().min(lat.abs()) > 360.0 {
                invalid!("({lon}, {lat}) is not in degrees and looks projected; name its system, as in --crs EPSG:3857")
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
        let (FileColumn { spelling, date_order, .. }, field) = (&self.columns[column], row.field(column));
        self.mark.parse(field, data_type).or_else(|error| {
            let is_dated = matches!(data_type, DataType::Date | DataType::Timestamp);
            let date = is_dated.then(|| dates::parse(field.text, *date_order, data_type)).flatten();
            date.ok_or_else(|| invalid!("column {spelling:?}: {error}"))
        })
    }

    /// A shape in WGS 84, which may be invalid.
    pub(super) fn sketch(&self, written: &Sketch) -> Result<Sketch, InputError> {
        let mut sketch = written.clone();
        self.projection.as_ref().map_or(Ok(()), |projection| projection.shape(&mut sketch)).map(|()| sketch)
    }

    /// The row's shape, and whether it had to be repaired.
    pub(super) fn shape(&self, row: &Row<'_>) -> Result<(Option<Geometry>, bool), InputError> {
        let Some(written) = row.shape else { return Ok((None, false)) };
        let (shape, is_repaired) = match self.sketch(written)?.into_geometry() {
            Ok(shape) => (shape, false),
            Err(_) if self.options.repair => (self.sketch(written)?.repaired()?, true),
            Err(fault) if self.sketch(written)?.repaired().is_ok() => {
                return Err(invalid!("{fault}; --repair would mend it"));
            }
            Err(fault) => return Err(fault.into()),
        };
        Schema::check_shape_size(shape.as_bytes())?;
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
                "{what}, {spelling:?}, is empty; fill it in, name another column with --id, or give --no-id"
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
        let shape = row.shape.map_or(0, |shape| {
            let mut wkb = Vec::new();
            shape.write_wkb(&mut wkb);
            xxh3_64(&wkb)
        });
        present.fold(shape, |sum, (field, seed)| {
            sum.wrapping_add(xxh3_64_with_seed(field.text.as_bytes(), seed))
        })
    }
}

/// GeoPandas and GDAL give features such ids when they have none.
fn counts_from_zero(source: &Source, column: usize) -> bool {
    let (mut numbers, mut counts) = (0u64.., true);
    source.peek(|row| {
        let number = numbers.next();
        counts = row.fault.is_some() || row.field(column).text.parse().ok() == number;
        counts
    });
    counts
}
