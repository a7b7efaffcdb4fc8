//! Import and export, against what GDAL reads from the same files.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value as Json;

use crate::harness::{Cluster, shared, words};

/// What may be refused, by a part of its path, and the cause that must be named.
const REFUSED: [(&str, &str); 5] = [
    ("topp_states.fgb", "version 2"),
    ("poly00.fgb", "far from where that system is used"),
    ("geometrycollection", "collection is not supported"),
    ("intersect", "--repair would mend it"),
    ("zero_length", "two different vertices"),
];
/// The causes for which a row may be set aside.
const BAD_ROWS: [&str; 1] = ["--repair would mend it"];

pub fn gdal(cluster: &Cluster, program: &str, arguments: &[&str]) -> Option<String> {
    let programs = PathBuf::from(
        std::env::var_os("NINECELL_GDAL").expect("NINECELL_GDAL must name the folder of ogr2ogr"),
    );
    let mut command = Command::new(programs.join(program));
    // Its shortcut through Arrow reads a signed byte as unsigned.
    command
        .env("OGR2OGR_USE_ARROW_API", "NO")
        .env("PROJ_DATA", programs.join("../share/proj"))
        .env("PROJ_NETWORK", "OFF")
        .current_dir(cluster.path("."));
    let output = command.args(arguments).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    (output.status.success() && !said.contains("ERROR"))
        .then(|| String::from_utf8_lossy(&output.stdout).into())
}

/// The features that GDAL reads, in WGS 84. It rounds some numbers to 15 digits.
fn features(cluster: &Cluster, file: &str, options: &str) -> Option<Vec<Json>> {
    let line = format!("-f GeoJSON -lco SIGNIFICANT_FIGURES=17 /vsistdout/ `{file}` {options}");
    let reprojected = gdal(cluster, "ogr2ogr", &words(&format!("{line} -t_srs EPSG:4326")));
    let mut json: Json =
        serde_json::from_str(&reprojected.or_else(|| gdal(cluster, "ogr2ogr", &words(&line)))?).ok()?;
    let mut features: Vec<Json> = serde_json::from_value(json["features"].take()).ok()?;
    // GDAL writes a text column named `id` as the feature's own.
    for feature in features
        .iter_mut()
        .filter(|feature| feature["id"].is_string() && feature["properties"]["id"].is_null())
    {
        feature["properties"]["id"] = feature["id"].clone();
    }
    Some(features)
}

fn own_features(cluster: &Cluster, table: &str) -> Vec<Json> {
    let lines = cluster.run(&["export", table, "-", "--as", "geojsonl"]);
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each number of a geometry, and a NaN at the end of each list.
fn numbers(json: &Json) -> Vec<f64> {
    match json {
        // Empty members are not stored.
        Json::Array(items)
            if let Some(place) = items.iter().position(|item| *item == serde_json::json!([])) =>
        {
            numbers(&[&items[..place], &items[place + 1..]].concat().into())
        }
        Json::Array(items) if items.len() == 1 => numbers(&items[0]),
        Json::Array(items) if !items.is_empty() => items.iter().flat_map(numbers).chain([f64::NAN]).collect(),
        other => Vec::from_iter(other.as_f64()),
    }
}

#[track_caller]
fn assert_same(ours: &Json, theirs: &Json, degrees: f64, context: &str) {
    let (mut own, mut other) =
        (numbers(&ours["geometry"]["coordinates"]), numbers(&theirs["geometry"]["coordinates"]));
    if ours["geometry"]["type"] == "Point" && other.len() == own.len() + 1 {
        own.insert(2, ours["properties"]["z"].as_f64().unwrap());
    }
    // The order of a Shapefile's polygons is the reader's choice.
    if context.contains("shp") || context.contains("zip") {
        [&mut own, &mut other].into_iter().for_each(|numbers| numbers.sort_by(f64::total_cmp));
    }
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= degrees || (a.is_nan() && b.is_nan());
    assert!(
        own.len() == other.len() && own.iter().zip(&other).all(is_close),
        "{context}: {ours:.400}\n{theirs:.400}",
        ours = ours["geometry"].to_string(),
        theirs = theirs["geometry"].to_string()
    );
}

/// GDAL leaves the values of delimited text as text, and has floats and milliseconds where we keep every digit.
fn is_same_value(ours: &Json, theirs: &Json) -> bool {
    let text = |value: &Json| value.as_str().map_or(value.to_string(), |text| text.trim().into());
    let parsed = |value, data_type: ninecell_client::DataType| data_type.parse(&text(value)).ok();
    let number = |value| text(value).replace(',', ".").parse::<f64>().ok();
    let is_missing = |value: &Json| value.is_null() || value == "";
    let to_milliseconds =
        |value| text(value).get(..23).filter(|own| own.as_bytes()[10] == b'T').map(String::from);
    text(ours) == text(theirs)
        || to_milliseconds(ours).is_some_and(|own| Some(own) == to_milliseconds(theirs))
        || (is_missing(ours) && is_missing(theirs))
        || number(ours).zip(number(theirs)).is_some_and(|(a, b)| (a - b).abs() <= 1e-14 * a.abs())
        || parsed(ours, ninecell_client::DataType::Timestamp)
            .is_some_and(|own| Some(own) == parsed(theirs, ninecell_client::DataType::Timestamp))
}

#[track_caller]
fn assert_same_properties(ours: &Json, theirs: &Json, context: &str) {
    for (name, value) in theirs["properties"].as_object().unwrap() {
        let own = ours["properties"].get(format!("{name}_2")).or(ours["properties"].get(name));
        assert!(own.is_none_or(|own| is_same_value(own, value)), "{context}: {name} is {own:?}, not {value}");
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    crate::harness::sorted(
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect(),
    )
}

/// Each way to read `path`: our options, and GDAL's.
fn readings(path: &str) -> Vec<(String, String)> {
    let layers =
        |names: &[&str]| names.iter().map(|name| (format!("--layer {name}"), name.to_string())).collect();
    match path.rsplit('.').next().unwrap() {
        _ if ["expected", "geohash/", "_metadata"].iter().any(|part| path.contains(part)) => Vec::new(),
        "gpx" => {
            let has_altitudes = std::fs::read_to_string(path).unwrap().contains("<ele>");
            let lines = if has_altitudes { "tracks --config GPX_ELE_AS_25D YES" } else { "tracks" };
            let mut all: Vec<_> = layers(&["waypoints", "route_points", "track_points", "routes"]);
            all.push(("--layer tracks".into(), lines.into()));
            all
        }
        "gpkg" => layers(&[
            "ne_110m_admin_0_countries",
            "ne_110m_populated_places_simple",
            "ne_110m_rivers_lake_centerlines",
        ]),
        _ if path.contains("data-point") || path.contains("feature_null_geometry") => {
            vec![("--type geom=geometry".into(), "-oo GEOM_POSSIBLE_NAMES=geometry".into())]
        }
        "csv" | "txt" => {
            let names = "-oo X_POSSIBLE_NAMES=x,lon,longitude,stop_lon,laenge -oo Y_POSSIBLE_NAMES=y,lat,latitude,stop_lat,breite";
            vec![(
                String::new(),
                format!("-if CSV {names} -oo GEOM_POSSIBLE_NAMES=geometry -oo KEEP_GEOM_COLUMNS=NO"),
            )]
        }
        "geojson" | "parquet" | "fgb" | "shp" | "zip" => vec![Default::default()],
        _ => Vec::new(),
    }
}

/// Returns how many features were compared.
fn compare_sample(cluster: &Cluster, path: &str, ours: &str, theirs: &str) -> usize {
    let context = format!("{path} {ours}");
    let name = match path.rsplit('.').next().unwrap() {
        "zip" => format!("/vsizip/{path}/nybb_16a"),
        "txt" => format!("CSV:{path}"),
        _ => path.into(),
    };
    let expected = features(cluster, &name, theirs);
    // A derived id ends in the number of its row.
    let output = cluster.output(&words(&format!("import t `{path}` {ours} --no-id --bad-rows bad.csv")));
    let said = String::from_utf8(output.stderr).unwrap();
    if !output.status.success() {
        let is_listed = REFUSED.iter().any(|(part, cause)| path.contains(part) && said.contains(cause));
        let is_empty = expected.as_ref().is_some_and(Vec::is_empty) && said.contains("no rows");
        let is_faulty = path.contains("geojson/invalid_") && said.starts_with("error: ");
        assert!(is_listed || is_empty || is_faulty, "{context}: {said}");
        println!("refused: {context}: {said}");
        return 0;
    }
    let (found, bad) =
        (own_features(cluster, "t"), std::fs::read_to_string(cluster.path("bad.csv")).unwrap());
    cluster.run(&words("table drop t"));
    let Some(expected) = expected.filter(|_| !path.contains("geojson/invalid_structure")) else {
        assert!(path.contains("geojson/invalid_"), "{context}: GDAL cannot read it");
        return 0;
    };
    let excused = bad.lines().filter(|row| BAD_ROWS.iter().any(|cause| row.contains(cause))).count();
    assert_eq!(found.len() + excused, expected.len(), "{context}: {said}");
    for feature in &found {
        let number: usize = feature["id"].as_str().unwrap().rsplit('-').next().unwrap().parse().unwrap();
        let (mut feature, other) = (feature.clone(), &expected[number - 1]);
        feature["properties"].as_object_mut().unwrap().remove("id");
        assert_same_properties(&feature, other, &context);
        assert_same(&feature, other, if said.contains("reprojected") { 1e-8 } else { 1e-12 }, &context);
    }
    found.len()
}

#[test]
#[ignore = "needs GDAL, and the sample data that lies beside the checkout"]
fn each_sample_has_the_features_that_gdal_reads() {
    let (cluster, mut compared, mut failed) = (Cluster::start(1), 0, Vec::new());
    for path in files_in(&shared("data").canonicalize().unwrap()) {
        for (ours, theirs) in readings(path.to_str().unwrap()) {
            match std::panic::catch_unwind(|| {
                compare_sample(&cluster, path.to_str().unwrap(), &ours, &theirs)
            }) {
                Ok(features) => compared += features,
                Err(_) => failed.push(path.clone()),
            }
        }
    }
    println!("{compared} features were compared");
    assert!(failed.is_empty() && compared > 270_000, "{failed:?}");
}

#[test]
#[ignore = "needs GDAL, and the sample data that lies beside the checkout"]
fn gdal_reads_each_export_and_we_read_what_gdal_makes_of_it() {
    let cluster = Cluster::start(1);
    let samples = [
        ("points/usgs_earthquakes_week.geojson", "id", "POINT"),
        ("countries.geojson", "ADM0_A3", "MULTIPOLYGON"),
        ("formats/geoparquet/data-polygon-encoding_wkb.parquet", "col", "POLYGON"),
    ];
    for (table, (sample, id, kind)) in ["a", "b", "c"].into_iter().zip(samples) {
        cluster.run(&words(&format!(
            "import {table} `{}` --id {id} --repair",
            shared("data").join(sample).display()
        )));
        let expected = own_features(&cluster, table);
        let compare = |mut found: Vec<Json>, context: &str| {
            assert_eq!(found.len(), expected.len(), "{context}");
            let mut expected = expected.clone();
            for features in [&mut found, &mut expected] {
                features.sort_by_cached_key(|feature| feature["properties"][id].to_string());
            }
            for (own, other) in expected.iter().zip(&found) {
                assert_same(own, other, if table == "a" { 1e-7 } else { 1e-12 }, context);
                assert_same_properties(own, other, context);
                let names = |feature: &Json| {
                    feature["properties"]
                        .as_object()
                        .unwrap()
                        .values()
                        .filter(|own| !own.is_null() && *own != "")
                        .count()
                };
                assert!(names(other) >= names(own), "{context}: {other}");
            }
        };
        for format in ["csv", "geojson", "geojsonl", "parquet", "geoparquet", "fgb"] {
            let (file, plain) =
                (format!("{table}.{format}"), if format == "parquet" { "--as parquet" } else { "" });
            cluster.run(&words(&format!("export {table} {file} {plain}")));
            let options = if plain.is_empty() { "" } else { "-oo GEOM_POSSIBLE_NAMES=geom" };
            let mut found =
                features(&cluster, &file, options).unwrap_or_else(|| panic!("GDAL cannot read {file}"));
            for feature in found.iter_mut().filter(|_| table == "a" && !plain.is_empty()) {
                feature["geometry"] = serde_json::json!({"coordinates": [feature["properties"]["lon"], feature["properties"]["lat"]]});
            }
            compare(found, &file);
        }
        let projected = if table == "a" { "-t_srs EPSG:8857" } else { "" };
        for (file, options) in [
            ("x.gpkg", projected),
            ("x.fgb", &format!("{projected} -lco SPATIAL_INDEX={}", if table == "c" { "NO" } else { "YES" })),
            ("x.parquet", projected),
            ("arrow.parquet", &format!("-lco GEOMETRY_ENCODING=GEOARROW -nlt {kind} -lco COMPRESSION=ZSTD")),
            ("native.parquet", &format!("{projected} -lco USE_PARQUET_GEO_TYPES=ONLY")),
            ("x.shp.zip", &format!("{projected} -lco ENCODING=UTF-8")),
            ("x.csv", "-lco GEOMETRY=AS_WKT -lco CREATE_CSVT=YES"),
        ] {
            let file = format!("{table}-{file}");
            let winding = if file.ends_with("parquet") { "-lco POLYGON_ORIENTATION=UNMODIFIED" } else { "" };
            gdal(&cluster, "ogr2ogr", &words(&format!("{file} {table}.geoparquet {options} {winding}")))
                .unwrap_or_else(|| panic!("GDAL cannot write {file}"));
            cluster.run(&words(&format!("import t {file} --id {id}")));
            compare(own_features(&cluster, "t"), &file);
            cluster.run(&words("table drop t"));
        }
    }
}
