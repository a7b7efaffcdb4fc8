//! Takes a filter apart at its `AND`s, and puts it together again.

use ninecell_model::expr::{Expr, Op};

use super::program::can_fail;

/// The conditions that must all be true, in order.
pub(crate) fn conditions(filter: &Expr) -> Vec<&[Op]> {
    let (mut open, mut found) = (vec![filter.ops()], Vec::new());
    while let Some(ops) = open.pop() {
        let Some((Op::And, both)) = ops.split_last() else {
            found.push(ops);
            continue;
        };
        // Going backwards, each step supplies one value and asks for its operands.
        let mut wanted = 1;
        let start = both.iter().rposition(|op| {
            wanted = wanted - 1 + op.operands();
            wanted == 0
        });
        let (left, right) = both.split_at(start.expect("the binder gave it two operands"));
        open.extend([right, left.strip_suffix(&[Op::Guard(false)]).unwrap_or(left)]);
    }
    found
}

/// The filter in which each of `conditions` guards the later ones.
pub(crate) fn all_of<'a>(conditions: impl IntoIterator<Item = &'a [Op]>) -> Option<Expr> {
    let mut ops = Vec::new();
    for condition in conditions {
        let follows = !ops.is_empty();
        ops.extend((follows && condition.iter().any(can_fail)).then_some(Op::Guard(false)));
        ops.extend(condition.iter().cloned().chain(follows.then_some(Op::And)));
    }
    (!ops.is_empty()).then(|| Expr::new(ops))
}
