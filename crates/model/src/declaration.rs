//! Schemas as users state them and change them: by name.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Column, ColumnId, DataType, Expiry, Family, InputError, KeyPart, Schema, Table, invalid, same_name,
};

const POSITION_FAMILY: &str = "position";
const SHAPE_FAMILY: &str = "shape";
const EXPIRY_FAMILY: &str = "expiry";
const DEFAULT_FAMILY: &str = "attributes";

/// The name of a family, and the names of columns that are to be in it.
pub type Grouping = (String, Vec<String>);

/// A schema that is being put together, by [`Schema::declare`]. Mistakes are reported when it is built.
#[derive(Debug, Clone, Default)]
#[must_use = "a declaration does nothing until it is built"]
pub struct Declaration {
    columns: Vec<Column>,
    id: Vec<String>,
    has_position: bool,
    row_key: Option<Vec<String>>,
    families: Vec<Grouping>,
    expiry: Option<Option<Duration>>,
}

/// A change to a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Alteration {
    /// Adds a column, which is NULL in the rows so far.
    AddColumn(String, DataType),
    /// Moves columns into families. The others stay where they are, and a family that is left empty ends.
    Regroup(Vec<Grouping>),
    /// Gives the table another name.
    Rename(String),
    /// Lets rows [expire](Declaration::expiry), or changes the default. No row's deadline changes until it is renewed.
    Expiry(Option<Duration>),
}

fn owned(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Schema {
    /// Begins a schema of any shape with its columns.
    ///
    /// ```
    /// use ninecell_model::{DataType, Schema};
    ///
    /// let schema = Schema::declare([("shop", DataType::Int), ("ticket", DataType::Int), ("day", DataType::Date)])
    ///     .id(["shop", "ticket"])
    ///     .row_key(["day"])
    ///     .family("when", ["day"])
    ///     .build()?;
    /// assert!(schema.row_key().map(|part| schema.part_name(part)).eq(["day", "shop", "ticket"]));
    /// # Ok::<(), ninecell_model::InputError>(())
    /// ```
    pub fn declare<N: Into<String>>(columns: impl IntoIterator<Item = (N, DataType)>) -> Declaration {
        let numbered = columns.into_iter().enumerate();
        let columns = numbered.map(|(place, (name, data_type))| Column {
            id: ColumnId(place as u16),
            name: name.into(),
            data_type,
        });
        Declaration { columns: columns.collect(), ..Declaration::default() }
    }

    /// A table of points: the id, `lon`, `lat`, then the attributes.
    ///
    /// ```
    /// use ninecell_model::{DataType, Schema};
    ///
    /// let schema = Schema::points(("id", DataType::Int), [("Name", DataType::Text)])?;
    /// assert_eq!(schema.find("name")?.name, "Name");
    /// # Ok::<(), ninecell_model::InputError>(())
    /// ```
    pub fn points<'a>(
        id: (&'a str, DataType),
        attributes: impl IntoIterator<Item = (&'a str, DataType)>,
    ) -> Result<Self, InputError> {
        let columns = [id, ("lon", DataType::Float), ("lat", DataType::Float)].into_iter().chain(attributes);
        Self::declare(columns).id([id.0]).position().build()
    }

    /// A table of shapes: the id, `geom`, then the attributes.
    pub fn shapes<'a>(
        id: (&'a str, DataType),
        attributes: impl IntoIterator<Item = (&'a str, DataType)>,
    ) -> Result<Self, InputError> {
        let columns = [id, (Self::GEOMETRY_NAME, DataType::Geometry)].into_iter().chain(attributes);
        Self::declare(columns).id([id.0]).build()
    }
}

impl Declaration {
    /// The columns of the id, which is the primary key.
    pub fn id(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { id: owned(columns), ..self }
    }

    /// Makes the float columns `lon` and `lat` the position.
    pub fn position(self) -> Self {
        Self { has_position: true, ..self }
    }

    /// What orders the rows before the id does: columns, after `geohash` if that is wanted. The default is
    /// the geohash if there is a position or a shape, and otherwise nothing.
    pub fn row_key(self, parts: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { row_key: Some(owned(parts)), ..self }
    }

    /// Puts columns in a family. Otherwise `lon` and `lat` are in `position`, a geometry in `shape`, and
    /// the rest in `attributes`.
    pub fn family(mut self, name: impl Into<String>, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.families.push((name.into(), owned(columns)));
        self
    }

    /// Lets rows expire, by default this long after they were last put or moved. It adds the columns `ttl_s`
    /// and `expires_at`, unless they are declared.
    pub fn expiry(self, default: Option<Duration>) -> Self {
        Self { expiry: Some(default), ..self }
    }

    /// Checks the declaration.
    pub fn build(self) -> Result<Schema, InputError> {
        let Self { mut columns, id, has_position, row_key, families: groupings, expiry } = self;
        let expiry = expiry.map(|default| {
            let [lifetime, deadline] = [Expiry::LIFETIME, Expiry::DEADLINE].map(|(name, data_type)| {
                let declared = Column::find(&columns, name).map(|column| column.id);
                declared.unwrap_or_else(|_| append(&mut columns, name, data_type))
            });
            Expiry { lifetime, deadline, default }
        });
        if id.is_empty() {
            return Err(invalid!("a table needs an id"));
        }
        let id_of = |name: &str| Column::find(&columns, name).map(|column| column.id);
        let primary_key = id.iter().map(|name| id_of(name)).collect::<Result<Vec<_>, _>>()?;
        let position = if has_position { Some((id_of("lon")?, id_of("lat")?)) } else { None };
        let shapes = columns.iter().filter(|column| column.data_type == DataType::Geometry);
        let shapes: Vec<_> = shapes.map(|column| column.id).collect();
        let has_place = has_position || !shapes.is_empty();

        let part = |name: &String| match Column::find(&columns, name) {
            _ if has_place && same_name(name, Schema::GEOHASH_NAME) => Ok(KeyPart::Geohash),
            Ok(Column { data_type: DataType::Json, .. }) => {
                Err(invalid!("column {name:?} cannot be in the row key, as JSON has no order"))
            }
            column => column.map(|column| KeyPart::Column(column.id)),
        };
        let mut leading = match row_key {
            Some(names) => names.iter().map(part).collect::<Result<Vec<_>, _>>()?,
            None => has_place.then_some(KeyPart::Geohash).into_iter().collect(),
        };
        // The id follows anyway, so a key may spell it out, or its beginning.
        let id_parts: Vec<_> = primary_key.iter().copied().map(KeyPart::Column).collect();
        let spelled = (0..leading.len()).find(|&from| id_parts.starts_with(&leading[from..]));
        leading.truncate(spelled.unwrap_or(leading.len()));

        let mut families = Vec::new();
        let coordinates: Vec<_> = position.into_iter().flat_map(<[_; 2]>::from).collect();
        let times: Vec<_> = expiry.iter().flat_map(|own| [own.lifetime, own.deadline]).collect();
        let others = columns.iter().map(|column| column.id);
        let others =
            others.filter(|id| ![&coordinates, &shapes, &times].iter().any(|own| own.contains(id))).collect();
        join(&mut families, POSITION_FAMILY, coordinates);
        join(&mut families, SHAPE_FAMILY, shapes);
        join(&mut families, DEFAULT_FAMILY, others);
        join(&mut families, EXPIRY_FAMILY, times);
        let families = regroup(families, &columns, &groupings)?;
        (columns, primary_key, position, leading, families, expiry).try_into()
    }
}

impl Table {
    /// The next revision of the table.
    pub fn altered(&self, alterations: &[Alteration]) -> Result<Self, InputError> {
        let (mut name, schema) = (&self.name, &self.schema);
        let (mut columns, mut families) = (schema.columns().to_vec(), schema.families().to_vec());
        let mut expiry = schema.expiry().copied();
        for alteration in alterations {
            match alteration {
                Alteration::AddColumn(name, data_type) => {
                    join(&mut families, DEFAULT_FAMILY, vec![append(&mut columns, name, *data_type)]);
                }
                // A column that has one of these names already is refused, as its values would remove rows.
                Alteration::Expiry(default) => {
                    let own = expiry.get_or_insert_with(|| {
                        let [lifetime, deadline] = [Expiry::LIFETIME, Expiry::DEADLINE]
                            .map(|(name, data_type)| append(&mut columns, name, data_type));
                        join(&mut families, EXPIRY_FAMILY, vec![lifetime, deadline]);
                        Expiry { lifetime, deadline, default: None }
                    });
                    own.default = *default;
                }
                Alteration::Regroup(groupings) => families = regroup(families, &columns, groupings)?,
                Alteration::Rename(other) => name = Self::check_name(other).map(|()| other)?,
            }
        }
        let (id, leading) = (schema.primary_key().to_vec(), schema.leading().to_vec());
        let schema = (columns, id, schema.position(), leading, families, expiry).try_into()?;
        Ok(Self { id: self.id, name: name.clone(), schema, revision: self.revision.next() })
    }
}

fn append(columns: &mut Vec<Column>, name: &str, data_type: DataType) -> ColumnId {
    let id = ColumnId(columns.last().map_or(0, |last| last.id.0.saturating_add(1)));
    columns.push(Column { id, name: name.into(), data_type });
    id
}

/// Adds columns that are in no family to the one of this name.
fn join(families: &mut Vec<Family>, name: &str, columns: Vec<ColumnId>) {
    match families.iter_mut().find(|family| same_name(&family.name, name)) {
        Some(family) => family.columns.extend(columns),
        None => families.push(Family { name: name.into(), columns }),
    }
}

fn regroup(
    mut families: Vec<Family>,
    columns: &[Column],
    groupings: &[Grouping],
) -> Result<Vec<Family>, InputError> {
    let mut moved = HashSet::new();
    for (family, names) in groupings {
        if names.is_empty() {
            return Err(invalid!("family {family:?} needs at least one column"));
        }
        let move_once = |name: &String| match Column::find(columns, name)?.id {
            id if moved.insert(id) => Ok(id),
            _ => Err(invalid!("column {name:?} is named twice; it can be in only one family")),
        };
        let ids = names.iter().map(move_once).collect::<Result<Vec<_>, _>>()?;
        families.iter_mut().for_each(|family| family.columns.retain(|id| !ids.contains(id)));
        join(&mut families, family, ids);
    }
    families.retain(|family| !family.columns.is_empty());
    families.iter_mut().for_each(|family| family.columns.sort_unstable());
    Ok(families)
}
