//! Text to a syntax tree of bounded depth.

use ninecell_model::{InputError, Schema, invalid, same_name};
use sqlparser::ast::Expr as Sql;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::limits::{NESTING_MAX, OPERATORS_MAX, TEXT_BYTES_MAX};

/// The words that need double quotes to name a column.
const RESERVED: [Keyword; 11] = [
    Keyword::AND,
    Keyword::OR,
    Keyword::NOT,
    Keyword::IS,
    Keyword::IN,
    Keyword::BETWEEN,
    Keyword::LIKE,
    Keyword::ILIKE,
    Keyword::NULL,
    Keyword::TRUE,
    Keyword::FALSE,
];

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

    /// The parser would otherwise hide an error after `NOT` by reading that word as a name.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        RESERVED.contains(&keyword)
    }
}

/// Reads `text`, all of which must be one expression.
pub(super) fn parse(text: &str, schema: &Schema) -> Result<Sql, InputError> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(invalid!("the filter takes {} bytes; the limit is {TEXT_BYTES_MAX}", text.len()));
    }
    let mut tokens =
        Tokenizer::new(&Standard, text).tokenize_with_location().map_err(|e| unreadable(e.into()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.is_empty() {
        return Err(invalid!("the filter is empty"));
    }
    free_column_names(&mut tokens, schema);
    let operators = count_operators(&tokens);
    if operators > OPERATORS_MAX {
        return Err(invalid!(
            "the filter has {operators} operators; the limit is {OPERATORS_MAX}, but IN (...) takes a longer list"
        ));
    }
    let mut parser =
        Parser::new(&Standard).with_recursion_limit(NESTING_MAX).with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(unreadable)?;
    match parser.peek_token_ref() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(tree),
        found => parser.expected_ref("an operator or the end of the filter", found).map_err(unreadable),
    }
}

/// SQL has a thousand keywords, and files have columns named `interval`, `case` and `user`.
fn free_column_names(tokens: &mut [TokenWithSpan], schema: &Schema) {
    let mut has_argument = false;
    for TokenWithSpan { token, .. } in tokens.iter_mut().rev() {
        if let Token::Word(word) = token
            && word.keyword != Keyword::NoKeyword
            && !has_argument
            && !RESERVED.contains(&word.keyword)
            && schema.columns().iter().any(|column| same_name(&column.name, &word.value))
        {
            word.keyword = Keyword::NoKeyword;
        }
        has_argument = matches!(token, Token::LParen | Token::SingleQuotedString(_));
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

fn unreadable(error: ParserError) -> InputError {
    match error {
        ParserError::RecursionLimitExceeded => {
            invalid!("the filter is nested too deeply; the limit is {NESTING_MAX} levels")
        }
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
            invalid!("cannot read the filter: {cause:.200}")
        }
    }
}
