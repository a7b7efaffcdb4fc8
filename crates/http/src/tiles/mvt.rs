//! The messages of the Mapbox Vector Tile specification, version 2.

use std::collections::HashMap;

use ninecell_client::Value;
use prost::Message;

use super::drawing::Drawing;

/// How many units a tile is across.
pub(super) const EXTENT: i32 = 4_096;

const MOVE_TO: u32 = 1;
const LINE_TO: u32 = 2;
const CLOSE_PATH: u32 = 7;

#[derive(Message)]
struct Tile {
    #[prost(message, repeated, tag = "3")]
    layers: Vec<Content>,
}

#[derive(Message)]
struct Content {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    features: Vec<Feature>,
    #[prost(string, repeated, tag = "3")]
    keys: Vec<String>,
    /// Each is an encoded [`Property`].
    #[prost(bytes = "vec", repeated, tag = "4")]
    values: Vec<Vec<u8>>,
    #[prost(uint32, required, tag = "5")]
    extent: u32,
    #[prost(uint32, required, tag = "15")]
    version: u32,
}

#[derive(Message)]
struct Feature {
    #[prost(uint64, optional, tag = "1")]
    id: Option<u64>,
    #[prost(uint32, repeated, tag = "2")]
    tags: Vec<u32>,
    #[prost(uint32, required, tag = "3")]
    kind: u32,
    #[prost(uint32, repeated, tag = "4")]
    geometry: Vec<u32>,
}

#[derive(Message)]
struct Property {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(double, optional, tag = "3")]
    float: Option<f64>,
    #[prost(sint64, optional, tag = "6")]
    int: Option<i64>,
    #[prost(bool, optional, tag = "7")]
    flag: Option<bool>,
}

/// A layer that is being filled.
pub(super) struct Layer {
    content: Content,
    /// The place of each value.
    values: HashMap<Vec<u8>, u32>,
    /// About its size so far.
    pub(super) bytes: usize,
}

impl Layer {
    pub(super) fn new(name: &str) -> Self {
        let content = Content { name: name.into(), extent: EXTENT as u32, version: 2, ..Content::default() };
        Self { content, values: HashMap::new(), bytes: 0 }
    }

    /// Every feature of a layer has the same `fields`, in the same order.
    pub(super) fn push<'a>(
        &mut self,
        drawing: Drawing,
        id: Option<u64>,
        fields: impl Iterator<Item = (&'a str, Value)>,
    ) {
        let mut tags = Vec::new();
        for (key, (name, value)) in fields.enumerate() {
            let Content { keys, values, .. } = &mut self.content;
            keys.extend((key == keys.len()).then(|| name.into()));
            let none = Property::default();
            let property = match value {
                Value::Null => continue,
                Value::Bool(flag) => Property { flag: Some(flag), ..none },
                Value::Int(number) => Property { int: Some(number), ..none },
                Value::Float(number) => Property { float: Some(number), ..none },
                other => Property { text: Some(other.to_string()), ..none },
            };
            let place = self.values.entry(property.encode_to_vec()).or_insert_with_key(|bytes| {
                self.bytes += 2 + values.push_mut(bytes.clone()).len();
                values.len() as u32 - 1
            });
            tags.extend([key as u32, *place]);
        }
        let (kind, geometry) = commands(drawing);
        self.bytes += 2 + self.content.features.push_mut(Feature { id, tags, kind, geometry }).encoded_len();
    }

    pub(super) fn into_tile(self) -> Vec<u8> {
        Tile { layers: Vec::from_iter(Some(self.content).filter(|own| !own.features.is_empty())) }
            .encode_to_vec()
    }
}

/// The number of its kind, and the moves of a pen that draw it.
fn commands(drawing: Drawing) -> (u32, Vec<u32>) {
    let (mut out, mut pen) = (Vec::with_capacity(12), [0; 2]);
    let mut command = |command: u32, count: usize, vertices: &[[i32; 2]]| {
        out.push(command | (count as u32) << 3);
        for &vertex in vertices {
            let from = std::mem::replace(&mut pen, vertex);
            out.extend(
                [vertex[0] - from[0], vertex[1] - from[1]].map(|step| ((step << 1) ^ (step >> 31)) as u32),
            );
        }
    };
    let (kind, paths) = match drawing {
        Drawing::Points(points) => {
            command(MOVE_TO, points.len(), &points);
            (1, Vec::new())
        }
        Drawing::Lines(paths) => (2, paths),
        Drawing::Rings(paths) => (3, paths),
    };
    for path in paths {
        command(MOVE_TO, 1, &path[..1]);
        command(LINE_TO, path.len() - 1, &path[1..]);
        if kind == 3 {
            command(CLOSE_PATH, 1, &[]);
        }
    }
    (kind, out)
}
