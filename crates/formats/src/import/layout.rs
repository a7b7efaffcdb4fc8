//! Which of a file's columns are the id and the position, and what each is called in the table.

use ninecell_client::Point;
use ninecell_model::limits::{COLUMNS_MAX, ID_BYTES_MAX};
use ninecell_model::{DataType, InputError, Schema, Value, invalid, same_name};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::notation::{self, DecimalMark, Numeral};
use super::{ImportOptions, coordinates};
use crate::read::{Kind, Row, Source};

/// The decimal mark is taken from the coordinates of this many rows.
const SAMPLE_ROWS: usize = 1_000;

pub(super) struct Layout {
    pub(super) options: ImportOptions,
    /// The schema of the table, if it exists.
    pub(super) existing: Option<Schema>,
    pub(super) columns: Vec<FileColumn>,
    pub(super) id: Option<usize>,
    pub(super) lon: usize,
    pub(super) lat: usize,
    pub(super) mark: DecimalMark,
    /// What the table calls the id, the longitude and the latitude.
    pub(super) key_names: [String; 3],
}

pub(super) struct FileColumn {
    /// Its name in the file.
    pub(super) spelling: String,
    /// Its name in the table.
    pub(super) name: String,
    /// Its type, if the table or the user has decided that.
    pub(super) fixed: Option<DataType>,
    seed: u64,
}

/// Whether `names` has columns that could be the coordinates.
pub(super) fn is_header(names: &[String], options: &ImportOptions) -> bool {
    match (&options.lon, &options.lat) {
        _ if names.len() > COLUMNS_MAX => false,
        (Some(lon), Some(lat)) => find(names, lon).is_ok() && find(names, lat).is_ok(),
        _ => !coordinates::pairs(names).is_empty(),
    }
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
        let (lon, lat) = position_columns(source, &names, &options)?;
        let [id_name, lon_name, lat_name] = match &existing {
            Some(schema) => key_names(schema)?,
            None => ["id", "lon", "lat"].map(String::from),
        };
        let named = |wanted: &str| names.iter().position(|name| same_name(name, wanted));
        let id = match &options.id {
            Some(wanted) => Some(find(&names, wanted)?),
            None if existing.as_ref().is_some_and(|schema| schema.find("id").is_ok()) => named(&id_name),
            None => named(&id_name).or_else(|| named("id")),
        };
        if lon == lat || id == Some(lon) || id == Some(lat) {
            return Err(invalid!("the id, the longitude and the latitude must be different columns"));
        }
        let id_name = id.filter(|_| existing.is_none()).map_or(id_name, |id| names[id].trim().into());
        let mut mark = DecimalMark::Point;
        source.peek(if source.has_geometry() { 1 } else { SAMPLE_ROWS }, |row| {
            if [lon, lat].iter().any(|&column| row.field(column).text.contains(',')) {
                mark = DecimalMark::Comma;
            }
        });
        let is_reserved =
            [&lon_name, &lat_name, Schema::DISTANCE_NAME].iter().any(|name| same_name(name, &id_name));
        let key_names = [if is_reserved { "id".into() } else { id_name }, lon_name, lat_name];
        let mut layout = Self { options, existing, columns: Vec::new(), id, lon, lat, mark, key_names };
        layout.adopt(&names)?;
        Ok(layout)
    }

    /// Names and types those of `names` that are new.
    pub(super) fn adopt(&mut self, names: &[String]) -> Result<(), InputError> {
        for (column, spelling) in names.iter().enumerate().skip(self.columns.len()) {
            let name = match self.key_columns().iter().position(|&key| key == Some(column)) {
                Some(key) => self.key_names[key].clone(),
                None => self.free_name(column, names),
            };
            let fixed = self.fixed_type(column, spelling, &name)?;
            let seed = xxh3_64(name.to_lowercase().as_bytes());
            self.columns.push(FileColumn { spelling: spelling.clone(), name, fixed, seed });
        }
        Ok(())
    }

    /// The columns of the id, the longitude and the latitude.
    pub(super) fn key_columns(&self) -> [Option<usize>; 3] {
        [self.id, Some(self.lon), Some(self.lat)]
    }

    #[inline]
    pub(super) fn is_coordinate(&self, column: usize) -> bool {
        column == self.lon || column == self.lat
    }

    fn free_name(&self, column: usize, names: &[String]) -> String {
        let is_taken = |name: &str| {
            let earlier = self.columns.iter().map(|other| &other.name);
            same_name(name, Schema::DISTANCE_NAME)
                || earlier.chain(&self.key_names).any(|other| same_name(other, name))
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
        let required = if self.is_coordinate(column) { Some(DataType::Float) } else { stored };
        match (asked.map(|asked| asked.data_type), required) {
            (Some(asked), Some(required)) if asked != required => {
                Err(invalid!("--type cannot make {spelling:?} {asked}: in the table it is {required}"))
            }
            (asked, required) => Ok(asked.or(required)),
        }
    }

    #[inline]
    pub(super) fn position(&self, row: &Row<'_>) -> Result<Point, InputError> {
        let degrees = |column: usize, axis: &str| {
            let text = row.field(column).text;
            notation::float(text).ok_or_else(|| match text {
                "" => invalid!("the {axis} is empty"),
                _ => invalid!("the {axis} {:?} is not a number of degrees", format!("{text:.60}")),
            })
        };
        let (lon, lat) = (degrees(self.lon, "longitude")?, degrees(self.lat, "latitude")?);
        Point::new(lon, lat).map_err(|error| {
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
        let value = self.mark.parse(row.field(column), data_type);
        value.map_err(|error| invalid!("column {:?}: {error}", self.columns[column].spelling))
    }

    /// A number that stands for the id in `column`. An integer stands for itself, so a file that is in the order
    /// of its ids needs no sorting.
    #[inline]
    pub(super) fn id_key(&self, row: &Row<'_>, column: usize) -> Result<u128, InputError> {
        let FileColumn { spelling, fixed, .. } = &self.columns[column];
        let text = row.field(column).text;
        if text.is_empty() {
            return Err(invalid!(
                "the id, {spelling:?}, is empty; fill it in, or name another column with --id"
            ));
        }
        if text.len() > ID_BYTES_MAX {
            return Err(invalid!("the id takes {} bytes; the limit is {ID_BYTES_MAX}", text.len()));
        }
        Ok(match fixed.filter(|&fixed| fixed != DataType::Text) {
            // In such a type, one id can be written in several ways.
            Some(fixed) => match self.value(row, column, fixed)? {
                Value::Int(number) => number as u128,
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

fn key_names(schema: &Schema) -> Result<[String; 3], InputError> {
    match (schema.primary_key(), schema.position()) {
        (&[id], Some((lon, lat))) => Ok([id, lon, lat].map(|key| schema.column(key).name.clone())),
        _ => Err(invalid!("only a table of points whose id is one column can take an import")),
    }
}

fn position_columns(
    source: &Source,
    names: &[String],
    options: &ImportOptions,
) -> Result<(usize, usize), InputError> {
    match (&options.lon, &options.lat) {
        (None, None) if source.has_geometry() => Ok((0, 1)),
        _ if source.has_geometry() => {
            Err(invalid!("--lon and --lat do not apply: a feature has its own position"))
        }
        (Some(lon), Some(lat)) => Ok((find(names, lon)?, find(names, lat)?)),
        (Some(_), None) | (None, Some(_)) => Err(invalid!("--lon and --lat go together")),
        (None, None) => match coordinates::pairs(names)[..] {
            [pair] => Ok(pair),
            [] => Err(invalid!(
                "no columns look like a longitude and a latitude, so name them with --lon and --lat; the file \
                 needs a header, and its columns are {}",
                listed(names)
            )),
            ref pairs => {
                let pair =
                    |&(lon, lat): &(usize, usize)| format!("--lon {:?} --lat {:?}", names[lon], names[lat]);
                let choices: Vec<_> = pairs.iter().take(10).map(pair).collect();
                Err(invalid!(
                    "several pairs of columns look like coordinates; choose {}",
                    choices.join(" or ")
                ))
            }
        },
    }
}

/// The column that the user means. Of two that differ only in case, the exact spelling wins.
pub(super) fn find(names: &[String], wanted: &str) -> Result<usize, InputError> {
    let exact = names.iter().position(|name| name == wanted);
    let found = exact.or_else(|| names.iter().position(|name| same_name(name, wanted.trim())));
    found.ok_or_else(|| invalid!("the file has no column {wanted:?}; its columns are {}", listed(names)))
}

pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("{:?}", format!("{name:.60}"))).collect();
    quoted.join(", ")
}
