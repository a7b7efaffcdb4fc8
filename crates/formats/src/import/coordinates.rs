//! Recognises the names of coordinate columns.

/// Words for the longitude, with the words for the latitude that go with them.
const FAMILIES: [(&[&str], &[&str]); 5] = [
    (
        &["lon", "lng", "long", "longitude", "longitud", "longitudine"],
        &["lat", "latitude", "latitud", "latitudine"],
    ),
    (&["laenge", "länge", "laengengrad", "längengrad"], &["breite", "breitengrad"]),
    (&["x"], &["y"]),
    (&["xcoord"], &["ycoord"]),
    (&["easting"], &["northing"]),
];

/// Each longitude and latitude whose names differ only in that word, as `stop_lon` and `stop_lat` do.
pub(super) fn pairs(names: &[String]) -> Vec<(usize, usize)> {
    let names: Vec<_> = names.iter().map(|name| words(name)).collect();
    let mut pairs = Vec::new();
    for (lon_words, lat_words) in FAMILIES {
        // These are never degrees, so they count only where nothing else does.
        if lon_words == ["easting"] && !pairs.is_empty() {
            break;
        }
        let lats = stems(&names, lat_words);
        for (lon, stem) in stems(&names, lon_words) {
            pairs.extend(lats.iter().filter(|(_, other)| *other == stem).map(|&(lat, _)| (lon, lat)));
        }
    }
    pairs
}

/// The columns that have one of `axis` among their words, each with its other words.
fn stems(names: &[Vec<String>], axis: &[&str]) -> Vec<(usize, String)> {
    let stem = |words: &Vec<String>| {
        let place = words.iter().position(|word| axis.contains(&word.as_str()))?;
        Some([&words[..place], &words[place + 1..]].concat().join(" "))
    };
    names.iter().enumerate().filter_map(|(column, words)| Some((column, stem(words)?))).collect()
}

/// Splits at punctuation, before a number, and where a capital follows a small letter.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in name.chars() {
        if (previous.is_lowercase() && c.is_uppercase()) || (previous.is_alphabetic() && c.is_numeric()) {
            spaced.push(' ');
        }
        spaced.push(c);
        previous = c;
    }
    let whole = name.to_lowercase();
    // A known word is not split, whatever its case.
    if FAMILIES.iter().any(|(lon, lat)| lon.contains(&whole.as_str()) || lat.contains(&whole.as_str())) {
        return vec![whole];
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}
