//! Random filters against an evaluator that takes a row at a time and shares no code with the real one.
//!
//! Each generator returns a filter's text together with its value in every row.

use std::cmp::Ordering;

use fastrand::Rng;

use super::Fixture;

const ROWS: usize = 70;

#[derive(Debug, Clone, PartialEq)]
enum Datum {
    Null,
    /// Evaluating the row is an error.
    Fault,
    Bool(bool),
    Int(i64),
    /// Units and places.
    Exact(i128, u32),
    Float(f64),
    Text(String),
    /// Hours since the start of 2024.
    Time(u32),
}
use Datum::*;

/// The name, the type and the values of each column. The values also serve as literals.
const COLUMNS: [(&str, &str, &[&str]); 11] = [
    ("i", "int", &["0", "1", "-1", "2", "7", "-8"]),
    ("j", "int", &["3", "7", "-2", "100"]),
    ("huge", "int", &["9007199254740992", "9007199254740993", "9223372036854775807", "-9223372036854775807"]),
    ("f", "float", &["0.0", "-0.0", "0.1", "7.5", "-8.0", "2.0"]),
    ("d", "decimal(2)", &["0.00", "0.10", "7.50", "-8.00", "1.25"]),
    ("e", "decimal(3)", &["0.100", "0.101", "7.499", "2.000"]),
    ("s", "text", &["", "a", "ab", "Ab", "a%", "é", "Éab", "b_a", "aab"]),
    ("t", "text", &["a", "b", "ab", "a\\b"]),
    ("day", "date", &["2024-01-01", "2024-01-02", "2024-01-03"]),
    ("at", "timestamp", &["2024-01-01 00:00", "2024-01-01 23:00", "2024-01-02 00:00", "2024-01-02 01:00"]),
    ("ok", "bool", &["true", "false"]),
];

fn read(data_type: &str, text: &str) -> Datum {
    match data_type {
        _ if text == "~" => Null,
        "bool" => Bool(text == "true"),
        "int" => Int(text.parse().unwrap()),
        "float" => Float(text.parse().unwrap()),
        "text" => Text(text.into()),
        "date" | "timestamp" => {
            let number = |at: usize| text.get(at..at + 2).map_or(0, |digits| digits.parse().unwrap());
            Time((number(8) - 1) * 24 + number(11))
        }
        _ => Exact(text.replace('.', "").parse().unwrap(), text.split_once('.').unwrap().1.len() as u32),
    }
}

impl Datum {
    fn exact(&self) -> Option<(i128, u32)> {
        match *self {
            Int(whole) => Some((whole.into(), 0)),
            Exact(units, places) => Some((units, places)),
            _ => None,
        }
    }

    fn float(&self) -> f64 {
        match (self, self.exact()) {
            (Float(number), _) => *number,
            (_, exact) => exact.map(|(units, places)| format!("{units}e-{places}").parse().unwrap()).unwrap(),
        }
    }
}

/// The units of two exact numbers at the places of the finer one.
fn common(a: &Datum, b: &Datum) -> Option<(i128, i128, u32)> {
    let ((a, a_places), (b, b_places)) = (a.exact()?, b.exact()?);
    let places = a_places.max(b_places);
    Some((a * 10i128.pow(places - a_places), b * 10i128.pow(places - b_places), places))
}

fn strict(a: &Datum, b: &Datum, known: impl FnOnce() -> Datum) -> Datum {
    match (a, b) {
        (Fault, _) | (_, Fault) => Fault,
        (Null, _) | (_, Null) => Null,
        _ => known(),
    }
}

fn compare(a: &Datum, op: &str, b: &Datum) -> Datum {
    strict(a, b, || {
        let order = match (a, b, common(a, b)) {
            (Bool(a), Bool(b), _) => a.cmp(b),
            (Text(a), Text(b), _) => a.cmp(b),
            (Time(a), Time(b), _) => a.cmp(b),
            (.., Some((a, b, _))) => a.cmp(&b),
            // No float here is large enough for the rounding of an int to matter.
            _ => a.float().partial_cmp(&b.float()).unwrap(),
        };
        Bool(op.contains(match order {
            Ordering::Less => '<',
            Ordering::Equal => '=',
            Ordering::Greater => '>',
        }))
    })
}

fn calculate(a: &Datum, op: char, b: &Datum) -> Datum {
    macro_rules! apply {
        ($a:expr, $b:expr) => {
            match op {
                '+' => $a + $b,
                '-' => $a - $b,
                '*' => $a * $b,
                '/' => $a / $b,
                _ => $a % $b,
            }
        };
    }
    strict(a, b, || match (a, b, common(a, b)) {
        _ if "/%".contains(op) && b.float() == 0.0 => Fault,
        (Int(_), Int(_), Some((a, b, _))) => apply!(a, b).try_into().map_or(Fault, Int),
        (.., Some((a, b, places))) if op == '/' => {
            let places = places.max(12);
            let doubled = 2 * a * 10i128.pow(places) / b;
            Exact((doubled + doubled.signum()) / 2, places)
        }
        (.., Some(_)) if op == '*' => {
            let ((a, a_places), (b, b_places)) = (a.exact().unwrap(), b.exact().unwrap());
            Exact(a * b, a_places + b_places)
        }
        (.., Some((a, b, places))) => Exact(apply!(a, b), places),
        _ => Float(apply!(a.float(), b.float())),
    })
}

/// OR if `decisive` is true, and otherwise AND.
fn connect(a: &Datum, decisive: bool, b: &Datum) -> Datum {
    match (a, b) {
        (Bool(a), _) if *a == decisive => Bool(decisive),
        (Fault, _) => Fault,
        (_, Bool(b)) if *b == decisive => Bool(decisive),
        _ => strict(a, b, || Bool(!decisive)),
    }
}

fn like(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        (['%', rest @ ..], _) => (0..=text.len()).any(|skipped| like(rest, &text[skipped..])),
        (['_', rest @ ..], [_, text @ ..]) => like(rest, text),
        (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [found, text @ ..]) => {
            wanted == found && like(rest, text)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}

#[derive(Clone)]
struct Case(String, Vec<Datum>);

impl Case {
    fn map(&self, text: String, f: impl Fn(&Datum) -> Datum) -> Case {
        Case(format!("({text})"), self.1.iter().map(f).collect())
    }

    fn zip(&self, op: impl std::fmt::Display, other: &Case, f: impl Fn(&Datum, &Datum) -> Datum) -> Case {
        Case(
            format!("({} {op} {})", self.0, other.0),
            self.1.iter().zip(&other.1).map(|(a, b)| f(a, b)).collect(),
        )
    }

    fn compare(&self, op: &str, other: &Case) -> Case {
        self.zip(op, other, |a, b| compare(a, op, b))
    }

    fn connect(&self, decisive: bool, other: &Case) -> Case {
        self.zip(if decisive { "OR" } else { "AND" }, other, |a, b| connect(a, decisive, b))
    }
}

struct Generator {
    rng: Rng,
    fields: Vec<Vec<&'static str>>,
}

impl Generator {
    /// A column, a literal or NULL, from these places in `COLUMNS`.
    fn leaf(&mut self, places: &[usize]) -> Case {
        let place = *self.rng.choice(places).unwrap();
        let (name, data_type, values) = COLUMNS[place];
        let value = self.rng.choice(values).unwrap();
        let (text, datum) = match (self.rng.u8(..16), data_type) {
            (0, _) => ("NULL".into(), Null),
            (1..9, _) => {
                return Case(name.into(), self.fields[place].iter().map(|f| read(data_type, f)).collect());
            }
            (_, "text") => (format!("'{value}'"), read(data_type, value)),
            (_, "date" | "timestamp") => (format!("{data_type} '{value}'"), read(data_type, value)),
            (_, "float") => (value.to_string(), read("decimal", value)),
            _ => (value.to_string(), read(data_type, value)),
        };
        Case(text, vec![datum; ROWS])
    }

    /// Large ints meet only ints, as the reference does not follow the bounds of the other types.
    fn number(&mut self, places: &[usize], depth: u8) -> Case {
        match self.rng.choice("+-*/%n......".chars().collect::<Vec<_>>()).filter(|_| depth > 0) {
            None | Some('.') => self.leaf(places),
            Some('n') => {
                let a = self.number(places, depth - 1);
                a.map(format!("- {}", a.0), |a| calculate(&Int(0), '-', a))
            }
            Some(op) => {
                let (a, b) = (self.number(places, depth - 1), self.number(places, depth - 1));
                a.zip(op, &b, |a, b| calculate(a, op, b))
            }
        }
    }

    fn value(&mut self, kind: u8, depth: u8) -> Case {
        match kind {
            0 => self.number(&[0, 1, 2], depth),
            1 | 2 => self.number(&[0, 1, 3, 4, 5], depth),
            3 => self.leaf(&[0, 2, 3, 4]),
            4 => self.leaf(&[6, 7]),
            5 => self.leaf(&[8, 9]),
            _ => self.condition(depth),
        }
    }

    fn condition(&mut self, depth: u8) -> Case {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(&[10]) };
        let (kind, flag, negated) = (self.rng.u8(..7), self.rng.bool(), self.rng.bool());
        let not = if negated { "NOT" } else { "" };
        let negate = |a: &Datum| if let Bool(a) = a { Bool(*a != negated) } else { a.clone() };
        let is = |a: &Datum, wanted| if *a == Fault { Fault } else { Bool((*a == wanted) != negated) };
        let a = self.value(kind, depth.min(2));
        match self.rng.u8(..11) {
            0..3 => self.condition(depth).connect(flag, &self.condition(depth)),
            3..5 => {
                let op = self.rng.choice(["=", "<>", "<", "<=", ">", ">="]).unwrap();
                a.compare(op, &self.value(kind, depth.min(2)))
            }
            5 => a.map(format!("{} IS {not} NULL", a.0), |a| is(a, Null)),
            6 => {
                let a = self.condition(depth);
                a.map(format!("{} IS {not} {flag}", a.0), |a| is(a, Bool(flag)))
            }
            7 => {
                let a = self.condition(depth);
                a.map(format!("{not} {}", a.0), negate)
            }
            8 => {
                let (low, high) = (self.value(kind, 1), self.value(kind, 1));
                let both = a.compare(">=", &low).connect(false, &a.compare("<=", &high));
                both.map(format!("{} {not} BETWEEN {} AND {}", a.0, low.0, high.0), negate)
            }
            9 => {
                let items: Vec<_> = (0..self.rng.u8(1..5)).map(|_| self.value(kind, 0)).collect();
                let any = items.iter().map(|item| a.compare("=", item)).reduce(|a, b| a.connect(true, &b));
                let list: Vec<_> = items.into_iter().map(|item| item.0).collect();
                any.unwrap().map(format!("{} {not} IN ({})", a.0, list.join(", ")), negate)
            }
            _ => {
                let symbols = ['%', '%', '%', '_', 'a', 'a', 'b', 'A', 'é', '\\'];
                let pattern: String =
                    (0..self.rng.u8(..5)).map(|_| self.rng.choice(symbols).unwrap()).collect();
                let fold =
                    |text: &str| if flag { text.to_lowercase() } else { text.into() }.chars().collect();
                let (a, folded): (_, Vec<_>) = (self.leaf(&[6, 7]), fold(&pattern));
                a.map(format!("{} {not} {} '{pattern}'", a.0, if flag { "ILIKE" } else { "LIKE" }), |a| {
                    match a {
                        Text(text) => Bool(like(&folded, &fold(text)) != negated),
                        _ => Null,
                    }
                })
            }
        }
    }
}

#[test]
fn random_filters_agree_with_a_row_at_a_time() {
    let (mut selective, mut faulty) = (0, 0);
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut column = |values: &[&'static str]| {
            let null_share = rng.choice([0.0, 0.2]).unwrap();
            (0..ROWS)
                .map(|_| if rng.f64() < null_share { "~" } else { rng.choice(values).unwrap() })
                .collect()
        };
        let fields: Vec<Vec<_>> = COLUMNS.iter().map(|(.., values)| column(values)).collect();
        let columns = COLUMNS.iter().zip(&fields).map(|(own, fields)| (own.0, own.1, fields.clone()));
        let mut fixture = Fixture::new(&columns.collect::<Vec<_>>());
        let (all, mut generator) = (fixture.rows.clone(), Generator { rng, fields });
        for round in 0..200 {
            let Case(text, values) = generator.condition(1 + round % 4);
            let start = generator.rng.usize(..=ROWS);
            let values = &values[start..];
            fixture.rows = all.slice(start..ROWS);
            let found = fixture.run(&text);
            if values.contains(&Fault) {
                let is_fault = |refusal: &str| ["division by zero", "arithmetic overflow"].contains(&refusal);
                assert!(found.as_ref().is_err_and(|refusal| is_fault(&refusal.0)), "{text} gave {found:?}");
                faulty += 1;
            } else {
                let expected: Vec<_> = (0..values.len()).filter(|&row| values[row] == Bool(true)).collect();
                selective += usize::from((1..values.len()).contains(&expected.len()));
                assert_eq!(found, Ok(expected), "seed {seed}: {text}");
            }
        }
    }
    assert!(selective > 8_000 && faulty > 200, "{selective} were selective, and {faulty} faulty");
}
