//! Finds the tables of a query. Their columns decide which words are names, so this comes before parsing.

use std::sync::Arc;

use arrow_array::Int64Array;
use ninecell_geo::Grid;
use ninecell_model::expr::{Expr, Function, Op, Spatial};
use ninecell_model::reduction::SortKey;
use ninecell_model::{ColumnId, DataType, InputError, Schema, invalid};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::bind::bind;
use super::clauses::Clauses;
use super::plan::{Source, plan};
use super::{Join, Select, join};
use crate::expr::syntax::{Tokens, keyword};
use crate::expr::{Binder, Output, excerpt, place_of, unsupported};
use crate::reduce::columns_with_zone;

/// The text of a query, of which only the names of the tables have been read.
#[derive(Debug, Clone)]
pub struct Statement {
    tokens: Tokens,
    table: String,
    other: Option<String>,
}

/// The groups for which [aggregates](Select::aggregates) are computed.
#[derive(Debug, Clone, Copy)]
pub enum By {
    /// All rows are one group.
    Nothing,
    /// The squares that have rows.
    Squares(Grid),
    /// Each of so many zones, whether or not it has rows.
    Zones {
        /// How many.
        count: usize,
        /// Whether a last group has the rows that are in none.
        keeps_unmatched: bool,
    },
}

impl Statement {
    /// Reads one `SELECT`, which may end in a semicolon.
    pub fn new(text: &str) -> Result<Self, InputError> {
        let mut tokens = Tokens::new(text, "query")?;
        let list = &mut tokens.list;
        while list.len() > 1 && list.pop_if(|last| last.token == Token::SemiColon).is_some() {}
        if keyword(&list[0].token) != Keyword::SELECT {
            return Err(invalid!("{}; a query begins with SELECT", unsupported(excerpt(&list[0].token))));
        }
        if list.iter().any(|token| token.token == Token::SemiColon) {
            return Err(unsupported("more than one statement"));
        }
        let from = after_from(list)?;
        let table = table_name(from)?;
        let ends =
            [Keyword::WHERE, Keyword::GROUP, Keyword::HAVING, Keyword::ORDER, Keyword::LIMIT, Keyword::UNION];
        let mut items =
            from.iter().map(|token| &token.token).take_while(|token| !ends.contains(&keyword(token)));
        let other = match items.position(|token| *token == Token::Comma || keyword(token) == Keyword::JOIN) {
            None => None,
            Some(place) => Some(match &mut from[place + 1..] {
                [first, _, subquery @ ..] if keyword(&first.token) == Keyword::LATERAL => {
                    table_name(after_from(subquery)?)?
                }
                second => table_name(second)?,
            }),
        };
        Ok(Self { tokens, table, other })
    }

    /// The name of the first table.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The name of the second table, if the query is a join.
    pub fn other(&self) -> Option<&str> {
        self.other.as_deref()
    }

    /// Checks a query of one table against its schema, and plans it.
    pub fn bind(self, schema: &Schema) -> Result<Select, InputError> {
        let tree = self.tokens.parse(&[schema], Parser::parse_query)?;
        let clauses = Clauses::of(&tree)?;
        if clauses.join.is_some() {
            return Err(unsupported("this form of JOIN"));
        }
        let query = bind(&clauses, Binder::new(schema, Some(clauses.alias.unwrap_or(&self.table))))?;
        plan(query, &Source { schema, other: None, columns: schema.columns() })
    }

    /// The same for a join.
    pub fn bind_join(self, schemas: [&Schema; 2]) -> Result<(Select, Join), InputError> {
        let tree = self.tokens.parse(&schemas, Parser::parse_query)?;
        join::bind(&Clauses::of(&tree)?, [&self.table, self.other.as_deref().unwrap_or_default()], schemas)
    }
}

impl Select {
    /// Plans a list of aggregates, as it would follow `SELECT`. Unless they are of all rows, the answer begins with
    /// the name of the square or the number of the zone, and is in that order.
    pub fn aggregates(items: &str, schema: &Schema, by: By) -> Result<Self, InputError> {
        let tokens = Tokens::new(items, "list of aggregates")?;
        let items =
            tokens.parse(&[schema], |parser| parser.parse_comma_separated(Parser::parse_select_item))?;
        let mut query = bind(&Clauses { items: &items, ..Clauses::default() }, Binder::new(schema, None))?;
        if query.aggregates.is_empty() {
            return Err(invalid!("expected a list of aggregates, such as count(*), sum(fare)"));
        }
        let key = match by {
            By::Nothing => None,
            By::Squares(grid) => {
                let place =
                    place_of(schema).ok_or_else(|| invalid!("the table has no position and no shapes"))?;
                let ops = [place.ops(), &[Op::Call(Function::Spatial(Spatial::Square(grid)))]].concat();
                Some(("cell", ops, DataType::Text))
            }
            By::Zones { .. } => Some(("zone", vec![Op::Column(ColumnId::ZONE)], DataType::Int)),
        };
        if let Some((name, ops, data_type)) = key {
            let value = Expr::new(ops);
            query.order = vec![SortKey { value: value.clone(), descending: false, nulls_first: false }];
            query.keys = vec![value.clone()];
            query.outputs.insert(0, Output { name: name.into(), value, data_type });
        }
        let columns = &columns_with_zone(schema, matches!(by, By::Zones { .. }));
        let mut select = plan(query, &Source { schema, other: None, columns })?;
        if let By::Zones { count, keeps_unmatched } = by {
            let zones = (0..count as i64).map(Some).chain(keeps_unmatched.then_some(None));
            select.finisher.seed(Arc::new(Int64Array::from_iter(zones)))?;
        }
        Ok(select)
    }
}

/// What follows the `FROM` of the query that `list` begins with.
fn after_from(list: &mut [TokenWithSpan]) -> Result<&mut [TokenWithSpan], InputError> {
    let mut depth = 0;
    let from = list.windows(2).position(|pair| {
        depth += i32::from(pair[0].token == Token::LParen) - i32::from(pair[0].token == Token::RParen);
        depth <= 0 && keyword(&pair[1].token) == Keyword::FROM && keyword(&pair[0].token) != Keyword::DISTINCT
    });
    Ok(&mut list[from.ok_or_else(|| unsupported("SELECT without FROM"))? + 2..])
}

/// The name that `list` begins with, which is then no keyword.
fn table_name(list: &mut [TokenWithSpan]) -> Result<String, InputError> {
    let mut rest = list.iter_mut().map(|token| &mut token.token);
    match (rest.next(), rest.next()) {
        (Some(Token::LParen), _) => Err(unsupported("a subquery")),
        (Some(Token::Word(_)), Some(Token::LParen)) => Err(unsupported("a table function")),
        (Some(Token::Word(_)), Some(Token::Period)) => Err(unsupported("a qualified table name")),
        (Some(Token::Word(name)), after) if after != Some(&mut Token::Minus) => {
            name.keyword = Keyword::NoKeyword;
            Ok(name.value.clone())
        }
        _ => {
            Err(invalid!("FROM needs a table; a name with '-' in it, or a digit first, takes double quotes"))
        }
    }
}
