//! Zip archives, whose files are layers.

use std::fs::File;
use std::path::{Path, PathBuf};

use ninecell_model::{InputError, invalid};
use zip::ZipArchive;
use zip::result::ZipError;

use super::choose_layer;
use super::input::{COPY_BYTES_MAX, copy, too_much_to_copy};

/// Only if an archive has none of the first are the others its layers, as they are often its notes.
const LAYERS: [&[&str]; 2] = [
    &["shp", "gpkg", "fgb", "parquet", "geoparquet", "geojson", "geojsonl", "geojsons", "gpx"],
    &["csv", "tsv", "txt", "json", "jsonl", "ndjson"],
];
/// The files that go with a layer of the same name.
const COMPANIONS: [&str; 5] = ["shx", "dbf", "prj", "cpg", "csvt"];

/// Copies a layer to `folder`, and returns its path there and its name in the archive. The name of the `layer` is
/// taken, unless it is left for a file that has layers of its own. No name from the archive becomes a path.
pub(super) fn unpack(
    file: &File,
    layer: &mut Option<&str>,
    folder: &Path,
) -> Result<(PathBuf, String), InputError> {
    let damaged = |error: ZipError| invalid!("cannot read the zip archive: {error}");
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let names = archive.file_names().map(|name| name.map(String::from));
    let names = names.collect::<Result<Vec<_>, _>>().map_err(damaged)?;
    if names.iter().any(|name| name == "xl/workbook.xml" || name == "content.xml") {
        return Err(invalid!("the file is a spreadsheet; save it as CSV"));
    }
    // macOS adds a hidden twin of each file.
    let parts = |place: usize| {
        let (path, extension) = names[place].rsplit_once('.')?;
        let stem = path.rsplit('/').next().filter(|stem| !stem.starts_with('.'))?;
        Some((path, stem, extension.to_lowercase()))
    };
    let of_kinds = |kinds: &[&str]| {
        Vec::from_iter(
            (0..names.len()).filter(|&place| parts(place).is_some_and(|own| kinds.contains(&&*own.2))),
        )
    };
    let mut layers = of_kinds(LAYERS[0]);
    let is_nested =
        matches!(layers[..], [only] if parts(only).is_some_and(|own| matches!(&*own.2, "gpkg" | "gpx")));
    let wanted = layer.take_if(|_| !is_nested);
    if layers.is_empty() || wanted.is_some() {
        layers.extend(of_kinds(LAYERS[1]));
    }
    let namesakes: Vec<_> = layers.iter().filter(|&&place| parts(place).map(|own| own.1) == wanted).collect();
    let chosen = match namesakes[..] {
        [&only] => only,
        _ => layers[choose_layer(&Vec::from_iter(layers.iter().map(|&place| &*names[place])), wanted)?],
    };

    let (path, _, extension) = parts(chosen).expect("a layer has an extension");
    let is_companion = |place: &usize| parts(*place).is_some_and(|own| own.0.eq_ignore_ascii_case(path));
    let mut unpacked = Vec::new();
    for place in [chosen].into_iter().chain(of_kinds(&COMPANIONS).into_iter().filter(is_companion)) {
        let to = folder.join("layer").with_extension(parts(place).expect("it was chosen by its extension").2);
        let member = archive.by_index(place).map_err(damaged)?;
        if member.size() > COPY_BYTES_MAX {
            return Err(too_much_to_copy());
        } else if !unpacked.contains(&to) {
            copy(member, unpacked.push_mut(to))?;
        }
    }
    Ok((folder.join("layer").with_extension(extension), names[chosen].clone()))
}
