use super::{gzipped, zipped};
use crate::import::tests::{assert_refused, collection, load_path, loaded, saved};

const CSV: &str = "id,lon,lat,name\n1,10.5,59.25,Bø\n2,-73,40.125,Å\n";
const ROWS: &str = "id:int|lon:float|lat:float|name:text\n1|10.5|59.25|Bø\n2|-73|40.125|Å\n";
const FEATURES: [&str; 2] = [
    r#"{"type":"Feature","properties":{"id":1,"name":"Bø"},"geometry":{"type":"Point","coordinates":[10.5,59.25]}}"#,
    r#"{"geometry":{"coordinates":[-73,40.125],"type":"point"},"properties":{"id":2,"name":"\u00c5"}}"#,
];

#[test]
fn every_way_to_save_a_text_gives_the_clean_rows() {
    let whole = format!(r#"{{"type":"FeatureCollection","features":[{}],"total":2}}"#, FEATURES.join(","));
    let indented =
        serde_json::to_string_pretty(&serde_json::from_str::<serde_json::Value>(&whole).unwrap()).unwrap();
    for (text, options) in [
        (String::from(CSV), ""),
        ("Stops\n\n1;59,25;10,5;Bø\n;;;\n2;40,125;-73;Å".into(), "columns=id,lat,lon,name"),
        ("WKT,id,name\nPOINT (10.5 59.25),1,Bø\nSRID=4326;point(-73 40.125),2,Å\n".into(), ""),
        (
            "id,g,name\n1,0101000020E610000000000000000025400000000000A04D40,Bø\n\
             2,\\x010100000000000000004052c00000000000104440,Å\n"
                .into(),
            "",
        ),
        (whole, ""),
        (indented, ""),
        (FEATURES.join("\n\n"), ""),
        (FEATURES.map(|feature| format!("\x1e{feature}\n")).concat(), ""),
    ] {
        let windows = format!("\u{feff}{}", str::replace(&text, '\n', "\r\n"));
        let utf_16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_be_bytes));
        let latin = encoding_rs::WINDOWS_1252.encode(&text).0.into_owned();
        let archive = zipped(&[("__MACOSX/a/._stops.txt", b"?"), ("a/stops.txt", text.as_bytes())]);
        for content in [text.clone().into(), gzipped(&windows), windows.into(), archive] {
            assert_eq!(loaded(content, options).rows(), ROWS, "{text}");
        }
        for (content, encoding) in [(utf_16, "utf-16"), (latin, "latin1")] {
            assert_refused(&content, options, "--encoding");
            assert_eq!(
                loaded(gzipped(content), &format!("{options} encoding={encoding}")).rows(),
                ROWS,
                "{text}"
            );
        }
    }
    assert_refused(
        b"lon,lat,n\n1,2,\x81\n",
        "encoding=shift_jis",
        "line 2: some of its bytes are not Shift_JIS",
    );
    assert_refused(&gzipped(CSV)[..40], "", "cut short");
    assert_refused("1,10.5,59.25\n", "", "name them with --columns");
}

#[test]
fn an_archive_of_several_files_needs_a_layer() {
    let archive = zipped(&[("routes.txt", b"a,b\n"), ("stops.txt", CSV.as_bytes())]);
    assert_refused(&archive, "", r#"choose one with --layer: "routes.txt", "stops.txt""#);
    assert_eq!(["layer=stops", "layer=STOPS.txt"].map(|layer| loaded(&archive, layer).rows()), [ROWS; 2]);
    assert_refused(&archive, "layer=x", "no layer \"x\"");
    assert_refused(zipped(&[("xl/workbook.xml", b"")]), "", "a spreadsheet");
    assert_refused(CSV, "layer=x", "--layer does not apply");
}

#[test]
fn geojson_is_read_wherever_the_window_ends() {
    let features = Vec::from_iter(
        (1..20_000).map(|id| format!(r#""properties":{{"id":{id},"n":-{id}.5e-1,"t":"é\u00e9"}}"#)),
    );
    let content = collection(&Vec::from_iter(features.iter().map(String::as_str)));
    let expected = loaded(&content, "").rows();
    assert!(expected.ends_with("19999|1|2|-1999.95|éé\n"));
    for shift in 1..30 {
        assert!(
            loaded(content.replacen('[', &format!("{}[", " ".repeat(4 * shift)), 1), "").rows() == expected
        );
    }
    assert_refused(content.replace("19999,", "19999;"), "", "on line 20000");
}

#[test]
fn a_column_may_widen_or_appear_in_the_last_row() {
    let rows: String = (0..70_000).map(|id| format!("{id},1,2,7,7\n")).collect();
    let rows = loaded(format!("id,lon,lat,a,b\n{rows}-1,1,2,0.5,007\n"), "").rows();
    assert!(rows.starts_with("id:int|lon:float|lat:float|a:float|b:text\n") && rows.ends_with("|0.5|007\n"));
    let lines = format!("{}\n", FEATURES[0]).repeat(70_000) + &FEATURES[1].replace("name", "late");
    assert!(
        loaded(lines, "")
            .rows()
            .ends_with("name:text|late:text\n1|10.5|59.25|Bø|NULL\n2|-73|40.125|NULL|Å\n")
    );
}

#[test]
fn a_date_is_read_in_the_only_order_that_fits_or_is_asked_about() {
    let column = |values: &str, options: &str| {
        let rows: String =
            values.split('|').enumerate().map(|(id, value)| format!("{id};{value}\n")).collect();
        let result =
            load_path(saved(format!("id;v\n{rows}")).path(), &format!("no-position {options}"), None)?;
        Ok::<_, String>(
            Vec::from_iter(result.rows().lines().map(|row| row.split_once('|').unwrap().1)).join("|"),
        )
    };
    for (values, options, expected) in [
        ("01/02/2024|13/02/2024", "", "v:date|2024-02-01|2024-02-13"),
        ("1/2/2024|2/13/2024 12:05 AM", "", "v:timestamp|2024-01-02T00:00:00Z|2024-02-13T00:05:00Z"),
        ("1/2/2024|2/13/2024", "v:date", "v:date|2024-01-02|2024-02-13"),
        ("01.02.2024|2024/03/04|05/05/2024", "", "v:date|2024-02-01|2024-03-04|2024-05-05"),
        ("2020/02/29 12:34:56+01", "", "v:timestamp|2020-02-29T11:34:56Z"),
        ("01/02/2024|01/02/69", "dates=mdy", "v:date|2024-01-02|1969-01-02"),
        ("01/02/2024", "v:text", "v:text|01/02/2024"),
        ("1.2.10|1.2.11", "", "v:text|1.2.10|1.2.11"),
        ("13/02/2024|02/13/2024", "", "v:text|13/02/2024|02/13/2024"),
    ] {
        assert_eq!(column(values, options).as_deref(), Ok(expected));
    }
    for (values, options) in
        [("01/02/2024", ""), ("01/02/2024", "v:date"), ("31/12/99", ""), ("13/02/2024|02/13/2024", "v:date")]
    {
        assert!(column(values, options).unwrap_err().contains("Give --dates"), "{values}");
    }
    assert_refused(
        "id,v\n2/13/2024,1\n1/2/2024,2\n2024-01-02,3\n",
        "no-position id:date",
        "different rows share one",
    );
}

#[test]
fn bad_rows_are_set_aside_and_teach_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bad.csv");
    let (option, written) =
        (format!("bad-rows={}", path.display()), || std::fs::read_to_string(&path).unwrap());
    let result = loaded("id,lon,lat,n\n1,1,2,5\n1,,2,=x\n2,1,2,6\n3,\"1\"2,2,7\n2,1,2,6\n4,1\n", &option);
    assert_eq!(result.rows(), "id:int|lon:float|lat:float|n:int\n1|1|2|5\n2|1|2|6\n");
    assert_eq!((result.counts(), result.report.rows_bad), ([6, 2, 1, 0], 3));
    let expected = r#"bad_row,cause,id,lon,lat,n
line 3,the longitude is empty,1,,2,"'=x"
line 5,"a quote is not closed where its field ends (the next is on line 5); inside quotes, write a quote twice","3,""1""2,2,7",,,
line 7,"the header has 4 fields, but this row has 2",4,1,,
"#;
    assert_eq!(written(), expected);
    assert_eq!(loaded(format!("{}\n{{\"cut\":\n{}", FEATURES[0], FEATURES[1]), &option).rows(), ROWS);
    assert!(written().contains("feature 2 (line 2),"));
    loaded(CSV, &option);
    assert_eq!(written(), "bad_row,cause,id,lon,lat,name\n");
    assert_refused("lon,lat\n1,200\n", &option, "1 row cannot be imported");
    assert!(load_path(&path, &option, None).err().unwrap().contains("names the file that is imported"));
}

#[test]
fn a_column_of_geometries_is_found_by_its_values() {
    let header = |content, options| loaded(content, options).rows().lines().next().unwrap().to_owned();
    let (point, line) = ("id;x;y;a\n1;1;2;POINT(1 2)\n", "id;x;y;a\n1;1;2;LINESTRING(0 0,2 4)\n");
    assert_eq!(header(point, ""), "id:int|lon:float|lat:float|a:text");
    assert_eq!(header(line, ""), "id:int|x:int|y:int|geom:geometry");
    assert_eq!([header(line, "a:text"), header(line, "lon=x lat=y")], [header(point, ""), header(point, "")]);
    assert_eq!(header("id;a;b\n1;POINT Z (1 2 3);2,5\n", ""), "id:int|lon:float|lat:float|b:float|z:float");
    assert_refused("a;b\nPOINT(1 2);POINT(3 4)\n", "", "several columns hold geometries");
    assert_refused("a;b\nPoint Reyes (CA);1\n", "", "--lon and --lat");
}

/// The position is the false origin of the system, as EPSG defines it.
#[test]
fn a_projected_file_is_reprojected_wherever_it_names_its_system() {
    let crs = r#""crs":{"type":"name","properties":{"name":"urn:ogc:def:crs:EPSG::3035"}}"#;
    let point = r#""type":"Point","coordinates":[4321000,3210000]"#;
    for (content, options) in [
        (format!(r#"{{{crs},"features":[{{"geometry":{{{point}}}}}]}}"#), ""),
        (format!(r#"{{"features":[{{"geometry":{{{point}}}}}],{crs}}}"#), ""),
        (format!(r#"{{"geometry":{{{point},{crs}}}}}"#), ""),
        ("wkt,n\nSRID=3035;POINT(4321000 3210000),1\n".into(), ""),
        ("Northing,Easting\n3210000,4321000\n".into(), "crs=EPSG:3035"),
    ] {
        let result = loaded(&content, options);
        let row = result.rows().lines().nth(1).unwrap().to_owned();
        let degrees = Vec::from_iter(row.split('|').skip(1).take(2).map(|own| own.parse::<f64>().unwrap()));
        assert!((degrees[0] - 10.0).abs() + (degrees[1] - 52.0).abs() < 1e-7, "{content}: {row}");
        result.assert_note("reprojected from \"ETRS89");
    }
    assert_refused("Northing,Easting\n3210000,4321000\n", "", "looks projected");
    assert_refused(
        "wkt,n\nSRID=3035;POINT(1 2),1\nSRID=4326;POINT(1 2),1\n",
        "",
        "an earlier one is EPSG:3035",
    );
    assert_refused("x,y\n478315,4762880\n", "crs=EPSG:27700", "far from where that system is used");
    assert_refused("x,y\n1,2\n", &format!("crs={}", "PROJCS[".repeat(100_000)), "over 500 brackets");
}

#[test]
fn a_reprojected_shape_crosses_the_antimeridian_only_if_it_did() {
    let width = |ring: &str, crs: &str| {
        let rows = loaded(format!("id;wkt\n1;POLYGON(({ring}))\n"), &format!("crs=EPSG:{crs}")).rows();
        let shape: ninecell_geo::Geometry = rows.rsplit('|').next().unwrap().parse().unwrap();
        shape.figure().bounds().map(|own| (own.east - own.west).round())
    };
    // This Mercator is centred on 150 degrees east, and a degree is 111,319 m.
    assert_eq!(width("3228265 0,3450904 0,3450904 9000,3228265 0", "3832"), Some(2.0));
    assert_eq!(width("-20037508 0,20037508 0,20037508 9000,-20037508 0", "3857"), Some(360.0));
    assert_refused("id;wkt\n1;POLYGON((-9 -9,9 -9,9 9,-9 9,-9 -9))\n", "crs=EPSG:3031", "around a pole");
}

#[test]
fn numbers_of_rows_are_no_ids() {
    let numbered =
        |name: &str| collection(&[&format!(r#""id":"0","properties":{{"n":"{name}"}}"#), r#""id":"1""#]);
    let (first, second) = (loaded(numbered("a"), ""), loaded(numbered("b"), ""));
    assert!(first.rows().starts_with("id:text|lon:float|lat:float|n:text|id_2:text\n"));
    assert!(first.rows().lines().skip(1).all(|row| !second.rows().contains(&row[..14])));
    assert_eq!(load_path(saved(numbered("a")).path(), "", Some(&first.schema)).unwrap().rows(), first.rows());
    assert!(loaded(numbered("a"), "id=id").rows().ends_with("\n0|1|2|a\n1|1|2|NULL\n"));
    assert_eq!(loaded("id,lon,lat\n,1,2\n,1,2\n", "no-id").counts(), [2, 2, 0, 0]);
}

#[test]
fn gpx_gives_its_points_or_its_lines() {
    let gpx = r#"<?xml version="1.0"?>
<gpx><metadata><name>Trip</name></metadata>
<wpt lat="2" lon="1"><name>007 &amp; <![CDATA[<b>]]></name><link href="a"/><link href="b"/></wpt>
<trk><name>Run</name><trkseg/><trkseg>
<trkpt lat="4" lon="3"><ele>9</ele><extensions><x:ext><x:hr>140</x:hr></x:ext></extensions></trkpt>
<trkpt lat="6" lon="5"><ele>8</ele></trkpt>
</trkseg></trk></gpx>"#;
    let rows = |options| {
        Vec::from_iter(
            loaded(gpx, options).rows().lines().map(|row| row.split_once('|').unwrap().1.to_owned()),
        )
    };
    let expected = [
        "lon:float|lat:float|kind:text|name:text|link:text|link_2:text|path:int|segment:int|point:int|path_name:text|ele:float|hr:int",
        "1|2|waypoint|007 & <b>|a|b|NULL|NULL|NULL|NULL|NULL|NULL",
        "3|4|track|NULL|NULL|NULL|1|2|1|Run|9|140",
        "5|6|track|NULL|NULL|NULL|1|2|2|Run|8|NULL",
    ];
    assert_eq!(rows(""), expected);
    assert_eq!(rows("layer=tracks"), ["name:text|geom:geometry", "Run|MULTILINESTRING Z ((3 4 9,5 6 8))"]);
    assert_refused(gpx, "layer=routes", "no rows");
    assert_refused(
        gpx.replace("lat=\"4\"", "lat=\"\""),
        "",
        "feature 2 (line 5): its lat, \"\", is not a number",
    );
    assert_refused(gpx.replace("</gpx>", ""), "", "cut short");
    assert_refused(format!("<gpx>{}", "<a>".repeat(1_000)), "", "nested over the limit");
}

/// The answers are PROJ's.
#[test]
fn each_position_takes_the_shift_of_its_own_region() {
    let swiss = r#"PROJCS["LV03",GEOGCS["GCS_CH1903",DATUM["D_CH1903",SPHEROID["Bessel_1841",6377397.155,299.1528128]],PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]],PROJECTION["Hotine_Oblique_Mercator_Azimuth_Center"],PARAMETER["False_Easting",600000.0],PARAMETER["False_Northing",200000.0],PARAMETER["Scale_Factor",1.0],PARAMETER["Azimuth",90.0],PARAMETER["Longitude_Of_Center",7.43958333333333],PARAMETER["Latitude_Of_Center",46.9524055555556],UNIT["Meter",1.0]]"#;
    for (crs, given, expected) in [
        ("EPSG:21781", "660912,186259", &[8.236917, 46.824696][..]),
        (swiss, "660912,186259", &[8.236917, 46.824696][..]),
        ("EPSG:4230", "-3.7,40.4\n25,61", &[-3.701305, 40.398819, 24.999088, 60.999715][..]),
        ("EPSG:4490", "116.4,39.9", &[116.400000, 39.900000][..]),
        ("ESRI:102100", "1000000.0,6000000.0", &[8.983153, 47.353705][..]),
    ] {
        let result = loaded(format!("x,y\n{given}\n"), &format!("crs={crs}"));
        let rows = result.rows();
        let degrees = rows.lines().skip(1).flat_map(|row| row.split('|').skip(1).take(2));
        let degrees = Vec::from_iter(degrees.map(|own| own.parse::<f64>().unwrap()));
        assert_eq!(degrees.len(), expected.len());
        assert!(degrees.iter().zip(expected).all(|(own, other)| (own - other).abs() < 2e-5), "{crs}: {rows}");
    }
    loaded("x,y\n-12,52\n", "crs=EPSG:4277").assert_note("may be hundreds of metres off");
}

#[test]
fn a_vertex_without_an_altitude_is_reported() {
    let note = "altitude or measure were given 0 in 1 row";
    let line = |last: &str| format!(r#"{{"type":"LineString","coordinates":[[1,2,3],[4,5{last}]]}}"#);
    loaded(line("") + "\n" + &line(",0"), "").assert_note(note);
    let points = r#"<rtept lat="1" lon="2"><ele>3</ele></rtept><rtept lat="4" lon="5"/>"#;
    loaded(format!("<gpx><rte>{points}</rte></gpx>"), "layer=routes").assert_note(note);
}

#[test]
fn a_line_that_is_no_feature_is_a_bad_row() {
    let first = r#"{"type":"LineString","coordinates":[[1,2],[3,4]]}"#;
    assert_refused(format!("{first}\n{{\"error\":429}}"), "", "no type, geometry or properties");
    assert_refused(format!(r#"{first} {{"type":"FeatureCollection","features":[]}}"#), "", "cannot follow");
}
