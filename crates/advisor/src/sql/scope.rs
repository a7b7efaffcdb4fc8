//! The names that an expression can see, and the columns of the advised table that they stand for.

use std::fmt;
use std::rc::Rc;

use sqlparser::ast::{Ident, ObjectName};

use super::filters;
use crate::error::{Result, invalid};
use crate::{ColumnIndex, Columns, Filters, InputError};

/// The name of a table or a column, which matches whatever its case. It displays with escapes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name(Rc<str>);

/// Something of the advised table that a name passes on unchanged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Column(ColumnIndex),
    /// The `geom` of a table that has a longitude and a latitude.
    Position,
}

/// A column of a table or a result.
#[derive(Debug, Clone)]
pub(super) struct Output {
    pub(super) name: Option<Name>,
    pub(super) source: Option<Source>,
}

/// What a query, or a part of one, asks of the advised table.
#[derive(Debug, Clone, Default)]
pub(super) struct Usage {
    pub(super) reads_table: bool,
    pub(super) columns: Columns,
    pub(super) filters: Filters,
}

/// A table, a view or a subquery, seen from outside.
#[derive(Debug, Clone, Default)]
pub(super) struct Shape {
    pub(super) outputs: Vec<Output>,
    /// Whether it has further columns whose names are unknown, as a table outside the schema has.
    pub(super) is_open: bool,
    /// What it needs whichever outputs are used. Those that come from `*` count only once they are.
    pub(super) usage: Usage,
}

/// An entry of a `FROM` clause.
pub(super) struct Relation {
    pub(super) name: Option<Name>,
    pub(super) shape: Rc<Shape>,
}

/// What one `SELECT` can see.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub(super) relations: Vec<Relation>,
    /// The names that the `SELECT` has given to its results.
    pub(super) aliases: Vec<Output>,
    pub(super) outer: Option<&'a Scope<'a>>,
}

impl Name {
    pub(super) fn new(name: &str) -> Self {
        Self(name.to_lowercase().into())
    }

    /// The name without its qualifiers.
    pub(super) fn last(name: &ObjectName) -> Self {
        Self::new(Self::spelling(name))
    }

    pub(super) fn spelling(name: &ObjectName) -> &str {
        name.0.last().and_then(|part| part.as_ident()).map_or("", |part| &part.value)
    }

    /// The error for a column of this name, where there are only `known`.
    pub(super) fn unknown(&self, known: impl Iterator<Item = Self>) -> InputError {
        let known: Vec<_> = known.map(|name| name.to_string()).collect();
        invalid!("there is no column \"{self}\"; the columns are {}", known.join(", "))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.escape_debug())
    }
}

impl Output {
    pub(super) fn is_named(&self, name: &Name) -> bool {
        self.name.as_ref() == Some(name)
    }
}

impl Usage {
    pub(super) fn absorb(&mut self, other: &Self) {
        self.reads_table |= other.reads_table;
        self.columns.extend(&other.columns);
        filters::tighten(&mut self.filters, &other.filters);
    }
}

impl Scope<'_> {
    /// What a column's name stands for, if that is in the advised table.
    ///
    /// A declared column wins over one that an undeclared table might have, even from an outer query.
    pub(super) fn find(&self, path: &[Ident]) -> Result<Option<Source>> {
        let (column, qualifiers) = path.split_last().expect("a name has a part");
        let name = Name::new(&column.value);
        let mut searched = Vec::new();
        if let Some(table) = qualifiers.last() {
            searched.push(self.relation(&Name::new(&table.value))?);
            if let Some(source) = lookup(&name, searched[0].shape.outputs.iter()) {
                return Ok(source);
            }
        } else {
            for scope in self.levels() {
                let found =
                    lookup(&name, outputs(&scope.relations)).or_else(|| lookup(&name, scope.aliases.iter()));
                if let Some(source) = found {
                    return Ok(source);
                }
                searched.extend(&scope.relations);
            }
        }
        if searched.iter().any(|relation| relation.shape.is_open) {
            return Ok(None);
        }
        let known = searched.iter().flat_map(|relation| &relation.shape.outputs);
        Err(name.unknown(known.filter_map(|output| output.name.clone())))
    }

    pub(super) fn relation(&self, name: &Name) -> Result<&Relation> {
        let mut relations = self.levels().flat_map(|scope| &scope.relations);
        relations
            .find(|relation| relation.name.as_ref() == Some(name))
            .ok_or_else(|| invalid!("there is no table or alias \"{name}\" in FROM"))
    }

    fn levels(&self) -> impl Iterator<Item = &Scope<'_>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }
}

/// Whether `outputs` have the name, and its source. `USING` lets several share it, and the advised table wins.
pub(super) fn lookup<'a>(name: &Name, outputs: impl Iterator<Item = &'a Output>) -> Option<Option<Source>> {
    outputs.filter(|output| output.is_named(name)).map(|output| output.source).reduce(Option::or)
}

pub(super) fn outputs(relations: &[Relation]) -> impl Iterator<Item = &Output> {
    relations.iter().flat_map(|relation| &relation.shape.outputs)
}
