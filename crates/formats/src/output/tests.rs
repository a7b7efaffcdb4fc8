use ninecell_client::DataType;

use super::*;

fn written<const N: usize>(format: &str, names: [&str; N], rows: &[[Value; N]]) -> String {
    let mut out = Vec::new();
    let mut writer = RowWriter::new(format.parse().unwrap(), &mut out, names);
    rows.iter().for_each(|row| writer.write_row(row, Point::new(10.0, -0.5).ok()).unwrap());
    writer.finish().unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn no_rows_still_give_a_header_or_an_empty_list() {
    assert_eq!(
        ["table", "CSV", "json", "jsonl", "geojson"].map(|format| written(format, ["id", "name"], &[])),
        [
            "id  name\n--  ----\n",
            "id,name\n",
            "[]\n",
            "",
            "{\"type\":\"FeatureCollection\",\"features\":[]}\n"
        ]
    );
}

#[test]
fn json_keeps_types_and_embeds_documents() {
    let values = [
        Value::Float(0.1 + 0.2),
        i64::MAX.into(),
        Value::Null,
        "a\"\n".into(),
        DataType::Decimal { scale: 2 }.parse("-1.5").unwrap(),
        Value::Date(2),
        Value::Json("{\r\n  \"a\": [1]\n}".into()),
    ];
    let expected = [
        "0.30000000000000004",
        "9223372036854775807",
        "null",
        r#""a\"\n""#,
        "-1.50",
        r#""1970-01-03""#,
        r#"{"a": [1]}"#,
    ];
    let objects = expected.map(|value| format!("{{\"v\":{value}}}"));
    let rows = values.map(|value| [value]);
    assert_eq!(written("jsonl", ["v"], &rows), objects.join("\n") + "\n");
    assert_eq!(written("json", ["v"], &rows), format!("[\n{}\n]\n", objects.join(",\n")));
}

#[test]
fn geojson_moves_the_position_into_the_geometry() {
    let text = written("geojson", ["id", "lon", "lat"], &[[7.into(), 10.0.into(), (-0.5).into()]]);
    let feature = serde_json::json!({
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": [10.0, -0.5]},
        "properties": {"id": 7},
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap()["features"][0], feature);
}

#[test]
fn an_unfinished_stream_is_not_json() {
    for format in [Format::Json, Format::Geojson] {
        let mut out = Vec::new();
        RowWriter::new(format, &mut out, ["id"]).write_row(&[1.into()], None).unwrap();
        assert!(serde_json::from_slice::<serde_json::Value>(&out).unwrap_err().is_eof());
    }
}

#[test]
fn csv_disarms_formulas_and_leaves_numbers() {
    for (value, expected) in [
        ("=1+1".into(), "\"'=1+1\""),
        ("'=1".into(), "\"''=1\""),
        ("'tis".into(), "'tis"),
        ("@SUM(A1,A2)".into(), "\"'@SUM(A1,A2)\""),
        (" -2+3".into(), "\"' -2+3\""),
        ("a;=1".into(), "\"a;=1\""),
        ("say \"hi\"".into(), "\"say \"\"hi\"\"\""),
        ("-5".into(), "-5"),
        (Value::Float(-73.97), "-73.97"),
        (Value::Null, "\"\""),
    ] {
        assert_eq!(written("csv", ["=name"], &[[value]]), format!("\"'=name\"\n{expected}\n"));
    }
}

#[test]
fn a_table_aligns_by_display_width_and_escapes_controls() {
    let rows =
        [["東京".into(), 5.into()], ["\x1b[2J\n\u{202e}".into(), 1234.into()], ["é".into(), Value::Null]];
    let expected = r"
name                    n
-------------------  ----
東京                    5
\u{1b}[2J\n\u{202e}  1234
é
";
    assert_eq!(written("table", ["name", "n"], &rows), expected.trim_start());
}

#[test]
fn a_long_table_is_written_before_it_ends() {
    let mut out = Vec::new();
    let mut writer = RowWriter::new(Format::Table, &mut out, ["n"]);
    (0..100_000).for_each(|n| writer.write_row(&[n.into()], None).unwrap());
    drop(writer);
    let text = String::from_utf8(out).unwrap();
    assert!(text.lines().count() > 50_000);
    assert_eq!(text.matches("-----").count(), 1);
}

#[test]
fn a_terminal_gets_no_commands_and_a_pipe_gets_every_byte() {
    let text = "é\x1b[2J\u{9b}\r\u{202e}\n";
    for (is_terminal, expected) in [(true, "é\\u001b[2J\\u009b\\u000d\\u202e\n"), (false, text)] {
        let mut out = Vec::new();
        let mut screen = Screen::new(&mut out, is_terminal);
        text.bytes().for_each(|byte| screen.write_all(&[byte]).unwrap());
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
    Screen::new(Vec::new(), true).write_all(b"PAR1\xff").unwrap_err();
}
