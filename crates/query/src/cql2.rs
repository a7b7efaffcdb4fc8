//! OGC's CQL2 text, as a filter in SQL.
//!
//! The two share their operators and their logic, so only names, literals and functions are rewritten. Whatever
//! is wrong with the rest, the parser of SQL finds. Every name and text is quoted anew, so none can become SQL.

use ninecell_model::limits::SQL_BYTES_MAX;
use ninecell_model::{DataType, InputError, Schema, invalid};

const NESTING_MAX: usize = 32;
const KEYWORDS: [&str; 11] =
    ["AND", "OR", "NOT", "LIKE", "ILIKE", "BETWEEN", "IN", "IS", "NULL", "TRUE", "FALSE"];
const GEOMETRIES: [&str; 6] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON"];
const RELATIONS: [&str; 8] =
    ["CONTAINS", "CROSSES", "DISJOINT", "EQUALS", "INTERSECTS", "OVERLAPS", "TOUCHES", "WITHIN"];
/// Each relation of times. The first runs from `a` to `b`, and the second from `c` to `d`.
const PERIODS: [(&str, &str); 15] = [
    ("T_AFTER", "a > d"),
    ("T_BEFORE", "b < c"),
    ("T_CONTAINS", "a < c AND d < b"),
    ("T_DISJOINT", "b < c OR d < a"),
    ("T_DURING", "c < a AND b < d"),
    ("T_EQUALS", "a = c AND b = d"),
    ("T_FINISHEDBY", "a < c AND b = d"),
    ("T_FINISHES", "c < a AND b = d"),
    ("T_INTERSECTS", "a <= d AND c <= b"),
    ("T_MEETS", "b = c"),
    ("T_METBY", "a = d"),
    ("T_OVERLAPPEDBY", "c < a AND a < d AND d < b"),
    ("T_OVERLAPS", "a < c AND c < b AND b < d"),
    ("T_STARTEDBY", "a = c AND d < b"),
    ("T_STARTS", "a = c AND b < d"),
];
/// What an open end of an interval stands for.
const EVER: [&str; 2] = ["TIMESTAMP '0000-01-01'", "TIMESTAMP '9999-12-31T23:59:59.999999'"];

/// The filter in SQL that means what `text` does in CQL2. It is checked when it is [parsed](crate::parse_filter).
pub fn cql2_to_sql(text: &str, schema: &Schema) -> Result<String, InputError> {
    check_size(text.len())?;
    let mut reader = Reader { rest: text, schema, depth: 0 };
    let sql = reader.operand()?.scalar()?;
    reader.rest.is_empty().ok_or_else(|| reader.unexpected()).map(|()| sql)
}

enum Operand {
    Sql(String),
    Text(String),
    Interval([String; 2]),
    /// The members of a collection of geometries.
    Any(Vec<String>),
}

impl Operand {
    fn scalar(self) -> Result<String, InputError> {
        match self {
            Self::Sql(sql) => Ok(sql),
            Self::Text(text) => Ok(quoted(&text, '\'')),
            Self::Interval(_) => Err(invalid!("only the functions that begin with T_ take an interval")),
            Self::Any(_) => {
                Err(invalid!("only S_INTERSECTS and S_DISJOINT take a collection, as their second geometry"))
            }
        }
    }

    /// Its start and its end.
    fn period(self) -> Result<[String; 2], InputError> {
        if let Self::Interval(ends) = self {
            Ok(ends)
        } else {
            self.scalar().map(|instant| [instant.clone(), instant])
        }
    }

    /// One of the two ends of an interval.
    fn end(self, place: usize) -> Result<String, InputError> {
        match self {
            Self::Text(text) if text == ".." => Ok(EVER[place].into()),
            Self::Text(text) => Ok(format!("TIMESTAMP {}", quoted(&text, '\''))),
            other => other.scalar(),
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
    schema: &'a Schema,
    depth: usize,
}

impl<'a> Reader<'a> {
    /// Reads up to a comma, a closing parenthesis or the end.
    fn operand(&mut self) -> Result<Operand, InputError> {
        let mut pieces = Vec::new();
        while let Some(next) = self.peek().filter(|next| !matches!(next, ',' | ')')) {
            pieces.push(self.piece(next)?);
            if let [.., Operand::Sql(name), _, Operand::Text(day)] = &mut pieces[..]
                && self.is_time(name)
            {
                day.truncate(whole_day(day).len());
            }
        }
        match pieces.len() {
            0 => Err(self.unexpected()),
            1 => Ok(pieces.remove(0)),
            _ => joined(pieces, " ").map(Operand::Sql),
        }
    }

    fn piece(&mut self, next: char) -> Result<Operand, InputError> {
        Ok(Operand::Sql(match next {
            '(' => format!("({})", joined(self.list()?, ", ")?),
            '\'' => return self.text('\'').map(Operand::Text),
            '"' => self.text('"').map(|name| self.property(&name))?,
            // Older releases of GDAL write an instant bare, as the drafts of CQL did.
            '0'..='9' if matches!(self.rest.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..]) => {
                format!(
                    "TIMESTAMP {}",
                    quoted(whole_day(self.take(|c| c.is_ascii_digit() || "-:.TZ".contains(c))), '\'')
                )
            }
            '0'..='9' | '.' => {
                let mut before = ' ';
                self.take(|c| {
                    let is_sign =
                        matches!(c, '+' | '-') && matches!(std::mem::replace(&mut before, c), 'e' | 'E');
                    before = c;
                    is_sign || matches!(c, '0'..='9' | '.' | 'e' | 'E')
                })
                .into()
            }
            '<' | '>' | '=' | '!' => self.take(|c| matches!(c, '<' | '>' | '=' | '!')).into(),
            '+' | '-' | '*' | '%' | '/' => {
                self.rest = &self.rest[1..];
                // SQL would drop the fraction of a quotient of integers.
                if next == '/' { "* 1.0 /".into() } else { next.into() }
            }
            _ if next.is_alphabetic() || matches!(next, '_' | ':') => return self.word(),
            _ => return Err(self.unexpected()),
        }))
    }

    fn word(&mut self) -> Result<Operand, InputError> {
        let start = self.rest;
        let word = self.take(|c| c.is_alphanumeric() || matches!(c, '_' | ':' | '.'));
        let (upper, next) = (word.to_ascii_uppercase(), self.peek());
        if KEYWORDS.contains(&&*upper) {
            Ok(Operand::Sql(upper))
        } else if GEOMETRIES.contains(&&*upper)
            && self.rest.trim_start_matches(['Z', 'z', ' ']).starts_with('(')
        {
            let mut depth = 0;
            let end = start.find(|c| {
                depth += i64::from(c == '(') - i64::from(c == ')');
                c == ')' && depth == 0
            });
            let wkt;
            (wkt, self.rest) = start.split_at(end.ok_or_else(|| invalid!("a {upper} is not closed"))? + 1);
            Ok(Operand::Sql(format!("ST_GeomFromText({})", quoted(wkt, '\''))))
        } else if next == Some('(') {
            call(&upper, self.list()?)
        } else {
            Ok(Operand::Sql(self.property(word)))
        }
    }

    fn is_time(&self, quoted: &str) -> bool {
        let column = self.schema.find(quoted.trim_matches('"')).map(|own| own.data_type);
        matches!(column, Ok(DataType::Date | DataType::Timestamp))
    }

    fn property(&self, name: &str) -> String {
        let is_place = name.eq_ignore_ascii_case("geometry") && self.schema.find(name).is_err();
        quoted(if is_place { Schema::GEOMETRY_NAME } else { name }, '"')
    }

    /// Reads parentheses, and the operands between them.
    fn list(&mut self) -> Result<Vec<Operand>, InputError> {
        self.depth += 1;
        (self.depth <= NESTING_MAX)
            .ok_or_else(|| invalid!("the filter is nested too deeply; the limit is {NESTING_MAX} levels"))?;
        let mut operands = Vec::new();
        while operands.is_empty() || self.rest.starts_with(',') {
            self.rest = &self.rest[1..];
            operands.push(self.operand()?);
        }
        self.rest = self.rest.strip_prefix(')').ok_or_else(|| self.unexpected())?;
        self.depth -= 1;
        Ok(operands)
    }

    /// A quote within it is doubled, or has a backslash before it.
    fn text(&mut self, quote: char) -> Result<String, InputError> {
        let mut text = String::new();
        loop {
            let (before, after) =
                self.rest[1..].split_once(quote).ok_or_else(|| invalid!("a quote is not closed"))?;
            let is_escaped = (before.len() - before.trim_end_matches('\\').len()) % 2 == 1;
            text.push_str(&before[..before.len() - usize::from(is_escaped)]);
            self.rest = if is_escaped { &self.rest[1 + before.len()..] } else { after };
            if !self.rest.starts_with(quote) {
                return Ok(text);
            }
            text.push(quote);
        }
    }

    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    fn take(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn unexpected(&self) -> InputError {
        match self.rest {
            "" => invalid!("the filter ends too soon"),
            rest => invalid!("cannot read the filter at {:?}", format!("{rest:.30}")),
        }
    }
}

fn call(name: &str, mut operands: Vec<Operand>) -> Result<Operand, InputError> {
    let wrong = || invalid!("{name:.40} is no function of CQL2, or takes other arguments");
    let two = |operands: Vec<Operand>| <[Operand; 2]>::try_from(operands).map_err(|_| wrong());
    let sql = match (name, &operands[..]) {
        // Letters that have one capital, as the two small sigmas do, become one.
        ("CASEI", [Operand::Text(text)]) => return Ok(Operand::Text(text.to_uppercase().to_lowercase())),
        ("CASEI", [_]) => format!("lower(upper({}))", joined(operands, "")?),
        ("DATE" | "TIMESTAMP", [Operand::Text(_)]) => format!("{name} {}", joined(operands, "")?),
        ("INTERVAL", _) => {
            let [start, end] = two(operands)?;
            return Ok(Operand::Interval([start.end(0)?, end.end(1)?]));
        }
        ("GEOMETRYCOLLECTION", _) => {
            return operands.into_iter().map(Operand::scalar).collect::<Result<_, _>>().map(Operand::Any);
        }
        ("BBOX", _) => {
            let number = |text: &str| {
                text.replace("- ", "-").replace("+ ", "").parse().ok().filter(|own: &f64| own.is_finite())
            };
            let numbers = joined(operands, ",")?.split(',').map(number).collect::<Option<Vec<_>>>();
            let (Some(&[west, south, east, north]) | Some(&[west, south, _, east, north, _])) =
                numbers.as_deref()
            else {
                return Err(wrong());
            };
            (south <= north)
                .ok_or_else(|| invalid!("the box's south ({south}) is above its north ({north})"))?;
            let east = if west > east { east + 360.0 } else { east };
            format!("ST_MakeEnvelope({west:?}, {south:?}, {east:?}, {north:?})")
        }
        ("S_INTERSECTS" | "S_DISJOINT", [Operand::Sql(own), Operand::Any(members)]) => {
            check_size(own.len().saturating_mul(members.len()))?;
            let any = Vec::from_iter(members.iter().map(|member| format!("ST_Intersects({own}, {member})")))
                .join(" OR ");
            format!("({}({any}))", if name == "S_DISJOINT" { "NOT " } else { "" })
        }
        (_, [_, _]) if let Some(relation) = name.strip_prefix("S_").filter(|own| RELATIONS.contains(own)) => {
            format!("ST_{relation}({})", joined(operands, ", ")?)
        }
        _ => {
            let (_, condition) = PERIODS.iter().find(|(own, _)| *own == name).ok_or_else(wrong)?;
            let [first, second] = two(std::mem::take(&mut operands))?;
            let ends = [first.period()?, second.period()?].concat();
            let word = |word: &'static str| {
                "abcd".find(word).map_or(word.into(), |place| format!("({})", ends[place]))
            };
            format!("({})", Vec::from_iter(condition.split(' ').map(word)).join(" "))
        }
    };
    check_size(sql.len()).map(|()| Operand::Sql(sql))
}

/// Functions repeat their operands, so each step could double the size.
/// A day or an instant, without the `T` that GDAL leaves after a day, as in `2024-01-31T`.
pub fn whole_day(text: &str) -> &str {
    text.strip_suffix('T').unwrap_or(text)
}

fn joined(operands: Vec<Operand>, separator: &str) -> Result<String, InputError> {
    let sql = operands.into_iter().map(Operand::scalar).collect::<Result<Vec<_>, _>>()?.join(separator);
    check_size(sql.len()).map(|()| sql)
}

fn check_size(bytes: usize) -> Result<(), InputError> {
    (bytes <= SQL_BYTES_MAX).ok_or_else(|| invalid!("the filter is over the limit of {SQL_BYTES_MAX} bytes"))
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}

#[cfg(test)]
mod tests {
    use ninecell_model::DataType;

    use super::*;

    fn sql(text: &str) -> Result<String, String> {
        let schema = Schema::points(("id", DataType::Int), []).unwrap();
        cql2_to_sql(text, &schema).map_err(|error| error.0)
    }

    #[test]
    fn names_texts_and_functions_are_rewritten() {
        for (cql2, expected) in [
            (r"end<>'it''s \' --' and eo:cloud>-1e-3", r#""end" <> 'it''s '' --' AND "eo:cloud" > - 1e-3"#),
            ("casei(point) not like CASEI('Å%')", r#"lower(upper("point")) NOT LIKE 'å%'"#),
            (
                "s_within(geometry, BBOX(170,-1,-170,1))",
                r#"ST_WITHIN("geom", ST_MakeEnvelope(170.0, -1.0, 190.0, 1.0))"#,
            ),
            ("T_BEFORE(at, INTERVAL('2024-01-31', '..'))", r#"(("at") < (TIMESTAMP '2024-01-31'))"#),
            (r#""a""b" >= 2024-01-31T00:00:00Z"#, r#""a""b" >= TIMESTAMP '2024-01-31T00:00:00Z'"#),
            ("a--1", r#""a" - - 1"#),
        ] {
            assert_eq!(sql(cql2).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let doubling = format!("{}x{}", "T_OVERLAPS(".repeat(30), ",y)".repeat(30));
        for (cql2, cause) in [
            ("a = 1)", "at \")\""),
            ("BBOX(1 0,0,20,60)", "takes other arguments"),
            ("a; b", "at \"; b\""),
            ("a IN (1,", "ends too soon"),
            ("a = 'b", "not closed"),
            ("count(a) > 1", "COUNT is no function"),
            ("a = INTERVAL('..', '..')", "take an interval"),
            (&"(".repeat(100_000), "nested too deeply"),
            (&doubling, "over the limit"),
        ] {
            assert!(sql(cql2).unwrap_err().contains(cause), "{cause}");
        }
    }
}
