//! Functions and casts by name: what each takes, and the type that it gives.

use ninecell_model::expr::{Field, Function, Op, Rounding};
use ninecell_model::{DataType, Decimal, InputError, Value, invalid};
use sqlparser::ast::{
    self, CeilFloorKind, DateTimeField, DuplicateTreatment, ExactNumberInfo, Expr as Sql, FunctionArg,
    FunctionArgExpr, FunctionArguments,
};

use super::bind::{Binder, refusal};
use super::cast::read_number;
use super::operand::scale;
use super::term::{Term, excerpt};
use super::{calendar, spatial, unsupported};

/// Each function with no syntax of its own, and the arguments that it takes.
const FUNCTIONS: [(&str, &str); 11] = [
    ("abs", "a number"),
    ("ceiling", "a number"),
    ("char_length", "text"),
    ("coalesce", "one or more values"),
    ("date_part", "a field in single quotes, and a date or a timestamp"),
    ("date_trunc", "a field in single quotes, and a date or a timestamp"),
    ("length", "text"),
    ("lower", "text"),
    ("nullif", "two values"),
    ("round", "a number, and perhaps a constant number of places from -38 to 38"),
    ("upper", "text"),
];

const FIELDS: [(&str, Field); 12] = [
    ("year", Field::Year),
    ("quarter", Field::Quarter),
    ("month", Field::Month),
    ("week", Field::Week),
    ("day", Field::Day),
    ("hour", Field::Hour),
    ("minute", Field::Minute),
    ("second", Field::Second),
    ("dow", Field::DayOfWeek),
    ("isodow", Field::IsoDayOfWeek),
    ("doy", Field::DayOfYear),
    ("epoch", Field::Epoch),
];
/// The fields that are lengths of time come first.
const PERIODS: usize = 8;

impl Binder<'_> {
    /// Binds `CASE` or a function. Several functions have a syntax of their own.
    pub(super) fn function<'a>(&mut self, tree: &'a Sql) -> Result<Term<'a>, InputError> {
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match tree {
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(tree, operand.as_deref(), conditions, else_result.as_deref())
            }
            Sql::Extract { field, expr, .. } => extract(&field.to_string(), self.bind(expr)?),
            Sql::Floor { expr, field } if *field == PLAIN => round(self.bind(expr)?, Rounding::Floor, 0),
            Sql::Ceil { expr, field } if *field == PLAIN => round(self.bind(expr)?, Rounding::Ceiling, 0),
            Sql::Substring { expr, substring_from: from, substring_for: length, .. }
                if from.is_some() || length.is_some() =>
            {
                let text = self.bind(expr)?.expect(DataType::Text, "substring")?;
                let mut int = |given: &'a Option<Box<Sql>>, default| match given {
                    Some(given) => self.bind(given)?.expect(DataType::Int, "substring"),
                    None => Ok(Term::constant(Value::Int(default), tree)),
                };
                Ok(text.then(
                    [int(from, 1)?, int(length, i64::MAX)?],
                    Op::Call(Function::Substring),
                    DataType::Text,
                ))
            }
            Sql::Function(call) => {
                let name = call.name.to_string().to_lowercase();
                if call.over.is_some() {
                    return Err(unsupported(format_args!("the window function {name:.60}")));
                }
                if let Some(term) = self.aggregate(&name, call, tree)? {
                    return Ok(term);
                }
                let Some((_, takes)) =
                    FUNCTIONS.iter().chain(&spatial::FUNCTIONS).find(|(known, _)| *known == name)
                else {
                    return Err(unsupported(format_args!("the function {name:.60}")));
                };
                let misuse = || invalid!("{name} takes {takes}, unlike {}", excerpt(tree));
                let (arguments, false) = arguments(call)? else { return Err(misuse()) };
                let arguments = arguments.into_iter().collect::<Option<Vec<_>>>().ok_or_else(misuse)?;
                self.scalar(&name, &arguments)?.ok_or_else(misuse)
            }
            _ => Err(refusal(tree)),
        }
    }

    /// Returns `None` if the function takes other arguments.
    fn scalar<'a>(&mut self, name: &str, arguments: &[&'a Sql]) -> Result<Option<Term<'a>>, InputError> {
        let mut text = |value, function, gives| {
            Ok::<_, InputError>(self.bind(value)?.expect(DataType::Text, name)?.call(function, gives))
        };
        Ok(Some(match (name, arguments) {
            ("lower", [value]) => text(*value, Function::Lower, DataType::Text)?,
            ("upper", [value]) => text(*value, Function::Upper, DataType::Text)?,
            ("length" | "char_length", [value]) => text(*value, Function::Length, DataType::Int)?,
            ("abs", [value]) => self.bind(value).and_then(|value| self.absolute(value))?,
            ("ceiling", [value]) => round(self.bind(value)?, Rounding::Ceiling, 0)?,
            ("round", [value]) => round(self.bind(value)?, Rounding::Nearest, 0)?,
            ("round", [value, places]) => {
                let Some(&Value::Int(places @ -38..=38)) = self.bind(places)?.literal() else {
                    return Ok(None);
                };
                let value = match value {
                    // PostgreSQL rounds a float only by way of this cast, which has no places of its own.
                    Sql::Cast { expr, data_type, format: None, .. }
                        if places >= 0 && precision(data_type) == Some(&ExactNumberInfo::None) =>
                    {
                        self.bind(expr)?.cast(DataType::Decimal { scale: places as u8 })?
                    }
                    _ => self.bind(value)?,
                };
                round(value, Rounding::Nearest, places as i8)?
            }
            ("nullif", [value, other]) => {
                let (value, other) = (self.bind(value)?, self.bind(other)?);
                self.null_if(value, other)?
            }
            ("coalesce", [first @ .., last]) => {
                let first = first.iter().map(|value| self.bind(value)).collect::<Result<_, _>>()?;
                self.bind(last).and_then(|last| self.coalesce(first, last))?
            }
            ("date_part" | "date_trunc", [field, value]) => {
                let (field, value) = (self.bind(field)?, self.bind(value)?);
                let Some(Value::Text(field)) = field.literal() else { return Ok(None) };
                if name == "date_part" {
                    extract(field, value)?.cast(DataType::Float)?
                } else {
                    let period = find_field(field, &FIELDS[..PERIODS])?;
                    instant(value, name)?.call(Function::Truncate(period), DataType::Timestamp)
                }
            }
            _ => return self.spatial(name, arguments),
        }))
    }
}

/// The arguments of a plain call, with `None` for `*`, and whether `DISTINCT` precedes them.
pub(super) fn arguments(call: &ast::Function) -> Result<(Vec<Option<&Sql>>, bool), InputError> {
    let ast::Function {
        name: _,
        uses_odbc_syntax,
        parameters,
        args,
        within_group,
        filter,
        null_treatment,
        over,
    } = call;
    if filter.is_some() {
        return Err(invalid!("{}; use CASE in the argument", unsupported("FILTER")));
    }
    let is_plain = !uses_odbc_syntax
        && *parameters == FunctionArguments::None
        && within_group.is_empty()
        && null_treatment.is_none()
        && over.is_none();
    match args {
        FunctionArguments::List(list) if is_plain && list.clauses.is_empty() => {
            let arguments = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(Some(value)),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Ok(None),
                other => Err(unsupported(format_args!("the argument {}", excerpt(other)))),
            });
            Ok((
                arguments.collect::<Result<_, _>>()?,
                list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            ))
        }
        _ => Err(unsupported(excerpt(call))),
    }
}

/// An int becomes a decimal, so that dividing the result does not truncate.
fn round(value: Term<'_>, rounding: Rounding, places: i8) -> Result<Term<'_>, InputError> {
    let value = value.number()?;
    let gives = match value.data_type {
        DataType::Float => DataType::Float,
        _ => DataType::Decimal { scale: places.max(0) as u8 },
    };
    Ok(value.call(Function::Round(rounding, places), gives))
}

fn find_field(name: &str, fields: &[(&str, Field)]) -> Result<Field, InputError> {
    let lower = name.to_lowercase();
    let found = fields.iter().find(|(known, _)| *known == lower.strip_suffix('s').unwrap_or(&lower));
    found.map(|(_, field)| *field).ok_or_else(|| {
        let names: Vec<_> = fields.iter().map(|(known, _)| *known).collect();
        invalid!("the field {lower:.60} is not supported; the fields are {}", names.join(", "))
    })
}

fn extract<'a>(name: &str, value: Term<'a>) -> Result<Term<'a>, InputError> {
    let field = find_field(name, &FIELDS)?;
    Ok(instant(value, "extract")?
        .call(Function::Extract(field), DataType::Decimal { scale: calendar::places(field) }))
}

/// A date or a timestamp, as a timestamp.
pub(super) fn instant<'a>(value: Term<'a>, user: &str) -> Result<Term<'a>, InputError> {
    match value.data_type {
        DataType::Date | DataType::Timestamp => value.cast(DataType::Timestamp),
        DataType::Text | DataType::Bool if value.is_bare => value.cast(DataType::Timestamp),
        _ => Err(invalid!("{user} needs a date or a timestamp, not {value}")),
    }
}

/// One side must be text, and the other is written as text.
pub(super) fn concat<'a>(left: Term<'a>, right: Term<'a>) -> Result<Term<'a>, InputError> {
    if ![&left, &right].iter().any(|side| side.data_type == DataType::Text || side.is_null()) {
        return Err(invalid!("|| needs text on one side, not {left} and {right}"));
    }
    Ok(left.cast(DataType::Text)?.then(
        [right.cast(DataType::Text)?],
        Op::Call(Function::Concat),
        DataType::Text,
    ))
}

fn precision(name: &ast::DataType) -> Option<&ExactNumberInfo> {
    use ast::DataType::{Dec, Decimal, Numeric};
    if let Numeric(precision) | Decimal(precision) | Dec(precision) = name { Some(precision) } else { None }
}

pub(super) fn cast<'a>(value: Term<'a>, name: &ast::DataType) -> Result<Term<'a>, InputError> {
    use ast::DataType as Name;
    let (digits, places) = match precision(name) {
        Some(&ExactNumberInfo::PrecisionAndScale(digits, places)) => (digits, places),
        Some(&ExactNumberInfo::Precision(digits)) => (digits, 0),
        Some(ExactNumberInfo::None) => {
            let own = match value.literal() {
                Some(Value::Text(text)) => read_number(text)?.data_type(),
                _ => Some(value.data_type),
            };
            match own {
                Some(DataType::Float | DataType::Text) | None => {
                    return Err(invalid!(
                        "casting {value} to {name} needs a number of places, as in {name}(38, 2)"
                    ));
                }
                Some(own) => (Decimal::DIGITS_MAX.into(), scale(own).into()),
            }
        }
        None => {
            return value.cast(match name {
                Name::Bool | Name::Boolean => DataType::Bool,
                Name::Int(None)
                | Name::Integer(None)
                | Name::BigInt(None)
                | Name::Int4(None)
                | Name::Int8(None) => DataType::Int,
                Name::Float(ExactNumberInfo::None)
                | Name::Double(ExactNumberInfo::None)
                | Name::Float8
                | Name::DoublePrecision => DataType::Float,
                Name::Text | Name::Varchar(None) | Name::CharacterVarying(None) => DataType::Text,
                Name::Date => DataType::Date,
                Name::Timestamp(None, _) => DataType::Timestamp,
                Name::Custom(custom, with)
                    if with.is_empty() && custom.to_string().eq_ignore_ascii_case("timestamptz") =>
                {
                    DataType::Timestamp
                }
                Name::Custom(custom, with)
                    if with.is_empty()
                        && matches!(&*custom.to_string().to_lowercase(), "geometry" | "geography") =>
                {
                    DataType::Geometry
                }
                Name::JSON => DataType::Json,
                _ => return Err(unsupported(format_args!("the type {}", excerpt(name)))),
            });
        }
    };
    if !(1..=Decimal::DIGITS_MAX.into()).contains(&digits) || !(0..=digits as i64).contains(&places) {
        return Err(invalid!(
            "{name} must have 1 to {} digits, and no more places than digits",
            Decimal::DIGITS_MAX
        ));
    }
    value.cast_within(DataType::Decimal { scale: places as u8 }, digits as u8)
}
