//! Follows the names in a query, through aliases, subqueries and views, to the advised table.
//!
//! A view is resolved once, where it is defined. So views built on views take no more time than their text.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sqlparser::ast::{
    CreateView, Distinct, ExcludeSelectItem, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator,
    NamedWindowExpr, ObjectName, OrderByExpr, OrderByKind, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins,
    WildcardAdditionalOptions,
};

use super::filters::{Conditions, tighten};
use super::leaves::{Leaf, arguments, leaves, path, window_operands};
use super::schema::Schema;
use super::scope::{Name, Output, Relation, Scope, Shape, Source, Usage, lookup, outputs};
use crate::error::{Result, invalid};
use crate::limits::{OUTPUTS_MAX, RELATIONS_MAX, check_range};
use crate::{Bound, Columns, Filters, InputError, KeyPart};

pub(super) struct Resolver<'a> {
    schema: &'a Schema,
    views: BTreeMap<Name, Rc<Shape>>,
    /// The results that `WITH` has named, innermost last.
    named: Vec<(Name, Rc<Shape>)>,
    /// The tables that queries read and the schema lacks.
    pub(super) undeclared: BTreeSet<Name>,
}

/// The `ORDER BY` of a query, which can see the tables of its `SELECT`.
#[derive(Clone, Copy, Default)]
struct Ordering<'a> {
    keys: &'a [OrderByExpr],
    is_limited: bool,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(schema: &'a Schema) -> Self {
        Self { schema, views: BTreeMap::new(), named: Vec::new(), undeclared: BTreeSet::new() }
    }

    pub(super) fn create_view(&mut self, view: &CreateView) -> Result<()> {
        let shape = self.query(&view.query, None)?;
        let shape = renamed(Rc::new(shape), view.columns.iter().map(|column| &column.name));
        self.views.insert(Name::last(&view.name), shape);
        Ok(())
    }

    pub(super) fn drop_view(&mut self, name: &ObjectName) {
        self.views.remove(&Name::last(name));
    }

    /// The columns and filters of a whole query, if it reads the advised table.
    pub(super) fn usage(&mut self, query: &Query) -> Result<Option<(Columns, Filters)>> {
        let shape = self.query(query, None)?;
        let Usage { reads_table, columns, filters } = self.consumed(shape).usage;
        Ok(reads_table.then_some((columns, filters)))
    }

    fn query(&mut self, query: &Query, outer: Option<&Scope>) -> Result<Shape> {
        if !query.pipe_operators.is_empty() {
            return Err(unsupported("pipe syntax"));
        }
        let named_before = self.named.len();
        for (with, table) in
            query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |table| (with, table)))
        {
            let name = Name::new(&table.alias.name.value);
            if with.recursive {
                self.named.push((name.clone(), open()));
            }
            let shape = Rc::new(self.query(&table.query, outer)?);
            self.named.push((name, aliased(shape, Some(&table.alias))));
        }
        let keys = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => &keys[..],
            _ => &[],
        };
        let is_limited = query.limit_clause.is_some() || query.fetch.is_some();
        let shape = self.body(&query.body, Ordering { keys, is_limited }, outer);
        self.named.truncate(named_before);
        shape
    }

    fn body(&mut self, body: &SetExpr, ordering: Ordering, outer: Option<&Scope>) -> Result<Shape> {
        match body {
            SetExpr::Select(select) => self.select(select, ordering, outer),
            SetExpr::Query(query) => self.query(query, outer),
            SetExpr::Values(_) => Ok(Shape { is_open: true, ..Shape::default() }),
            SetExpr::SetOperation { .. } => {
                // A long chain of unions leans left, and is too deep to follow by recursion.
                let (mut first, mut others) = (body, Vec::new());
                while let SetExpr::SetOperation { left, right, .. } = first {
                    others.push(self.body(right, Ordering::default(), outer)?);
                    first = left;
                }
                let first = self.body(first, Ordering::default(), outer)?;
                let mut whole = self.consumed(first);
                for other in others {
                    for (output, theirs) in whole.outputs.iter_mut().zip(&other.outputs) {
                        output.source = output.source.or(theirs.source);
                    }
                    whole.usage.absorb(&self.consumed(other).usage);
                }
                Ok(whole)
            }
            other => Err(unsupported(other)),
        }
    }

    fn select(&mut self, select: &Select, ordering: Ordering, outer: Option<&Scope>) -> Result<Shape> {
        if !select.lateral_views.is_empty() || !select.connect_by.is_empty() {
            return Err(unsupported("LATERAL VIEW or CONNECT BY"));
        }
        let (mut scope, mut shape) = (Scope { outer, ..Scope::default() }, Shape::default());
        for tables in &select.from {
            self.join(tables, &mut scope, &mut shape.usage)?;
        }
        for item in &select.projection {
            self.project(item, &mut scope, &mut shape)?;
            check_range("the number of columns in a result", shape.outputs.len(), 0..=OUTPUTS_MAX)?;
        }
        for condition in select.selection.iter().chain(&select.prewhere) {
            self.filter(condition, &scope, &mut shape.usage)?;
        }
        let mut others: Vec<_> = select.having.iter().chain(&select.qualify).collect();
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            others.extend(keys);
        }
        for window in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &window.1 {
                others.extend(window_operands(window));
            }
        }
        // In ORDER BY, unlike elsewhere, the name of a result hides a column of the same name.
        let is_alias =
            |key: &Expr| matches!(key, Expr::Identifier(name) if aliased_expr(select, name).is_some());
        others.extend(ordering.keys.iter().map(|key| &key.expr).filter(|key| !is_alias(key)));
        match &select.distinct {
            Some(Distinct::On(keys)) => others.extend(keys),
            Some(Distinct::Distinct) => shape = self.consumed(shape),
            _ => {}
        }
        others.into_iter().try_for_each(|expr| self.mention(expr, &scope, &mut shape.usage))?;
        if self.seeks_nearest(select, ordering, &scope) {
            shape.usage.filters.insert(KeyPart::Geohash, Bound::Range);
        }
        Ok(shape)
    }

    /// Whether the query wants the first few rows by their distance from something.
    fn seeks_nearest(&self, select: &Select, ordering: Ordering, scope: &Scope) -> bool {
        let Some(first) = ordering.keys.first().filter(|_| ordering.is_limited) else { return false };
        let key = match &first.expr {
            Expr::Identifier(name) => aliased_expr(select, name).unwrap_or(&first.expr),
            key => key,
        };
        let descends = first.options.to_string().contains("DESC");
        !descends && Conditions { scope, position: &self.schema.position }.is_distance(key)
    }

    fn project(&mut self, item: &SelectItem, scope: &mut Scope, shape: &mut Shape) -> Result<()> {
        let (expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::Wildcard(options) => {
                return scope.relations.iter().try_for_each(|relation| expand(relation, options, shape));
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                return expand(scope.relation(&Name::last(name))?, options, shape);
            }
            other => return Err(unsupported(other)),
        };
        self.mention(expr, scope, &mut shape.usage)?;
        let source = path(expr).map(|path| scope.find(path)).transpose()?.flatten();
        let name = alias.or_else(|| path(expr)?.last()).map(|name| Name::new(&name.value));
        // Each database has its own name for a computed column without an alias.
        shape.is_open |= name.is_none();
        let output = Output { name, source };
        scope.aliases.extend(alias.map(|_| output.clone()));
        shape.outputs.push(output);
        Ok(())
    }

    fn join(&mut self, tables: &TableWithJoins, scope: &mut Scope, usage: &mut Usage) -> Result<()> {
        use JoinOperator as Kind;
        let start = scope.relations.len();
        self.table(&tables.relation, scope, usage)?;
        for join in &tables.joins {
            let middle = scope.relations.len();
            self.table(&join.relation, scope, usage)?;
            let (left, right) = scope.relations[start..].split_at(middle - start);
            // An outer join keeps every row of one side, so its condition cannot narrow that side.
            let (constraint, kept): (_, &[_]) = match &join.join_operator {
                Kind::Join(on) | Kind::Inner(on) | Kind::CrossJoin(on) | Kind::StraightJoin(on) => (on, &[]),
                Kind::Semi(on) | Kind::LeftSemi(on) | Kind::RightSemi(on) => (on, &[]),
                Kind::Left(on) | Kind::LeftOuter(on) | Kind::Anti(on) | Kind::LeftAnti(on) => (on, left),
                Kind::Right(on) | Kind::RightOuter(on) | Kind::RightAnti(on) => (on, right),
                Kind::FullOuter(on) => (on, &scope.relations[start..]),
                Kind::CrossApply | Kind::OuterApply => continue,
                _ => return Err(unsupported(join)),
            };
            let shared: Vec<_> = match constraint {
                JoinConstraint::On(condition) if kept.iter().any(|side| side.shape.usage.reads_table) => {
                    self.mention(condition, scope, usage)?;
                    continue;
                }
                JoinConstraint::On(condition) => {
                    self.filter(condition, scope, usage)?;
                    continue;
                }
                JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                    names.iter().map(Name::last).collect()
                }
                JoinConstraint::Natural => {
                    let names = outputs(left).filter_map(|output| output.name.clone());
                    names.filter(|name| lookup(name, outputs(right)).is_some()).collect()
                }
                JoinConstraint::None => continue,
            };
            for name in shared {
                self.mark(lookup(&name, outputs(left).chain(outputs(right))).flatten(), usage);
            }
        }
        Ok(())
    }

    fn table(&mut self, factor: &TableFactor, scope: &mut Scope, usage: &mut Usage) -> Result<()> {
        let mut call = |operands: Vec<&Expr>| {
            operands.into_iter().try_for_each(|operand| self.mention(operand, scope, usage)).map(|()| open())
        };
        let (name, shape, alias) = match factor {
            TableFactor::Table { name, alias, args: Some(list), .. } => {
                (Some(name), call(arguments(&list.args).collect())?, alias)
            }
            TableFactor::Function { name, args, alias, .. } => {
                (Some(name), call(arguments(args).collect())?, alias)
            }
            TableFactor::UNNEST { array_exprs, alias, .. } => {
                (None, call(array_exprs.iter().collect())?, alias)
            }
            TableFactor::Table { name, alias, .. } => (Some(name), self.shape_of(Name::last(name)), alias),
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let visible = if *lateral { Some(&*scope) } else { scope.outer };
                (None, Rc::new(self.query(subquery, visible)?), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.join(table_with_joins, scope, usage);
            }
            other => return Err(unsupported(other)),
        };
        usage.absorb(&shape.usage);
        let name = alias.as_ref().map(|alias| Name::new(&alias.name.value)).or(name.map(Name::last));
        scope.relations.push(Relation { name, shape: aliased(shape, alias.as_ref()) });
        check_range("the number of tables in FROM", scope.relations.len(), 1..=RELATIONS_MAX)
    }

    fn shape_of(&mut self, name: Name) -> Rc<Shape> {
        let named = self.named.iter().rev().find(|(other, _)| *other == name).map(|(_, shape)| shape);
        named.or(self.views.get(&name)).or(self.schema.shapes.get(&name)).cloned().unwrap_or_else(|| {
            self.undeclared.insert(name);
            open()
        })
    }

    fn filter(&mut self, condition: &Expr, scope: &Scope, usage: &mut Usage) -> Result<()> {
        self.mention(condition, scope, usage)?;
        tighten(
            &mut usage.filters,
            &Conditions { scope, position: &self.schema.position }.filters(condition),
        );
        Ok(())
    }

    fn mention(&mut self, expr: &Expr, scope: &Scope, usage: &mut Usage) -> Result<()> {
        for leaf in leaves(expr)? {
            match leaf {
                Leaf::Name(path) => self.mark(scope.find(path)?, usage),
                Leaf::Exists(query) => usage.absorb(&self.query(query, Some(scope))?.usage),
                Leaf::Subquery(query) => {
                    let shape = self.query(query, Some(scope))?;
                    usage.absorb(&self.consumed(shape).usage);
                }
            }
        }
        Ok(())
    }

    /// The shape, once something has looked at all of its outputs.
    fn consumed(&self, mut shape: Shape) -> Shape {
        // A `geom` that was named has been counted already, and one that came from `*` is no stored column.
        let stored = shape.outputs.iter().filter(|output| output.source != Some(Source::Position));
        stored.for_each(|output| self.mark(output.source, &mut shape.usage));
        shape
    }

    fn mark(&self, source: Option<Source>, usage: &mut Usage) {
        match source {
            Some(Source::Column(index)) => usage.columns.extend([index]),
            Some(Source::Position) => usage.columns.extend(&self.schema.position),
            None => {}
        }
    }
}

/// Adds the columns that `*` stands for in one relation.
fn expand(relation: &Relation, options: &WildcardAdditionalOptions, shape: &mut Shape) -> Result<()> {
    if options.opt_ilike.is_some() || options.opt_replace.is_some() || options.opt_rename.is_some() {
        return Err(unsupported(format_args!("*{options}")));
    }
    let mut left_out: Vec<_> = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![Name::last(name)],
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(Name::last).collect(),
        None => Vec::new(),
    };
    if let Some(except) = &options.opt_except {
        let names = except.additional_elements.iter().chain([&except.first_element]);
        left_out.extend(names.map(|name| Name::new(&name.value)));
    }
    let kept =
        relation.shape.outputs.iter().filter(|output| !left_out.iter().any(|name| output.is_named(name)));
    shape.outputs.extend(kept.cloned());
    shape.is_open |= relation.shape.is_open;
    Ok(())
}

/// The result to which `select` gives the alias `name`.
fn aliased_expr<'a>(select: &'a Select, name: &Ident) -> Option<&'a Expr> {
    select.projection.iter().find_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } if Name::new(&alias.value) == Name::new(&name.value) => {
            Some(expr)
        }
        _ => None,
    })
}

fn aliased(shape: Rc<Shape>, alias: Option<&TableAlias>) -> Rc<Shape> {
    renamed(shape, alias.into_iter().flat_map(|alias| &alias.columns).map(|column| &column.name))
}

/// The shape with new names for its first columns.
fn renamed<'a>(mut shape: Rc<Shape>, names: impl Iterator<Item = &'a Ident>) -> Rc<Shape> {
    for (place, name) in names.enumerate() {
        let (outputs, name) = (&mut Rc::make_mut(&mut shape).outputs, Some(Name::new(&name.value)));
        match outputs.get_mut(place) {
            Some(output) => output.name = name,
            None => outputs.push(Output { name, source: None }),
        }
    }
    shape
}

/// A table of which nothing is known.
fn open() -> Rc<Shape> {
    Rc::new(Shape { is_open: true, ..Shape::default() })
}

fn unsupported(construct: impl ToString) -> InputError {
    invalid!("this is not supported: {:.80}", construct.to_string().trim())
}
