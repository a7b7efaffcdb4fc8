//! Bounds on input. Each refusal names the bound that was passed.

use std::time::Duration;

/// The longest that a query may go on, from its snapshot to its last page.
pub const QUERY_TIME_MAX: Duration = Duration::from_secs(3_600);
/// The longest that a node works on one request of a query.
pub const REQUEST_TIME_MAX: Duration = Duration::from_secs(10);
/// The most rows in one page of a cursor.
pub const PAGE_ROWS_MAX: usize = NEAREST_MAX - 1;
/// The most columns in a table.
pub const COLUMNS_MAX: usize = 1_000;
/// The longest name of a table or a column, in bytes.
pub const NAME_BYTES_MAX: usize = 255;
/// The longest text in an id or a row key, in bytes.
pub const ID_BYTES_MAX: usize = 1_024;
/// The most decoded bytes in one row, apart from its shape.
pub const ROW_BYTES_MAX: usize = 256 << 10;
/// The most bytes in a stored shape, which is room for about 200,000 vertices.
pub const SHAPE_BYTES_MAX: usize = 3_584 << 10;
/// The most points in one request of a batched query. The client cuts larger batches.
pub const EACH_POINTS_MAX: usize = 1_024;
/// The most pairs of a point and a row that one region finds for such a request.
pub const EACH_PAIRS_MAX: usize = 1 << 20;
/// The most neighbours that one query may ask for.
pub const NEAREST_MAX: usize = 100_000;
/// The most rows in one write request. The client cuts larger batches.
pub const WRITE_ROWS_MAX: usize = 65_536;
/// The most decoded bytes in one write request. The client cuts larger batches.
pub const WRITE_BYTES_MAX: usize = 4 << 20;
/// The most bytes that whole rows can have when they are read in one step, as those of a get are.
pub const STEP_BYTES_MAX: usize = 32 << 20;
/// The most decoded bytes in the answer to one nearest query.
pub const NEAREST_BYTES_MAX: usize = 48 << 20;
/// The most regions over which a new table is spread in advance.
pub const SPREAD_MAX: usize = 256;
/// The longest filter or query in SQL, in bytes.
pub const SQL_BYTES_MAX: usize = 1 << 20;
/// The most bytes that a query holds of its groups, of the rows that it sorts, and of the shapes that it joins.
pub const QUERY_BYTES_MAX: usize = 1 << 30;

/// How many of the first `sizes` fill `bytes`: those that fit, and the one that passes it.
pub fn filling(sizes: impl Iterator<Item = usize>, bytes: usize) -> usize {
    sizes.scan(Some(bytes), |room, size| room.map(|left| *room = left.checked_sub(size))).count()
}
