//! What the names in an expression stand for.

use ninecell_model::expr::{Expr, Function, Op, Spatial};
use ninecell_model::{ColumnId, DataType, InputError, Schema, invalid, same_name};
use sqlparser::ast::{Expr as Sql, Ident};

use super::bind::Binder;
use super::term::{Term, excerpt};

/// A value with a name.
#[derive(Clone)]
pub(crate) struct Output {
    pub(crate) name: String,
    pub(crate) value: Expr,
    pub(crate) data_type: DataType,
}

/// The second table or the subquery of a join.
pub(crate) struct Joined {
    pub(crate) alias: String,
    pub(crate) columns: Vec<Output>,
    /// What it calls `geom` if no column has that name.
    pub(crate) place: Option<Expr>,
    /// Whether the query names it first.
    pub(crate) is_first: bool,
    /// Whether its names hide those of the binder's own table, as within a subquery.
    pub(crate) is_inner: bool,
}

/// A row's position or shape, as a geometry.
pub(crate) fn place_of(schema: &Schema) -> Option<Expr> {
    let point = schema.position().map(|_| Op::Call(Function::Spatial(Spatial::Point)));
    let ops: Vec<_> = schema.place_columns().map(Op::Column).chain(point).collect();
    (!ops.is_empty()).then(|| Expr::new(ops))
}

impl Output {
    /// The columns of a table, under the ids that `rename` gives them.
    pub(crate) fn all(schema: &Schema, rename: fn(ColumnId) -> ColumnId) -> impl Iterator<Item = Self> {
        schema.columns().iter().map(move |column| Self {
            name: column.name.clone(),
            value: Expr::new(vec![Op::Column(rename(column.id))]),
            data_type: column.data_type,
        })
    }
}

impl Joined {
    fn find(&self, name: &str) -> Result<(&Expr, DataType), InputError> {
        let mut named = self.columns.iter().filter(|column| same_name(&column.name, name));
        match (named.next(), named.next(), &self.place) {
            (Some(only), None, _) => Ok((&only.value, only.data_type)),
            (Some(_), ..) => Err(invalid!("{} has several columns named {name:?}", self.alias)),
            (.., Some(place)) if same_name(name, Schema::GEOMETRY_NAME) => Ok((place, DataType::Geometry)),
            _ => {
                let names: Vec<_> =
                    self.columns.iter().map(|column| column.name.escape_debug().to_string()).collect();
                Err(invalid!("{} has no column {name:?}; its columns are {}", self.alias, names.join(", ")))
            }
        }
    }
}

impl Binder<'_> {
    pub(crate) fn with(mut self, joined: Joined) -> Self {
        self.joined = Some(joined);
        self
    }

    /// Whether `table` in `table.column` or `table.*` is the joined one, and not the binder's own.
    fn is_joined(&self, table: &Ident) -> Result<bool, InputError> {
        match (self.table, &self.joined) {
            (_, Some(joined)) if same_name(&joined.alias, &table.value) => Ok(true),
            (Some(own), joined) if !same_name(own, &table.value) => Err(invalid!(
                "the query calls its table{}, not {:?}; a column with a dot in its name takes double quotes",
                joined
                    .as_ref()
                    .map_or(format!(" {own:?}"), |joined| format!("s {own:?} and {:?}", joined.alias)),
                excerpt(&table.value)
            )),
            _ => Ok(false),
        }
    }

    /// What `*` or `table.*` stands for.
    pub(crate) fn everything(&self, table: Option<&Ident>) -> Result<Vec<Output>, InputError> {
        let own = Vec::from_iter(Output::all(self.schema, |id| id));
        Ok(match (table.map(|table| self.is_joined(table)).transpose()?, &self.joined) {
            (Some(false), _) | (_, None) => own,
            (only, Some(joined)) if only.is_some() || joined.is_inner => joined.columns.clone(),
            (_, Some(joined)) if joined.is_first => [&joined.columns[..], &own].concat(),
            (_, Some(joined)) => [&own[..], &joined.columns].concat(),
        })
    }

    /// The spelling of a column that has this name in either table.
    pub(crate) fn spelling(&self, name: &str) -> Option<&str> {
        let joined = self.joined.iter().flat_map(|joined| &joined.columns).map(|column| &column.name);
        let mut names = self.schema.columns().iter().map(|column| &column.name).chain(joined);
        names.find(|own| same_name(own, name)).map(String::as_str)
    }

    pub(super) fn column<'a>(
        &mut self,
        table: Option<&Ident>,
        name: &Ident,
        tree: &'a Sql,
    ) -> Result<Term<'a>, InputError> {
        let term = |value: &Expr, data_type| Term {
            ops: value.ops().to_vec(),
            data_type,
            is_bare: false,
            source: tree,
        };
        let own = match self.schema.find(&name.value) {
            Ok(column) => Ok(Term::new(Op::Column(column.id), column.data_type, tree)),
            Err(unknown) => {
                match place_of(self.schema).filter(|_| same_name(&name.value, Schema::GEOMETRY_NAME)) {
                    Some(place) => Ok(term(&place, DataType::Geometry)),
                    None if name.quote_style == Some('"') => {
                        Err(invalid!("{unknown}; text takes single quotes: '{:.60}'", name.value))
                    }
                    None => Err(unknown),
                }
            }
        };
        let (is_joined, Some(joined)) = (table.map(|table| self.is_joined(table)).transpose()?, &self.joined)
        else {
            return own;
        };
        let theirs = joined.find(&name.value).map(|(value, data_type)| term(value, data_type));
        let found = match (is_joined, own, theirs) {
            (Some(false), own, _) | (None, own @ Ok(_), Err(_)) => own,
            (None, Ok(_), Ok(_)) if !joined.is_inner => Err(invalid!(
                "both tables have a column {:?}; name the table too, as in {}.{}",
                name.value,
                joined.alias,
                name
            )),
            (None, Err(own), Err(theirs)) => Err(invalid!("{own}; {theirs}")),
            (.., theirs) => theirs,
        };
        // The column of a subquery stands for a whole expression.
        self.repeat(&found?)
    }
}
