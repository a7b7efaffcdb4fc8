//! Tests positions that come in no order.

use crate::{Cell, Point};

/// A view that costs no more than this is quicker to test than to narrow.
const LEAF_COST_MAX: usize = 16;

/// A view of some shapes from one cell, which gets cheaper as the cell gets smaller.
pub trait Narrow {
    /// The view from `cell`, which lies in this view's cell.
    fn narrow(&self, cell: Cell) -> Self;

    /// The work of narrowing, or of testing one position, in edges met.
    fn cost(&self) -> usize;
}

/// A quadtree of views, which grows where positions fall, so that each meets only a few edges.
#[derive(Debug)]
pub struct Locator<V> {
    view: V,
    children: [Option<Box<Self>>; 4],
}

impl<V: Narrow> Locator<V> {
    /// A tree that has not grown yet, over the view from the whole world.
    pub fn new(view: V) -> Self {
        Self { view, children: Default::default() }
    }

    /// A cheap view from a cell that holds `point`.
    pub fn at(&mut self, point: Point) -> &V {
        let mut node = self;
        for level in 1..=Cell::LEVEL_MAX {
            if node.view.cost() <= LEAF_COST_MAX {
                break;
            }
            let cell = Cell::containing(point, level);
            let quarter = (cell.first_key() >> (64 - 2 * u32::from(level)) & 3) as usize;
            node = node.children[quarter].get_or_insert_with(|| Box::new(Self::new(node.view.narrow(cell))));
        }
        &node.view
    }
}
