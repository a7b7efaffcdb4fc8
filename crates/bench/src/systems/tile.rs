//! Reads the squares of a vector tile.

use anyhow::{Context, Result};
use prost::Message;

use crate::request::Answer;

#[derive(Message)]
struct Tile {
    #[prost(message, optional, tag = "3")]
    layer: Option<Layer>,
}

#[derive(Message)]
struct Layer {
    #[prost(message, repeated, tag = "2")]
    features: Vec<Feature>,
    #[prost(message, repeated, tag = "4")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Feature {
    #[prost(uint32, repeated, tag = "2")]
    tags: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    geometry: Vec<u32>,
}

#[derive(Message)]
struct Value {
    #[prost(uint64, tag = "5")]
    unsigned: u64,
    #[prost(sint64, tag = "6")]
    signed: i64,
}

/// Each square's count, by its middle.
pub fn squares(bytes: &[u8]) -> Result<Answer> {
    let Layer { features, values } = Tile::decode(bytes)?.layer.context("the tile is empty")?;
    let square = |Feature { tags, geometry }: &Feature| {
        let step =
            |place: usize| geometry.get(place).map(|&zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
        // The pen moves to a corner, and is at the opposite one after two sides.
        let middle = |axis: usize| Some(step(1 + axis)? + (step(4 + axis)? + step(6 + axis)?) / 2);
        let value = values.get(*tags.get(1)? as usize)?;
        Some((format!("{} {}", middle(0)?, middle(1)?), value.unsigned + value.signed as u64))
    };
    features
        .iter()
        .map(square)
        .collect::<Option<_>>()
        .map(Answer::Groups)
        .context("a feature is no square with a count")
}
