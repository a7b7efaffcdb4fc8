mod examples;
mod reference;
mod refusals;

use ninecell_model::expr::Expr;
use ninecell_model::{Batch, ColumnBuilder, DataType, InputError, Schema, Value, codec};

use super::{evaluate_filter, parse_filter};

/// A few rows, in columns that are given as text. `~` is NULL.
pub(crate) struct Fixture {
    pub(crate) schema: Schema,
    pub(crate) rows: Batch,
}

impl Fixture {
    fn new(columns: &[(&str, &str, Vec<&str>)]) -> Self {
        let attributes = columns.iter().map(|(name, data_type, _)| (*name, data_type.parse().unwrap()));
        let schema = Schema::points(("id", DataType::Int), attributes).unwrap();
        let arrays = columns.iter().map(|(name, _, fields)| {
            let column = schema.find(name).unwrap();
            let mut builder = ColumnBuilder::new(column.data_type, fields.len());
            for &field in fields {
                let pushed = if field == "~" { builder.push(&Value::Null) } else { builder.push_text(field) };
                pushed.unwrap();
            }
            (column.id, builder.finish())
        });
        let rows = Batch::new(columns[0].2.len(), arrays.collect());
        Self { schema, rows }
    }

    /// The rows that pass, after the filter has been through the wire encoding.
    fn run(&self, text: &str) -> Result<Vec<usize>, InputError> {
        let filter: Expr = codec::decode(&codec::encode(&parse_filter(text, &self.schema)?)).unwrap();
        let passed = evaluate_filter(&filter, &self.rows.select(&filter.columns()))?;
        assert_eq!(passed.len(), self.rows.len());
        Ok(passed.set_indices().collect())
    }
}

pub(crate) fn sample() -> Fixture {
    let nines = "9".repeat(38);
    Fixture::new(&[
        ("a", "int", vec!["7", "8", "-7", "0", "~"]),
        ("b", "int", vec!["2", "0", "2", "~", "0"]),
        (
            "big",
            "int",
            vec!["9007199254740992", "9007199254740993", "9223372036854775807", "-9223372036854775808", "~"],
        ),
        ("f", "float", vec!["0.1", "-0.0", "9007199254740992", "9223372036854775808", "~"]),
        ("price", "decimal(2)", vec!["0.10", "0.30", "-1.25", "7.00", "~"]),
        ("wide", "decimal(0)", vec![&nines, "1", "0", "-1", "~"]),
        ("zip", "text", vec!["00501", "50%", "Émile", "it's\na_b", "~"]),
        ("ok", "bool", vec!["true", "false", "true", "false", "~"]),
        ("Date", "date", vec!["2024-01-01", "2024-01-02", "1969-12-31", "2024-01-01", "~"]),
        ("at", "timestamp", vec!["2024-01-01", "2024-01-01 12:00", "1969-12-31 00:00:01", "~", "~"]),
        ("doc", "json", vec!["{}", "[1]", "~", "~", "~"]),
        ("interval", "int", vec!["1", "2", "3", "4", "5"]),
        ("größe (m)", "int", vec!["1", "2", "3", "4", "5"]),
    ])
}
