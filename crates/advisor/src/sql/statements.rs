//! A file to statements of bounded depth, with the names and weights that comments give them.

use sqlparser::ast::Statement;
use sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::SqlFile;
use crate::InputError;
use crate::error::{Result, invalid};
use crate::limits::{NESTING_MAX, OPERATORS_MAX, STATEMENTS_MAX, WEIGHT_MAX, check_name, check_range};

/// One statement, not yet parsed.
pub(super) struct Piece {
    pub(super) line: u64,
    pub(super) name: Option<String>,
    pub(super) weight: u64,
    tokens: Vec<TokenWithSpan>,
    dialect: &'static dyn Dialect,
}

pub(super) fn split(file: &SqlFile) -> Result<Vec<Piece>> {
    // The generic dialect is the most lenient, but lacks the distance operator of PostGIS.
    let dialect: &dyn Dialect =
        if file.text.contains("<->") { &PostgreSqlDialect {} } else { &GenericDialect };
    let tokens = Tokenizer::new(dialect, &file.text)
        .tokenize_with_location()
        .map_err(|error| invalid!("{:.200}", error.message).at(file.place(error.location.line)))?;
    let blank = || Piece { line: 0, name: None, weight: 1, tokens: Vec::new(), dialect };
    let (mut pieces, mut open, mut last_end_line) = (Vec::new(), blank(), 0);
    for mut token in tokens {
        let line = token.span.start.line;
        match &mut token.token {
            Token::Whitespace(
                Whitespace::SingleLineComment { comment, .. } | Whitespace::MultiLineComment(comment),
            ) => {
                // A comment that follows a semicolon on its line is about the statement that ended there.
                let trails = line == last_end_line && open.tokens.is_empty();
                let subject = pieces.last_mut().filter(|_| trails).unwrap_or(&mut open);
                subject.annotate(comment).map_err(|error| error.at(file.place(line)))?;
            }
            Token::Whitespace(_) => {}
            Token::SemiColon if open.tokens.is_empty() => {}
            Token::SemiColon => {
                pieces.push(std::mem::replace(&mut open, blank()));
                last_end_line = line;
            }
            other => {
                // The parser would take a column of this common name for a function.
                if let Token::Word(word) = other
                    && word.keyword == Keyword::USER
                {
                    word.keyword = Keyword::NoKeyword;
                }
                if open.tokens.is_empty() {
                    open.line = line;
                }
                open.tokens.push(token);
            }
        }
        if pieces.len() == STATEMENTS_MAX && !open.tokens.is_empty() {
            return Err(invalid!("{} is over the limit of {STATEMENTS_MAX} statements", file.name));
        }
    }
    pieces.extend(Some(open).filter(|last| !last.tokens.is_empty()));
    Ok(pieces)
}

impl Piece {
    pub(super) fn is_query(&self) -> bool {
        match &self.tokens[0].token {
            Token::Word(word) => matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::FROM),
            first => *first == Token::LParen,
        }
    }

    pub(super) fn parse(self) -> Result<Statement> {
        // The parser builds a chain such as `a + b + c` in a loop, which its limit on nesting never sees.
        let operators =
            self.tokens.windows(2).filter(|pair| may_chain(&pair[0].token, &pair[1].token)).count();
        check_range("the number of operators and keywords", operators, 0..=OPERATORS_MAX)?;
        let mut parser = Parser::new(self.dialect)
            .with_recursion_limit(NESTING_MAX)
            .with_tokens_with_locations(self.tokens);
        let statement = parser.parse_statement().map_err(unreadable)?;
        match parser.peek_token_ref() {
            end if end.token == Token::EOF => Ok(statement),
            extra => parser.expected_ref("a semicolon", extra).map_err(unreadable),
        }
    }

    fn annotate(&mut self, comment: &str) -> Result<()> {
        for (label, value) in comment.lines().filter_map(|line| line.split_once([':', '='])) {
            let value = value.trim();
            match label.trim().to_lowercase().as_str() {
                "name" => {
                    check_name(value)?;
                    self.name = Some(value.into());
                }
                "weight" => {
                    let weight = value.parse().ok().filter(|weight| (1..=WEIGHT_MAX).contains(weight));
                    self.weight = weight.ok_or_else(|| {
                        invalid!(
                            "a weight must be a whole number from 1 to {WEIGHT_MAX}, not \"{value:.40}\""
                        )
                    })?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether `token` could deepen the tree. Names, values and the items of a list cannot.
fn may_chain(before: &Token, token: &Token) -> bool {
    *before != Token::Comma
        && match token {
            Token::Word(word) => word.keyword != Keyword::NoKeyword,
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => false,
            Token::Comma | Token::Period | Token::LParen | Token::RParen => false,
            _ => true,
        }
}

fn unreadable(error: ParserError) -> InputError {
    match error {
        ParserError::RecursionLimitExceeded => {
            invalid!("it is nested over the limit of {NESTING_MAX} levels")
        }
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => {
            invalid!("bad SQL: {cause:.200}")
        }
    }
}
