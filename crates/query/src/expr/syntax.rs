//! Text to a syntax tree of bounded depth.

use std::collections::BTreeSet;

use ninecell_model::limits::SQL_BYTES_MAX;
use ninecell_model::{InputError, Schema, invalid, same_name};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::limits::{NESTING_MAX, OPERATORS_MAX};

/// The words that need double quotes to name a column.
const RESERVED: [Keyword; 12] = [
    Keyword::AND,
    Keyword::OR,
    Keyword::NOT,
    Keyword::IS,
    Keyword::IN,
    Keyword::DISTINCT,
    Keyword::BETWEEN,
    Keyword::LIKE,
    Keyword::ILIKE,
    Keyword::NULL,
    Keyword::TRUE,
    Keyword::FALSE,
];

/// The words that an operand follows.
const BEFORE_OPERAND: [Keyword; 19] = {
    use Keyword::*;
    [
        SELECT, DISTINCT, ALL, WHERE, BY, HAVING, AND, OR, NOT, BETWEEN, LIKE, ILIKE, CASE, WHEN, THEN, ELSE,
        FROM, FOR, ON,
    ]
};

/// Standard SQL, with names in any script.
#[derive(Debug)]
struct Standard;

impl Dialect for Standard {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    /// The parser would otherwise hide an error after `NOT` or `CAST` by reading that word again as a
    /// name, which doubles its work at each level. Names are freed from being keywords beforehand.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    /// This brings the operator `<->`.
    fn supports_geometric_types(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    /// As in PostgreSQL, `||` binds less tightly than `+`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat).then(|| Ok(self.prec_value(Precedence::Pipe)))
    }
}

/// The words and symbols of a filter or a query.
#[derive(Debug, Clone)]
pub(crate) struct Tokens {
    pub(crate) list: Vec<TokenWithSpan>,
    /// What refusals call the text.
    subject: &'static str,
}

impl Tokens {
    pub(crate) fn new(text: &str, subject: &'static str) -> Result<Self, InputError> {
        if text.len() > SQL_BYTES_MAX {
            return Err(invalid!("the {subject} takes {} bytes; the limit is {SQL_BYTES_MAX}", text.len()));
        }
        let list = Tokenizer::new(&Standard, text).tokenize_with_location();
        let mut list = list.map_err(|error| unreadable(error.into(), subject))?;
        list.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        if list.is_empty() {
            return Err(invalid!("the {subject} is empty"));
        }
        if list.iter().any(|token| token.token == Token::Overlap) {
            return Err(invalid!(
                "&& is not supported; write AND between conditions, or ST_Intersects for geometries"
            ));
        }
        Ok(Self { list, subject })
    }

    /// Applies `read`, which must take all of the text.
    pub(crate) fn parse<T>(
        mut self,
        schemas: &[&Schema],
        read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T, InputError> {
        let subject = self.subject;
        free_names(&mut self.list, schemas);
        let operators = count_operators(&self.list);
        if operators > OPERATORS_MAX {
            return Err(invalid!(
                "the {subject} has {operators} operators; the limit is {OPERATORS_MAX}, but IN (...) takes a longer list"
            ));
        }
        let mut parser =
            Parser::new(&Standard).with_recursion_limit(NESTING_MAX).with_tokens_with_locations(self.list);
        let tree = read(&mut parser).and_then(|tree| match parser.peek_token_ref() {
            TokenWithSpan { token: Token::EOF, .. } => Ok(tree),
            found => parser.expected_ref(&format!("an operator or the end of the {subject}"), found),
        });
        tree.map_err(|error| unreadable(error, subject))
    }
}

/// The keyword that `token` is, if any.
pub(crate) fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// SQL has a thousand keywords, and files have columns named `interval`, `end` and `user`. Such a word is
/// a name where an operand belongs, and keeps its meaning elsewhere, as in `ORDER BY desc DESC`.
fn free_names(tokens: &mut [TokenWithSpan], schemas: &[&Schema]) {
    let aliases = tokens.windows(2).filter(|pair| keyword(&pair[0].token) == Keyword::AS);
    let aliases: BTreeSet<_> = aliases.map(|pair| keyword(&pair[1].token)).collect();
    for place in 0..tokens.len() {
        let near =
            |offset| tokens.get(place.wrapping_add_signed(offset)).map_or(&Token::EOF, |near| &near.token);
        let (before, after) = (near(-1), near(1));
        let Token::Word(word) = near(0) else { continue };
        let is_operand = match (before, word.keyword, after) {
            (_, Keyword::NoKeyword, _) => false,
            (Token::Period, ..) | (.., Token::Period) => true,
            (.., Token::LParen | Token::SingleQuotedString(_)) | (Token::Mul, Keyword::FROM, _) => false,
            (_, Keyword::CASE, _) if keyword(after) == Keyword::WHEN => false,
            (_, Keyword::WHEN, _) if keyword(before) == Keyword::CASE => false,
            (Token::LParen, ..) => keyword(near(-2)) != Keyword::EXTRACT,
            (Token::Word(before), ..) => BEFORE_OPERAND.contains(&before.keyword),
            (Token::RParen | Token::DoubleColon | Token::Number(..) | Token::SingleQuotedString(_), ..) => {
                false
            }
            _ => true,
        };
        let is_name = is_operand
            && !RESERVED.contains(&word.keyword)
            && (*after == Token::Period
                || aliases.contains(&word.keyword)
                || schemas
                    .iter()
                    .flat_map(|schema| schema.columns())
                    .any(|column| same_name(&column.name, &word.value)));
        if is_name && let Token::Word(word) = &mut tokens[place].token {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

/// The parser builds a chain such as `a OR b OR c` in a loop, beyond the reach of its limit on nesting,
/// and drops it recursively if it then fails. So chains have to be bounded before it runs.
fn count_operators(tokens: &[TokenWithSpan]) -> usize {
    let may_chain = |pair: &&[TokenWithSpan]| match (&pair[0].token, &pair[1].token) {
        // The sign or the type of an item in a list has nothing on its left.
        (Token::Comma, _) => false,
        (_, Token::Word(word)) => word.keyword != Keyword::NoKeyword,
        (_, Token::Number(..) | Token::SingleQuotedString(_)) => false,
        (_, Token::Comma | Token::LParen | Token::RParen) => false,
        _ => true,
    };
    tokens.windows(2).filter(may_chain).count()
}

fn unreadable(error: ParserError, subject: &str) -> InputError {
    match error {
        ParserError::RecursionLimitExceeded => {
            invalid!("the {subject} is nested too deeply; the limit is {NESTING_MAX} levels")
        }
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
            invalid!("cannot read the {subject}: {cause:.200}")
        }
    }
}
