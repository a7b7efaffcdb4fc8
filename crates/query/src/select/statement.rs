//! Finds the table of a query. Its columns decide which words are names, so this comes before parsing.

use ninecell_model::{InputError, Schema, invalid};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::clauses::Clauses;
use super::{Select, bind, plan};
use crate::expr::syntax::{Tokens, keyword};
use crate::expr::{excerpt, unsupported};

/// The text of a query, of which only the name of the table has been read.
#[derive(Debug, Clone)]
pub struct Statement {
    tokens: Tokens,
    table: String,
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
        let mut depth = 0;
        let from = list.windows(2).position(|pair| {
            depth += i32::from(pair[0].token == Token::LParen) - i32::from(pair[0].token == Token::RParen);
            depth <= 0
                && keyword(&pair[1].token) == Keyword::FROM
                && keyword(&pair[0].token) != Keyword::DISTINCT
        });
        let from = from.ok_or_else(|| unsupported("SELECT without FROM"))?;
        let mut rest = list[from + 2..].iter_mut().map(|token| &mut token.token);
        let table = match (rest.next(), rest.next()) {
            (Some(Token::LParen), _) => return Err(unsupported("a subquery")),
            (Some(Token::Word(_)), Some(Token::LParen)) => return Err(unsupported("a table function")),
            (Some(Token::Word(_)), Some(Token::Period)) => return Err(unsupported("a qualified table name")),
            (Some(Token::Word(name)), after) if after != Some(&mut Token::Minus) => {
                name.keyword = Keyword::NoKeyword;
                name.value.clone()
            }
            _ => {
                return Err(invalid!(
                    "FROM needs a table; a name with '-' in it, or a digit first, takes double quotes"
                ));
            }
        };
        Ok(Self { tokens, table })
    }

    /// The name of the table.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// Checks the query against the schema of its table, and plans it.
    pub fn bind(self, schema: &Schema) -> Result<Select, InputError> {
        let tree = self.tokens.parse(schema, Parser::parse_query)?;
        let clauses = Clauses::of(&tree)?;
        plan::plan(bind::bind(&clauses, clauses.alias.unwrap_or(&self.table), schema)?, schema)
    }
}
