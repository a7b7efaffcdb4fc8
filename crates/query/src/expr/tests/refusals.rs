//! Text and expressions that must be refused, and never panic.

use std::sync::Arc;

use arrow_array::UInt64Array;
use fastrand::Rng;
use ninecell_model::expr::{Arithmetic, Comparison, Expr, Field, Function, Interval, Op, Rounding, Set};
use ninecell_model::{ColumnId, DataType, Decimal, Value};

use super::sample;
use crate::evaluate_filter;

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let sample = sample();
    let wrong = cases.iter().filter_map(|(text, expected)| match sample.run(text) {
        Err(refusal) if refusal.0.contains(expected) => None,
        other => Some(format!("{text:.80} gave {other:?}")),
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn unsupported_syntax_is_named() {
    check(&[
        (" ", "the filter is empty"),
        ("a =", "cannot read the filter: Expected: an expression"),
        ("zip = 'x", "Unterminated string"),
        ("a = 1; DROP TABLE t", "the end of the filter, found: ;"),
        ("a = 1 b", "found: b at Line: 1, Column: 7"),
        ("a IN ()", "cannot read the filter"),
        ("md5(zip) = 'x'", "the function md5 is not supported"),
        ("a & 1 = 1", "the operator & is not supported"),
        ("a::uuid IS NULL", "the type UUID is not supported"),
        ("TRY_CAST(zip AS int) = 1", "TRY_CAST(zip AS INT) is not supported"),
        ("a IN (SELECT 1)", "a subquery is not supported"),
        ("zip LIKE 'x' ESCAPE '!'", "ESCAPE is not supported"),
        ("t.a = 1", "the qualified name t.a"),
        ("count(*) > 1", "the aggregate count(*) cannot be used in a filter"),
        ("at > TIME '12:00'", "TIME '12:00' is not supported"),
        ("at - at > interval '1 day'", "subtracting timestamps is not supported"),
        ("at > at + 2 * interval '1 day'", "an INTERVAL by itself is not supported"),
        ("at > at + interval '1.5 months'", "cannot read INTERVAL '1.5 months'"),
        ("at > at + interval '1000' day (3)", "cannot read INTERVAL"),
        ("at > at + interval '1-2' year to month", "cannot read INTERVAL"),
        ("extract(century FROM at) = 21", "the field century is not supported; the fields are year,"),
        ("date_trunc('dow', at) = at", "the field dow is not supported"),
    ]);
}

#[test]
fn wrong_names_and_types_are_explained() {
    check(&[
        ("nope = 1", "there is no column \"nope\"; the columns are id, lon, lat, a, b"),
        ("zip = \"x\"", "; text takes single quotes: 'x'"),
        ("a = 1 && b = 2", "&& is not supported; write AND"),
        ("zip = 00501", "cannot compare column zip (text) with 00501 (int); quote it: '00501'"),
        ("zip IN ('1', 2)", "quote it: '2'"),
        ("'7' = a", "cannot compare '7' (text) with column a (int); remove the quotes"),
        ("ok = 1", "write TRUE or FALSE"),
        ("date > 2024-01-01", "a date takes single quotes"),
        ("date = '2024-02-30'", "column date (date) with '2024-02-30' (text): \"2024-02-30\" is not a date"),
        ("date = zip", "cannot compare column date (date) with column zip (text)"),
        ("doc = '{}'", "JSON takes only IS NULL and LIKE"),
        ("a", "expected a condition, found column a (int)"),
        ("ok AND a + 1", "expected a condition, found a + 1 (int)"),
        ("-zip = 1", "arithmetic needs numbers, not column zip (text)"),
        ("a LIKE '1%'", "LIKE needs text, not column a (int)"),
        ("zip LIKE zip", "LIKE needs a pattern in single quotes"),
        ("round(f, a) > 0", "round takes a number, and perhaps a constant"),
        ("lower(a) = 'x'", "lower needs text, not column a (int)"),
        ("coalesce(a, zip) = 1", "have no type in common"),
        ("ok::date IS NULL", "cannot cast column ok (bool) to date"),
        ("f::numeric > 0", "needs a number of places"),
        ("FALSE AND 'x'::int = 1", "\"x\" is not a whole number"),
        ("f > 1e999", "out of range"),
        ("f > 1e-999", "out of range"),
        ("price > 1e-39", "too many decimal places; the limit is 38"),
        ("price * 1e-37 > 0", "39 decimal places; the limit is 38"),
    ]);
}

#[test]
fn arithmetic_faults_are_errors() {
    check(&[
        ("a / b > 1", "division by zero"),
        ("a > 0 AND a % b > 1", "division by zero"),
        ("1 / f > 1", "division by zero"),
        ("price / 0 > 1", "division by zero"),
        ("price % 0 > 1", "division by zero"),
        ("big + 1 > 0", "overflow"),
        ("-big > 0", "overflow"),
        ("big / -1 > 0", "overflow"),
        ("f * 1e300 > 0", "overflow"),
        ("wide + 1 > 0", "overflow"),
        ("wide / 3 > 0", "overflow"),
        ("round(wide, -1) > 0", "overflow"),
        ("f::int > 0", "overflow"),
        ("abs(big) > 0", "overflow"),
        ("price::decimal(2, 2) > 0", "does not fit decimal(2, 2)"),
        ("date + big > date", "out of range"),
        ("date + interval '8000 years' > date", "the years are 0 to 9999"),
        ("substring(zip, 1, a) = ''", "is negative"),
    ]);
}

#[test]
fn limits_are_named() {
    check(&[
        (&format!("zip = '{}'", "x".repeat(1 << 20)), "the limit is 1048576"),
        (&format!("{}ok", "ok OR ".repeat(100_000)), "the limit is 4096"),
        (&format!("{}ok{}", "(".repeat(100_000), ")".repeat(100_000)), "the limit is 64"),
        (&format!("{}ok", "NOT ".repeat(100)), "the limit is 64"),
        (&format!("{}a = 1", "- ".repeat(100)), "the limit is 64"),
        (&format!("zip LIKE '{}'", "_".repeat(1025)), "the limit is 1024"),
        (&format!("ok{}", " BETWEEN ok AND ok".repeat(60)), "the limit is 262144"),
        (&format!("a IN ({}b)", "b, ".repeat(5_000)), "the limit is 16384"),
        (&format!("{}a{} = 1", "abs(".repeat(30), ")".repeat(30)), "the limit is 262144"),
        (&format!("{}a = 1", "cast(".repeat(60)), "cannot read the filter"),
        (&format!("{}a = 1", "position(".repeat(60)), "cannot read the filter"),
        (&format!("{}a = 1", "CASE WHEN ".repeat(60)), "cannot read the filter"),
        (&format!("a = 7.{}1", "0".repeat(40)), "the limit is 38"),
    ]);
}

#[test]
fn malformed_expressions_are_errors() {
    let sample = sample();
    let column = |name| Op::Column(sample.schema.find(name).unwrap().id);
    let truth = || Op::Literal(true.into());
    let equal = || Op::Compare(Comparison::Equal);
    for ops in [
        vec![],
        vec![Op::Not],
        vec![truth(), truth()],
        vec![column("a")],
        vec![Op::Column(ColumnId(999))],
        vec![column("a"), column("zip"), equal()],
        vec![column("a"), column("Date"), equal()],
        vec![column("f"), Op::Literal(f64::NAN.into()), equal()],
        vec![column("a"), Op::In(DataType::Date, Set::Numbers([1].into()))],
        vec![column("zip"), Op::In(DataType::Text, Set::Numbers([1].into()))],
        vec![column("Date"), column("Date"), Op::Arithmetic(Arithmetic::Add), Op::IsNull],
        vec![truth(), Op::Otherwise],
        vec![truth(), column("a"), column("f"), Op::Choose, Op::IsNull],
    ] {
        let refusal = evaluate_filter(&Expr::new(ops.clone()), &sample.rows).unwrap_err();
        assert!(refusal.0.contains("malformed"), "{ops:?} gave {refusal}");
    }
}

#[test]
fn arbitrary_steps_give_an_answer_or_an_error() {
    let rows = sample().rows.with(ColumnId::HEAD, Arc::new(UInt64Array::from(vec![0; 5])));
    let mut leaves: Vec<_> = rows.columns().iter().map(|(id, _)| Op::Column(*id)).collect();
    let mut steps = vec![Op::And, Op::Or, Op::Not, Op::Guard(true), Op::IsNull, Op::Is(false)];
    for scale in [0, 20, 38, 39, 128, 255] {
        leaves
            .extend([i128::MIN, -1, 0, i128::MAX].map(|units| Op::Literal(Decimal { units, scale }.into())));
        leaves.push(Op::Null(DataType::Decimal { scale }));
    }
    let odd = [Value::Null, Value::Json("{".into()), Value::Date(i32::MIN), Value::Timestamp(i64::MAX)];
    leaves.extend(odd.into_iter().chain([f64::MAX.into(), i64::MIN.into(), true.into()]).map(Op::Literal));
    for data_type in [DataType::Bool, DataType::Int, DataType::Float, DataType::Text, DataType::Json] {
        leaves.push(Op::Null(data_type));
        steps.extend([Set::Numbers([0].into()), Set::Texts([].into())].map(|set| Op::In(data_type, set)));
    }
    steps.extend([true, false].map(|ignore_case| Op::Like { pattern: "%\\".into(), ignore_case }));
    for _ in 0..3 {
        use Arithmetic::*;
        steps.extend([Add, Subtract, Multiply, Divide, Remainder].map(Op::Arithmetic));
        steps.extend([Comparison::Equal, Comparison::Less].map(Op::Compare));
    }
    steps.extend([Op::Otherwise, Op::Choose]);
    {
        use Function::*;
        let mut functions =
            vec![Lower, Length, Substring, Concat, Extract(Field::Week), Truncate(Field::Week)];
        functions.extend([i8::MIN, -38, 38].map(|places| Round(Rounding::Ceiling, places)));
        functions.extend(
            [(i32::MIN, 0), (0, i64::MAX)]
                .map(|(months, microseconds)| Shift(Interval { months, microseconds })),
        );
        let types = ["bool", "int", "float", "decimal(38)", "text", "date", "timestamp", "json"]
            .map(|name| name.parse().unwrap());
        functions.extend(types.map(|to| Cast { to, digits: 38 }));
        functions.extend(
            [(200, 0), (0, 200)].map(|(scale, digits)| Cast { to: DataType::Decimal { scale }, digits }),
        );
        steps.extend(functions.into_iter().map(Op::Call));
    }
    let mut rng = Rng::with_seed(1);
    let mut answered = 0;
    for _ in 0..300_000 {
        let count = rng.usize(1..4);
        let sources =
            std::iter::repeat_n(&leaves, count).chain(std::iter::repeat_n(&steps, rng.usize(..=count)));
        let ops = sources.map(|source| rng.choice(source).unwrap().clone()).collect();
        let rows = rows.slice(rng.usize(..=5)..5);
        if let Ok(passed) = evaluate_filter(&Expr::new(ops), &rows) {
            assert_eq!(passed.len(), rows.len());
            answered += 1;
        }
    }
    assert!(answered > 2_000, "only {answered} were well formed");
}
