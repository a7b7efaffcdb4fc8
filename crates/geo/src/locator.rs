//! Tests positions that come in no order against an area.

use crate::{Cell, Overlap, Patch, Point, Shape};

/// A patch with no more edges than this is quicker to test than to narrow.
const LEAF_COST_MAX: usize = 16;

/// A quadtree over an area, which grows where positions fall, so that each meets only a few edges.
#[derive(Debug)]
pub struct Locator {
    root: Node,
}

#[derive(Debug)]
struct Node {
    overlap: Overlap,
    children: [Option<Box<Node>>; 4],
}

impl Node {
    fn new(overlap: Overlap) -> Self {
        Self { overlap, children: Default::default() }
    }
}

impl Locator {
    /// A tree that has not grown yet.
    pub fn new(shape: &Shape) -> Self {
        Self { root: Node::new(Overlap::Partly(Patch::clone(shape.patch()))) }
    }

    /// Whether `point` is in the area.
    pub fn contains(&mut self, point: Point) -> bool {
        let (mut node, mut level) = (&mut self.root, 0);
        loop {
            let patch = match &node.overlap {
                Overlap::Outside => return false,
                Overlap::Inside => return true,
                Overlap::Partly(patch) if patch.cost() > LEAF_COST_MAX && level < Cell::LEVEL_MAX => patch,
                Overlap::Partly(patch) => return patch.contains(point.lon(), point.lat()),
            };
            level += 1;
            let cell = Cell::containing(point, level);
            let quarter = (cell.first_key() >> (64 - 2 * u32::from(level)) & 3) as usize;
            node = node.children[quarter].get_or_insert_with(|| Box::new(Node::new(patch.narrow(cell))));
        }
    }
}
