//! Cases whose answers were worked out from the rules.

use super::sample;
use crate::expr::limits::{NESTING_MAX, OPERATORS_MAX};
use crate::parse_filter;

#[track_caller]
fn check(cases: &[(&str, &[usize])]) {
    let sample = sample();
    for (text, rows) in cases {
        assert_eq!(sample.run(text).as_deref(), Ok(*rows), "{text:.200}");
    }
}

#[test]
fn names_match_in_any_case_and_may_be_keywords() {
    check(&[
        ("A=7", &[0]),
        ("a<-1", &[2]),
        ("a%interval!=0", &[2]),
        ("\"GRÖßE (m)\" > 4", &[4]),
        ("interval - 1 = 2", &[2]),
        ("date = DATE '2024-01-02'", &[1]),
        ("date IN ('1969-12-31') -- a comment", &[2]),
        ("doc IS NOT NULL AND doc LIKE '[%'", &[1]),
    ]);
}

#[test]
fn logic_has_three_values() {
    check(&[
        ("ok", &[0, 2]),
        ("NOT ok", &[1, 3]),
        ("ok IS NOT TRUE", &[1, 3, 4]),
        ("NOT (ok AND b = 2)", &[1, 3, 4]),
        ("NOT a = 7 AND ok OR a = 8", &[1, 2]),
        ("a IN (7, NULL)", &[0]),
        ("a NOT IN (7, NULL)", &[]),
        ("a NOT IN (7.5)", &[0, 1, 2, 3]),
        ("a NOT BETWEEN NULL AND 7", &[1]),
        ("NULL", &[]),
        ("NULL IS NULL AND 1 < 2", &[0, 1, 2, 3, 4]),
    ]);
}

#[test]
fn numbers_compare_exactly() {
    check(&[
        ("a > 7.5", &[1]),
        ("a = 7.000000000000000000000000000000000000000000", &[0]),
        ("a < 1e-300", &[2, 3]),
        ("big = 9007199254740993", &[1]),
        ("big = 9007199254740993.0", &[1]),
        ("big > 9007199254740992.5", &[1, 2]),
        ("big < 9223372036854775808", &[0, 1, 2, 3]),
        ("big = -9223372036854775808", &[3]),
        ("big BETWEEN -9223372036854775809 AND 1e300", &[0, 1, 2, 3]),
        ("f > 9223372036854775807 + 0 * a", &[3]),
        ("f < 9007199254740993 + 0 * a", &[0, 1, 2]),
        ("price > 0.25::float AND price IN (0.3::float, 7)", &[1, 3]),
        ("f = 0.1", &[0]),
        ("f = 0 AND f >= 0 AND f IN (0, 5) AND f = -f", &[1]),
        ("f = price", &[0]),
        ("price > 0.299", &[1, 3]),
        ("price = 0.301", &[]),
        ("price IN (0.1, 0.301, 7, 1e50)", &[0, 3]),
        ("wide < 1e38", &[0, 1, 2, 3]),
        ("wide > 0.00000000000000000000000000000000000001", &[0, 1]),
    ]);
}

#[test]
fn a_date_is_its_first_instant() {
    check(&[
        ("date = at", &[0]),
        ("date < at", &[2]),
        ("date >= '2024-01-01 00:00:01'", &[1]),
        ("date IN ('2024-01-02T00:00Z', TIMESTAMP '2024-01-01 12:00')", &[1]),
        ("at = '2024-01-01T14:00+02:00'", &[1]),
        ("at <= DATE '2024-01-01'", &[0, 2]),
        ("'2024-01-01 06:00' BETWEEN at AND date", &[]),
        ("'1969-12-31' BETWEEN date AND at", &[2]),
    ]);
}

#[test]
fn arithmetic_truncates_ints_and_respects_guards() {
    check(&[
        ("a / 2 = -3 AND a % 2 = -1", &[2]),
        ("a / 2.0 = 3.5", &[0]),
        ("price / 3 = 0.1", &[1]),
        ("price + 0.2 = 0.3", &[0]),
        ("big % -1 = 0", &[0, 1, 2, 3]),
        ("b <> 0 AND a / b > 1", &[0]),
        ("b = 0 OR (ok AND NOT f / b < 1)", &[1, 2, 4]),
        ("FALSE AND 1 / 0 = 1", &[]),
    ]);
}

#[test]
fn constants_are_folded_before_they_take_a_type() {
    let schema = sample().schema;
    for (text, folded) in [
        ("date <= date '1998-12-01' - interval '90' day (3)", "date <= '1998-09-02'"),
        ("date < date '1994-01-31' + interval '1 year 1 month'", "date < '1995-02-28'"),
        ("date < interval '1' year + date '1994-01-01'", "date < '1995-01-01'"),
        ("price BETWEEN .06 - 0.01 AND .06 + 0.01", "price >= 0.05 AND price <= 0.07"),
        ("zip = upper('a') || length('bc')", "zip = 'A2'"),
    ] {
        assert_eq!(parse_filter(text, &schema).unwrap(), parse_filter(folded, &schema).unwrap(), "{text}");
    }
}

#[test]
fn patterns_match_characters() {
    check(&[
        ("zip LIKE '%50%'", &[0, 1]),
        (r"zip LIKE '50\%'", &[1]),
        ("zip LIKE '_mile'", &[2]),
        ("zip LIKE 'é%'", &[]),
        ("zip ILIKE 'éM%'", &[2]),
        (r"zip NOT LIKE 'it''s_a\_%'", &[0, 1, 2]),
    ]);
}

#[test]
fn the_largest_filters_fit_a_small_stack() {
    let list = |item: fn(usize) -> String| (0..10_000).map(item).collect::<Vec<_>>().join(", ");
    let run = move || {
        let levels = NESTING_MAX / 2 - 2;
        check(&[
            (&format!("a IN ({})", list(|n| format!("-{n}"))), &[2, 3]),
            (&format!("date IN ({})", list(|n| format!("DATE '{n:04}-01-02'"))), &[1]),
            (&format!("{}a = 8", "a = 7 OR ".repeat(OPERATORS_MAX / 2 - 1)), &[0, 1]),
            (&format!("a{} = 0", " + a".repeat(OPERATORS_MAX - 1)), &[3]),
            (&format!("{}ok{}", "ok AND (".repeat(levels), ")".repeat(levels)), &[0, 2]),
        ]);
        // The parser drops the first of these itself, and the second is printed in its refusal.
        for ending in ["+", ""] {
            assert!(sample().run(&format!("a{} {ending}", " + a".repeat(OPERATORS_MAX - 1))).is_err());
        }
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}
