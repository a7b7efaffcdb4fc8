//! Random queries, from a grammar. A letter in braces stands for any form of that kind.
//!
//! Only PostgreSQL sees what is in square brackets, which narrows an int or rounds a quotient to our twelve
//! places. Floats are short binary fractions, so that their sums do not depend on the order of the rows.

use fastrand::Rng;

/// The name, our type, PostgreSQL's type and the values of each column.
pub const COLUMNS: [(&str, &str, &str, &[&str]); 12] = [
    ("i", "int", "bigint", &["0", "1", "-1", "2", "7", "-8", "40"]),
    ("j", "int", "bigint", &["0", "3", "7", "-2"]),
    ("big", "int", "bigint", &["9007199254740993", "9223372036854775807", "-9223372036854775807", "5"]),
    ("f", "float", "float8", &["0", "-0", "0.5", "2.5", "-1.5", "7.25"]),
    ("d", "decimal(2)", "numeric(38, 2)", &["0", "0.05", "7.5", "-8.25", "1.35", "-0.5"]),
    (
        "wide",
        "decimal(3)",
        "numeric(38, 3)",
        &["123456789012345678901.235", "-9223372036854775.809", "0.101"],
    ),
    ("s", "text", "text", &["", "a", "ab", "Ab", "a%", "日本", "a longer text", "a longer text too"]),
    ("u", "text", "text", &["a", "B", "12", "-7"]),
    ("day", "date", "date", &["2024-01-31", "2024-02-29", "2023-01-01", "1969-12-31", "2020-12-31"]),
    (
        "ts",
        "timestamp",
        "timestamp",
        &["2024-01-31 00:00", "2024-03-31 23:59:59.5", "1969-12-31 06:07:08.000009"],
    ),
    ("ok", "bool", "bool", &["true", "false"]),
    ("doc", "json", "json", &["{}", "[1]"]),
];

/// Each kind, its leaves and its other forms, with `;` between them.
const GRAMMAR: [(char, &str, &str); 11] = [
    (
        'i',
        "i;j;i;id % 5;3;(-2);0",
        "{i} + {i};{i} - {i};{i} * {i};{i} / nullif({i}, 0);{i} % nullif({i}, 0);- {i};abs({i});\
        length({s});CASE WHEN j <> 0 THEN {i} / j ELSE {i} END;{D} - {D};d::int;f::int;{b}::int;big % 1000",
    ),
    (
        'd',
        "d;d;wide % 10;0.25;(-1.5)",
        "{d} + {d};{d} - {i};{d} * d;{i} * {d};round({d}, 1);round({d});floor({d});ceil({d});\
        abs({d});{d} % 0.7;CAST({d} AS decimal(30, 1));extract({p} FROM {t});extract(dow FROM {D});extract(doy FROM {D});\
        [round(](d + {i})[::numeric(80, 40)] / nullif(d - 1, 0)[, 12)];f::numeric(20, 1);coalesce(nullif({i}, 7), {d})",
    ),
    (
        'w',
        "wide;big;wide - big;wide * d;round(wide, -2);[round(]wide[::numeric(80, 40)] / 7[, 12)];extract(epoch FROM ts)",
        "{w} + {d}",
    ),
    (
        'f',
        "f;f;1.5::float",
        "{f} + {f};{f} * {i};{f} - 0.25;{f} / 4;round({f});floor({f});abs({f});{i}::float;date_part('month', {t})",
    ),
    (
        's',
        "s;u;s;'ab'::text",
        "{s} || {s};{s} || {i};lower({s});upper({s});substring({s} FROM {i}[::int] FOR 3);\
        substring({s}, 2);{i}::text;d::text;{D}::text;doc::text",
    ),
    ('D', "day;day;date '2024-01-31'", "{D} + ({i} % 400)[::int];{D} - 30;{t}::date"),
    (
        't',
        "ts;ts;day::timestamp;timestamp '2024-01-31 12:00'",
        "{t} + interval '1' month;{D} - interval '1 year 2 days';\
        {t} - interval '90 minutes';{D} + interval '13' month;date_trunc('{p}', {t})",
    ),
    (
        'b',
        "ok;i {c} 2;day {c} '2024-01-31';s {c} 'ab';id {c} 1500;lon {c} 20;d {c} 0.051;day IS NULL",
        "{b} AND {b};{b} OR {b};NOT {b};\
        {b} IS NOT TRUE;{i} {c} {d};{f} {c} {i};{w} {c} {d};{s} {c} {s};{D} {c} {t};day {c} {t};{d} BETWEEN {i} AND {d};\
        {i} IN (1, 7, {i});{s} NOT IN ('a', 'ab');{d} NOT IN (7.5, NULL);{s} LIKE 'a%';{s} ILIKE '_b%';{v} IS NULL;\
        {i} IS DISTINCT FROM {i} AND {b};{s} IS NOT DISTINCT FROM {s}",
    ),
    ('v', "{i};{d};{w};{f};{s};{D};{t};{b}", "{i};{d};{w};{f};{s};{D};{t};{b}"),
    (
        'a',
        "count(*)",
        "count(*);count({v});count(DISTINCT {v});sum({i});sum({d});sum({w});sum({f});avg({f});\
        [round(]avg({i}[::numeric(80, 40)])[, 12)];[round(]avg(wide[::numeric(80, 40)])[, 12)];min({i});max({w});min({f});\
        max({s});min({s});min({D});max({t});sum({d}) - count({v});coalesce(max({d}), min({i}))",
    ),
    ('e', "i / j;big + i;big * 2;d % j;1 / f;d::decimal(2, 2);wide::bigint", "i / j"),
];

pub struct Query {
    text: String,
    pub is_ordered: bool,
}

impl Query {
    pub fn ours(&self, table: &str) -> String {
        self.text.split(['[', ']']).step_by(2).collect::<String>().replace('$', table)
    }

    pub fn theirs(&self, table: &str) -> String {
        self.text.replace(['[', ']'], "").replace('$', table)
    }
}

pub struct Generator(pub Rng);

impl Generator {
    fn pick<'a>(&mut self, forms: &'a str) -> &'a str {
        self.0.choice(forms.split(';').collect::<Vec<_>>()).unwrap()
    }

    fn fill(&mut self, form: &str, depth: u8) -> String {
        let parts = form.split(['{', '}']).enumerate();
        parts
            .map(
                |(place, part)| {
                    if place % 2 == 0 { part.into() } else { self.kind(part.parse().unwrap(), depth) }
                },
            )
            .collect()
    }

    fn kind(&mut self, kind: char, depth: u8) -> String {
        let Some((_, leaves, forms)) = GRAMMAR.iter().find(|(own, ..)| *own == kind) else {
            let words =
                if kind == 'c' { "=;<>;<;<=;>;>=" } else { "year;quarter;month;week;day;hour;minute;second" };
            return self.pick(words).into();
        };
        let choices = "CASE WHEN {b} THEN {?} WHEN {b} THEN {?} END;CASE {i} WHEN 1 THEN {?} ELSE {?} END;coalesce({?}, {?});nullif({?}, {?})";
        let form = match self.0.u8(..8) {
            _ if depth == 0 => self.pick(leaves).into(),
            0 | 1 => self.pick(leaves).into(),
            2 if "idfsDtb".contains(kind) => self.pick(choices).replace('?', &kind.to_string()),
            _ => self.pick(forms).into(),
        };
        format!("({})", self.fill(&form, if kind == 'v' { depth } else { depth.saturating_sub(1) }))
    }

    pub fn query(&mut self) -> Query {
        let filter = self.pick("; WHERE {b}; WHERE {b}; WHERE {b} AND {b}");
        let rest = format!("FROM ${}", self.fill(filter, 2));
        if self.0.u8(..25) == 0 {
            // Each row that passes is computed, so it is certain whether this fails.
            let form = self.pick("{e};count({e});CASE WHEN {b} THEN {e} END");
            return Query { text: format!("SELECT {} {rest}", self.fill(form, 0)), is_ordered: false };
        }
        let (is_grouped, width) = (self.0.bool(), self.0.usize(1..5));
        let keys = if is_grouped { self.0.usize(..width) } else { width };
        let items: Vec<_> = (0..width)
            .map(|place| if place < keys { self.kind('v', 2) } else { self.kind('a', 3) })
            .collect();
        let named: Vec<_> =
            items.iter().enumerate().map(|(place, item)| format!("{item} AS c{place}")).collect();
        let mut text = format!("SELECT {}{} {rest}", self.pick(";;;DISTINCT "), named.join(", "));
        let mut name =
            |place: usize| if self.0.bool() { format!("c{place}") } else { (place + 1).to_string() };
        let (groups, mut order): (Vec<_>, Vec<_>) =
            ((0..keys).map(&mut name).collect(), (0..width).map(&mut name).collect());
        if is_grouped {
            if keys > 0 {
                text += &format!(" GROUP BY {}", groups.join(", "));
            }
            let having = self.pick(";; HAVING count(*) {c} 40; HAVING sum({i}) {c} 0 OR {a} IS NULL");
            text += &self.fill(having, 1);
        }
        // Every output is a key of the sort, so only equal rows can tie.
        let is_ordered = self.0.bool();
        if is_ordered {
            self.0.shuffle(&mut order);
            if !is_grouped && !text.starts_with("SELECT DISTINCT") && self.0.bool() {
                order.insert(0, self.pick("id;day;wide * i;s || u").into());
            }
            let order: Vec<_> = order
                .iter()
                .map(|key| format!("{key}{}{}", self.pick("; DESC"), self.pick(";; NULLS FIRST; NULLS LAST")))
                .collect();
            text += &format!(
                " ORDER BY {}{}",
                order.join(", "),
                self.pick("; LIMIT 1; LIMIT 20; LIMIT 300 OFFSET 7; OFFSET 2")
            );
        }
        Query { text, is_ordered }
    }
}
