use std::cmp::Ordering;

use super::{TYPES, array, for_seeds, values};
use crate::{Batch, Column, ColumnId, DataType, Decimal, Family, KeyPart, Schema, Value};

/// A schema whose first `leading` columns lead the row key. The rest are the id.
fn schema(columns: &[(DataType, Vec<Value>)], leading: usize) -> Schema {
    let ids: Vec<_> = (0..columns.len() as u16).map(ColumnId).collect();
    let named =
        ids.iter().zip(columns).map(|(&id, &(data_type, _))| Column { id, name: id.to_string(), data_type });
    let parts = ids[..leading].iter().copied().map(KeyPart::Column).collect();
    let families = vec![Family { name: "all".into(), columns: ids.clone() }];
    (named.collect(), ids[leading..].to_vec(), None, parts, families, None).try_into().unwrap()
}

/// Rows with their id keys, and with their row keys.
fn keyed(columns: &[(DataType, Vec<Value>)], leading: usize) -> (Batch, Batch) {
    let schema = schema(columns, leading);
    let arrays = columns.iter().map(|(data_type, values)| array(*data_type, values));
    let rows = Batch::new(columns[0].1.len(), schema.column_ids().into_iter().zip(arrays).collect());
    let by_id = schema.with_id_keys(rows);
    (by_id.clone(), schema.with_row_keys(by_id).unwrap())
}

fn order(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Int(a), Value::Int(b)) | (Value::Timestamp(a), Value::Timestamp(b)) => a.cmp(b),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b).unwrap(),
        (Value::Decimal(a), Value::Decimal(b)) => a.units.cmp(&b.units),
        (Value::Text(a), Value::Text(b)) | (Value::Json(a), Value::Json(b)) => a.cmp(b),
        (Value::Date(a), Value::Date(b)) => a.cmp(b),
        _ => (*a != Value::Null).cmp(&(*b != Value::Null)),
    }
}

#[test]
fn keys_sort_as_their_values_do() {
    const ROWS: usize = 30;
    for_seeds(1_500, |rng| {
        let mut columns = Vec::new();
        for _ in 0..rng.usize(1..=4) {
            let (data_type, distinct) = (rng.choice(TYPES).unwrap(), rng.usize(1..=ROWS));
            // Repeats make the later columns decide.
            let pool = values(rng, data_type, distinct);
            columns.push((data_type, (0..ROWS).map(|row| pool[row % distinct].clone()).collect::<Vec<_>>()));
        }
        let leading = rng.usize(..columns.len());
        let (by_id, by_row) = keyed(&columns, leading);
        let (id_keys, row_keys, schema) = (by_id.keys(), by_row.keys(), schema(&columns, leading));
        let ids = schema.ids(&by_id);
        for (a, b) in (0..ROWS).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let from = |first: usize| {
                columns[first..]
                    .iter()
                    .fold(Ordering::Equal, |so_far, (_, own)| so_far.then(order(&own[a], &own[b])))
            };
            assert_eq!(row_keys.get(a).cmp(&row_keys.get(b)), from(0), "rows {a} and {b} of {columns:?}");
            assert_eq!(ids.value(a).cmp(ids.value(b)), from(leading), "{columns:?}");
            if leading > 0 {
                assert_eq!(id_keys.get(a).tail, ids.value(a));
                assert_eq!(id_keys.heads[a] == id_keys.heads[b], from(leading).is_eq(), "{columns:?}");
            }
            let [previous, key] = [a, b].map(|row| row_keys.get(row).to_key());
            if previous < key {
                let separator = schema.separator(schema.queried_kind(), &previous, &key);
                assert!(previous < separator && separator <= key, "rows {a} and {b} of {columns:?}");
            }
        }
        for row in 0..ROWS {
            let mut values = schema.values_of(&row_keys.get(row).to_key());
            values.resize(columns.len(), Value::Null);
            assert!(
                values
                    .iter()
                    .zip(&columns)
                    .all(|(value, (_, own))| value.to_string() == own[row].to_string() || *value == own[row])
            );
        }
        assert!(row_keys.order().is_sorted_by_key(|&row| (row_keys.get(row as usize), row)));
    });
}

#[test]
fn the_bytes_of_values_are_pinned() {
    let cases: [(Value, &[u8]); 13] = [
        (0.into(), &[0x80]),
        ((-1).into(), &[0x7f]),
        (256.into(), &[0x82, 1, 0]),
        ((-257).into(), &[0x7d, 0xfe, 0xff]),
        (i64::MIN.into(), &[0x77, 0x80, 0, 0, 0, 0, 0, 0, 0]),
        (true.into(), &[0x81, 1]),
        ((-0.0).into(), &[0x80]),
        (1.0.into(), &[0x88, 0x3f, 0xf0, 0, 0, 0, 0, 0, 0]),
        ((-1.0).into(), &[0x77, 0xc0, 0x10, 0, 0, 0, 0, 0, 0]),
        (Decimal { units: 150, scale: 2 }.into(), &[0x81, 150]),
        ("a\0".into(), &[1, b'b', 1, 0]),
        (Value::Date(2), &[0x81, 2]),
        (Value::Timestamp(-2), &[0x7e, 0xfe]),
    ];
    for (value, expected) in cases {
        let columns = [(value.data_type().unwrap(), vec![value.clone()])];
        assert_eq!(schema(&columns, 0).ids(&keyed(&columns, 0).0).value(0), expected, "{value:?}");
    }
}

#[test]
fn heads_are_pinned() {
    let (_, by_row) =
        keyed(&[(DataType::Text, vec![Value::Null, "abcdef".into()]), (DataType::Int, vec![7.into(); 2])], 1);
    let keys = [0, 1].map(|row| by_row.keys().get(row)).map(|key| (key.head, key.tail));
    assert_eq!(keys, [(0x0081_0700_0000_0000, &[][..]), (0x0162_6364_6566_6700, &[0x81, 7])]);

    let schema = Schema::points(("id", DataType::Int), []).unwrap();
    let fields = [Value::Int(7), 38.198505253.into(), 0.497818518.into()];
    let arrays = fields.map(|value| array(value.data_type().unwrap(), &[value]));
    let by_id = schema.with_id_keys(Batch::new(1, schema.column_ids().into_iter().zip(arrays).collect()));
    assert_eq!(by_id.keys().heads, [0xd283_9283_a583_fd8b]);
    let by_row = schema.with_row_keys(by_id).unwrap();
    assert_eq!((by_row.keys().heads[0], by_row.keys().get(0).tail), (0xc28a_4d93_b20a_22f8, &[0x81, 7][..]));
}
