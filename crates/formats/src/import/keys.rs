//! Which of a file's columns are the id and the position.

use ninecell_model::limits::COLUMNS_MAX;
use ninecell_model::{Column, DataType, InputError, Schema, invalid, same_name};

use super::{ImportOptions, coordinates, geometries};
use crate::read::{Geometries, Header};
use crate::{counted, listed};

/// What the user, the table if it exists, and the file itself expect of a file's columns.
#[derive(Clone, Copy)]
pub(super) struct Expected<'a> {
    pub(super) options: &'a ImportOptions,
    pub(super) existing: Option<&'a Schema>,
    pub(super) header: &'a Header,
}

/// A column of the file, and what the table calls it.
pub(super) struct Key {
    pub(super) column: usize,
    pub(super) name: String,
}

impl<'a> Expected<'a> {
    /// Whether `names` has the coordinates or, for rows without a position, the id.
    pub(super) fn is_header(self, names: &[String]) -> bool {
        match (&self.options.lon, &self.options.lat) {
            _ if names.len() > COLUMNS_MAX => false,
            _ if self.shape_name().is_some_and(|shape| named(names, shape).is_some()) => true,
            _ if !self.has_position() => self.id(names, None).is_ok_and(|id| !id.is_empty()),
            (Some(lon), Some(lat)) => find(names, lon).is_ok() && find(names, lat).is_ok(),
            _ => {
                !coordinates::pairs(names).is_empty()
                    || (names.len() > 1 && names.iter().any(|name| geometries::is_usual_name(name)))
            }
        }
    }

    pub(super) fn names_position(self) -> bool {
        self.options.lon.is_some() || self.options.lat.is_some()
    }

    pub(super) fn has_position(self) -> bool {
        let may_have = self.names_position() || self.header.has_position != Some(false);
        let is_wanted = may_have && !self.options.no_position && self.shape_name().is_none();
        self.existing.map_or(is_wanted, |schema| schema.position().is_some())
    }

    /// The column that the table, the user or the file says has the shapes.
    pub(super) fn shape_name(self) -> Option<&'a str> {
        let asked = self.options.types.iter().find(|asked| asked.data_type == DataType::Geometry);
        let is_open = !self.names_position() && !self.options.no_position;
        let declared = self.header.types.iter().find(|(_, own)| is_open && *own == DataType::Geometry);
        let new = asked.map(|asked| &asked.column).or(declared.map(|(name, _)| name));
        self.existing.map_or(new, |schema| Some(&schema.column(schema.shape()?).name)).map(String::as_str)
    }

    /// The longitude and the latitude. A format may have its own `geometries`.
    pub(super) fn position(
        self,
        names: &[String],
        geometries: Option<Geometries>,
    ) -> Result<Option<[Key; 2]>, InputError> {
        let ImportOptions { lon, lat, no_position, .. } = self.options;
        let stored = self.existing.and_then(|schema| Some((schema, schema.position()?)));
        let stored = stored.map(|(schema, (lon, lat))| [lon, lat].map(|id| schema.column(id).name.as_str()));
        let [lon_name, lat_name] = stored.unwrap_or(["lon", "lat"]);
        let (lon, lat) = match (lon, lat) {
            _ if *no_position && stored.is_some() => {
                return Err(invalid!("--no-position does not apply: the table has a position"));
            }
            _ if !self.has_position() && self.names_position() => {
                return Err(invalid!("--lon and --lat do not apply: the table has no position"));
            }
            _ if !self.has_position() || geometries == Some(Geometries::Shapes) => return Ok(None),
            _ if geometries.is_some() => (0, 1),
            (Some(lon), Some(lat)) => (find(names, lon)?, find(names, lat)?),
            (Some(_), None) | (None, Some(_)) => return Err(invalid!("--lon and --lat go together")),
            (None, None) => match (find(names, lon_name), find(names, lat_name)) {
                (Ok(lon), Ok(lat)) if stored.is_some() || self.header.has_position.is_some() => (lon, lat),
                _ => self.only_pair(names)?,
            },
        };
        if lon == lat {
            return Err(invalid!("the longitude and the latitude must be different columns"));
        }
        Ok(Some([Key { column: lon, name: lon_name.into() }, Key { column: lat, name: lat_name.into() }]))
    }

    fn only_pair(self, names: &[String]) -> Result<(usize, usize), InputError> {
        match coordinates::pairs(names)[..] {
            [pair] => Ok(pair),
            [] => Err(invalid!(
                "no columns look like a longitude and a latitude, so name them with --lon and --lat{}; its columns \
                 are {}, and if those are not a header, name them with --columns",
                if self.existing.is_none() { ", or give --no-position" } else { "" },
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
        }
    }

    /// The columns of the id, in the table's order. If there are none, ids derive from the content.
    pub(super) fn id(self, names: &[String], position: Option<&[Key; 2]>) -> Result<Vec<Key>, InputError> {
        let position = position.map_or(&[][..], |pair| pair);
        let coordinate = |column: usize| position.iter().find(|key| key.column == column);
        let chosen = self.chosen_id(names)?;
        let id = match self.existing {
            Some(schema) => stored_id(schema, names, position, chosen)?,
            None => {
                let name = |column: usize| match (coordinate(column), names[column].trim()) {
                    (Some(key), _) => key.name.clone(),
                    (_, own) if !is_reserved(own, position) => own.into(),
                    _ if chosen.len() == 1 => "id".into(),
                    (_, own) => format!("{own}_id"),
                };
                let described =
                    self.header.id.iter().map(|name| named(names, name)).collect::<Option<Vec<_>>>();
                let known =
                    [chosen.clone(), described.unwrap_or_default()].into_iter().find(|id| !id.is_empty());
                let columns = known.unwrap_or_else(|| Vec::from_iter(named(names, "id")));
                columns.into_iter().map(|column| Key { column, name: name(column) }).collect()
            }
        };
        // A position can be part of an id, but one coordinate as the whole of a new id is a slip.
        let is_slip = self.existing.is_none() && id.len() == 1;
        if id.iter().any(|key| coordinate(key.column).is_some_and(|own| is_slip || own.name != key.name)) {
            return Err(invalid!("the id, the longitude and the latitude must be different columns"));
        }
        Ok(id)
    }

    /// The columns that `--id` names.
    fn chosen_id(self, names: &[String]) -> Result<Vec<usize>, InputError> {
        let wanted = &self.options.id;
        // The list was split at commas, which one name may have in it.
        if let Some(whole) = named(names, &wanted.join(",")).filter(|_| wanted.len() > 1) {
            return Ok(vec![whole]);
        }
        let mut columns = Vec::new();
        for name in wanted {
            match find(names, name)? {
                column if columns.contains(&column) => return Err(invalid!("--id names {name:?} twice")),
                column => columns.push(column),
            }
        }
        Ok(columns)
    }
}

/// Fills each column of a table's id. Of those that were `chosen`, namesakes pair off first, and then the
/// rest in order.
fn stored_id(
    schema: &Schema,
    names: &[String],
    position: &[Key],
    chosen: Vec<usize>,
) -> Result<Vec<Key>, InputError> {
    let wanted: Vec<_> = schema.primary_key().iter().map(|&id| schema.column(id)).collect();
    let shown = listed(wanted.iter().map(|column| &column.name));
    if !chosen.is_empty() && chosen.len() != wanted.len() {
        return Err(invalid!(
            "--id names {}, but the table's id is {shown}",
            counted(chosen.len() as u64, "column")
        ));
    }
    let namesake = |name: &str| {
        let coordinate = position.iter().find(|key| key.name == name).map(|key| key.column);
        match chosen[..] {
            [] => coordinate.or_else(|| named(names, name)),
            _ => chosen
                .iter()
                .copied()
                .find(|&column| Some(column) == coordinate || same_name(&names[column], name)),
        }
    };
    let namesakes: Vec<_> = wanted.iter().map(|column| namesake(&column.name)).collect();
    let guessed = named(names, "id").filter(|_| wanted.len() == 1 && schema.find("id").is_err());
    let mut others =
        chosen.iter().copied().filter(|&column| !namesakes.contains(&Some(column))).chain(guessed);
    let mut id = Vec::new();
    for (stored, namesake) in wanted.iter().zip(&namesakes) {
        match namesake.or_else(|| others.next()) {
            Some(column) => id.push(Key { column, name: stored.name.clone() }),
            None if takes_derived_ids(schema) => {}
            None => {
                return Err(invalid!(
                    "the file has no column for the table's id, {:?}; name {} with --id; the file's columns are {}",
                    stored.name,
                    if wanted.len() == 1 { "one".into() } else { format!("those that hold {shown}") },
                    listed(names)
                ));
            }
        }
    }
    Ok(id)
}

pub(super) fn takes_derived_ids(schema: &Schema) -> bool {
    let is_fit = |column: &Column| same_name(&column.name, "id") && column.data_type == DataType::Text;
    matches!(*schema.primary_key(), [only] if is_fit(schema.column(only)))
}

/// Whether no other column may have `name`.
pub(super) fn is_reserved(name: &str, keys: &[Key]) -> bool {
    same_name(name, Schema::DISTANCE_NAME) || keys.iter().any(|key| same_name(&key.name, name))
}

pub(super) fn named(names: &[String], wanted: &str) -> Option<usize> {
    names.iter().position(|name| same_name(name, wanted))
}

/// The column that the user means. Of two that differ only in case, the exact spelling wins.
pub(super) fn find(names: &[String], wanted: &str) -> Result<usize, InputError> {
    let found = names.iter().position(|name| name == wanted).or_else(|| named(names, wanted.trim()));
    found.ok_or_else(|| invalid!("the file has no column {wanted:?}; its columns are {}", listed(names)))
}
