//! Moves, and where they have left each object.

use std::collections::HashSet;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::cities::Position;
use crate::dataset::{Dataset, Id, Object};

const SHIFT_METERS_MAX: f64 = 200.0;
const MOVES_PER_JUMP: u32 = 100;

/// Which of several concurrent clients this is.
#[derive(Debug, Clone, Copy)]
pub struct Lane {
    pub index: i32,
    pub count: i32,
}

impl Lane {
    pub const ONLY: Self = Self { index: 0, count: 1 };
}

/// Where one system ought to have each object. Systems differ, as a faster one gets through more moves.
pub struct Fleet {
    pub dataset: Arc<Dataset>,
    positions: Vec<Mutex<Position>>,
}

impl Fleet {
    pub fn new(dataset: Arc<Dataset>) -> Self {
        Self { positions: dataset.positions.iter().copied().map(Mutex::new).collect(), dataset }
    }

    /// Moves `count` different objects. Each lane has ids of its own, so that two moves of one object
    /// never race, and its last position is known.
    pub fn moves(&self, count: usize, lane: Lane, rng: &mut Rng) -> Vec<Object> {
        let ids_per_lane = self.dataset.ids().end / lane.count;
        assert!(count <= ids_per_lane as usize, "a lane has too few ids for a batch");
        let mut taken = HashSet::with_capacity(count);
        let mut moves = Vec::with_capacity(count);
        while moves.len() < count {
            let id = rng.i32(0..ids_per_lane) * lane.count + lane.index;
            if taken.insert(id) {
                moves.push(self.advance(id, rng));
            }
        }
        moves
    }

    pub fn object(&self, id: Id) -> Object {
        Object::new(id, *self.positions[id as usize].lock())
    }

    /// The ids that are no longer where they were loaded.
    pub fn moved(&self) -> impl Iterator<Item = Id> {
        let has_moved = |index: usize| *self.positions[index].lock() != self.dataset.positions[index];
        self.dataset.ids().filter(move |&id| has_moved(id as usize))
    }

    fn advance(&self, id: Id, rng: &mut Rng) -> Object {
        let mut position = self.positions[id as usize].lock();
        *position = match rng.u32(..MOVES_PER_JUMP) {
            0 => self.dataset.cities.draw(rng),
            _ => position.shifted(SHIFT_METERS_MAX * rng.f64(), rng),
        };
        Object::new(id, *position)
    }
}
