use super::{TYPES, for_seeds, identical, value};
use crate::{DataType, Decimal, Value};

#[test]
fn values_are_read_back_from_their_text() {
    for_seeds(50_000, |rng| {
        let (data_type, spread) = (rng.choice(TYPES).unwrap(), rng.u32(..72).min(63));
        let value = value(rng, data_type, spread);
        let found = data_type.parse(&value.to_string());
        assert!(found.as_ref().is_ok_and(|found| identical(found, &value)), "{value:?} gave {found:?}");
    });
}

#[test]
fn types_are_read_back_from_their_names() {
    for data_type in TYPES {
        assert_eq!(data_type.to_string().to_uppercase().parse(), Ok(data_type));
    }
    for name in ["", "integer", "decimal", "decimal(39)", "decimal(-1)", "decimal(10,2)"] {
        assert!(name.parse::<DataType>().is_err(), "{name}");
    }
}

#[test]
fn other_spellings_are_understood() {
    for (data_type, text, expected) in [
        ("bool", " TRUE ", "true"),
        ("int", "+007", "7"),
        ("float", "1E4", "10000"),
        ("decimal(2)", "-.5", "-0.50"),
        ("decimal(2)", "3.", "3.00"),
        ("decimal(2)", "1.2500", "1.25"),
        ("decimal(2)", "1.250000000000000000000000000000000000000000", "1.25"),
        ("decimal(0)", "+.0", "0"),
        ("date", "2024-2-9", "2024-02-09"),
        ("timestamp", "2024-02-29 1:02:03.000004", "2024-02-29T01:02:03.000004Z"),
        ("timestamp", "2024-02-29", "2024-02-29T00:00:00Z"),
        ("timestamp", "2024-02-29 01:02", "2024-02-29T01:02:00Z"),
        ("timestamp", "2024-02-29t01:02:03.5z", "2024-02-29T01:02:03.500Z"),
        ("timestamp", "2024-02-29 01:02:03 UTC", "2024-02-29T01:02:03Z"),
        ("timestamp", "2024-02-29T01:02:03+05:30", "2024-02-28T19:32:03Z"),
        ("timestamp", "2024-02-29 01:02:03 -0800", "2024-02-29T09:02:03Z"),
        ("timestamp", "2024-02-29 01:02+01", "2024-02-29T00:02:00Z"),
        ("timestamp", "1969-12-31 23:59:59.999999000", "1969-12-31T23:59:59.999999Z"),
        ("timestamp", "2016-12-31 23:59:60", "2017-01-01T00:00:00Z"),
    ] {
        let found = data_type.parse::<DataType>().unwrap().parse(text).map(|value| value.to_string());
        assert_eq!(found.as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn text_that_would_be_changed_or_guessed_at_is_refused() {
    let cases: [(&str, &[&str]); 7] = [
        ("bool", &["", "1", "yes"]),
        ("int", &["", "1.0", "1e3", "9223372036854775808", "1 2"]),
        ("float", &["", "NaN", "inf", "1e999", "1,5"]),
        (
            "decimal(2)",
            &["", ".", "-", "-.", "1.234", "1.-2", ".+2", "1.2.3", "1.2.0", "1e2", &"9".repeat(37)],
        ),
        (
            "date",
            &["", "24-01-02", "-024-01-02", "+024-01-02", "2023-02-29", "01/02/2024", "2024-01-02 00:00"],
        ),
        (
            "timestamp",
            &[
                "2024-01-02T",
                "2024-01-02 24:00",
                "2024-01-02 03:60",
                "2024-01-02 03:04:61",
                "2024-01-02 03:04.5",
                "2024-01-02 03:04:05.",
                "2024-01-02 03:04:05+01:",
                "2024-01-02 03:04:05+01:60",
                "2024-01-023",
                "2024-01-02 03:04:05 PST",
                "2024-01-02 03:04:05 PM",
                "2024-01-02 03:04:05+25:00",
                "2024-01-02 03:04:05.1234567",
                "2024-01-02 03:04:05.1234560001",
                "9999-12-31 23:00-02:00",
                "0000-01-01 00:00+02:00",
                "1704164645",
            ],
        ),
        ("json", &["", "{", "{} {}", "NaN"]),
    ];
    let accepted = cases.iter().flat_map(|(name, texts)| {
        texts.iter().filter_map(|text| Some((*text, name.parse::<DataType>().unwrap().parse(text).ok()?)))
    });
    assert_eq!(accepted.collect::<Vec<_>>(), []);
}

#[test]
fn conversions_lose_nothing() {
    let cents = |units| Value::Decimal(Decimal { units, scale: 2 });
    for (value, to, expected) in [
        (Value::Int(3), "decimal(2)", Some(cents(300))),
        (Value::Int(1 << 53), "float", Some(Value::Float(9_007_199_254_740_992.0))),
        (Value::Int((1 << 53) + 1), "float", None),
        (Value::Int(i64::MAX), "float", None),
        (Value::Float(3.0), "int", Some(Value::Int(3))),
        (Value::Float(3.5), "int", None),
        (Value::Float(2f64.powi(62)), "int", Some(Value::Int(1 << 62))),
        (Value::Float(2f64.powi(63)), "int", None),
        (Value::Float(0.1), "decimal(2)", Some(cents(10))),
        (Value::Float(1e-10), "decimal(10)", Some(Value::Decimal(Decimal { units: 1, scale: 10 }))),
        (Value::Float(f64::NAN), "decimal(2)", None),
        (cents(300), "int", Some(Value::Int(3))),
        (cents(350), "int", None),
        (cents(350), "float", Some(Value::Float(3.5))),
        (cents(10), "float", Some(Value::Float(0.1))),
        (cents(10i128.pow(20) + 1), "float", None),
        (Value::Date(1), "timestamp", Some(Value::Timestamp(86_400_000_000))),
        (Value::Text("7".into()), "int", None),
        (Value::Json("{".into()), "json", None),
        (Value::Null, "int", Some(Value::Null)),
    ] {
        assert_eq!(value.convert(to.parse().unwrap()).ok(), expected, "{value:?} as {to}");
    }
}
