//! The parameters of the endpoints.

pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    /// Its JSON Schema.
    pub(crate) schema: &'static str,
    pub(crate) about: &'static str,
}

macro_rules! parameters {
    ($($constant:ident $name:literal $schema:expr, $about:literal;)*) => {
        $(pub(crate) const $constant: Parameter = Parameter { name: $name, schema: $schema, about: $about };)*
    };
}

const TEXT: &str = r#"{"type":"string"}"#;
const NUMBER: &str = r#"{"type":"number"}"#;
const COUNT: &str = r#"{"type":"integer","minimum":0}"#;
const FLAG: &str = r#"{"type":"boolean","default":false}"#;

/// These bound a page of features, as `ITEMS_LIMIT` says.
pub(crate) const ITEMS_DEFAULT: u64 = 1_000;
pub(crate) const ITEMS_MAX: u64 = 10_000;

parameters! {
    TABLE "table" TEXT, "The table.";
    COLLECTION "collectionId" TEXT, "The table. GDAL finds the filter only under this name.";
    ID "id" TEXT, "The id of a row. The parts of a composite one are a line of CSV.";
    REGION "region" COUNT, "The region.";
    ZOOM "z" COUNT, "The zoom of a Web Mercator tile, up to 24.";
    COLUMN "x" COUNT, "Its column, from the west.";
    ROW "y" TEXT, "Its row, from the north, perhaps followed by .mvt or .pbf.";
    FORMAT "format" r#"{"type":"string","enum":["json","jsonl","geojson","geojsonl","csv","arrow"]}"#,
        "The format of the rows. The default follows the Accept header, and is otherwise json.";
    COLUMNS "columns" r#"{"type":"array","items":{"type":"string"}}"#, "Only these columns, in this order.";
    WHERE "where" TEXT, "Only rows for which this SQL expression is true.";
    EXPLAIN "explain" FLAG, "Answers an object, with the rows in `result` and the cells and the work of each region in `explain`.";
    LON "lon" NUMBER, "The longitude of the point, or of the centre of the circle.";
    LAT "lat" NUMBER, "Its latitude.";
    K "k" r#"{"type":"integer","minimum":1,"default":10}"#, "How many rows to find.";
    MAX_DISTANCE "max_distance" NUMBER, "Leaves out rows that are farther than this many metres.";
    RADIUS "radius" NUMBER, "The area is a circle of this many metres around lon and lat.";
    BBOX "bbox" r#"{"type":"array","minItems":4,"maxItems":6,"items":{"type":"number"}}"#,
        "The area is this box: west, south, east, north. If west exceeds east, it crosses the antimeridian.";
    POLYGON "polygon" "{}", "The area is this geometry, in WKT or GeoJSON.";
    INTERSECTS "intersects" FLAG, "Finds the shapes that touch the area, and not only those that lie in it.";
    LIMIT "limit" COUNT, "Stops after this many rows.";
    SELECT "select" r#"{"type":"string","default":"count(*)"}"#, "The aggregates, as after SELECT in SQL.";
    GEOHASH "geohash" COUNT, "Groups by the cells whose geohashes have this many characters.";
    TILES "zoom" COUNT, "Groups by the map tiles of this zoom.";
    QUERY "q" TEXT, "A SELECT.";
    CONDITION "if" TEXT, "Changes a row only if this SQL expression is true of it.";
    INSERT "insert" FLAG, "Inserts the row if the id has none.";
    ITEMS_LIMIT "limit" r#"{"type":"integer","minimum":1,"maximum":10000,"default":1000}"#, "The most features on a page.";
    DATETIME "datetime" TEXT, "An instant or an interval, for the table's only column of dates or timestamps.";
    FILTER "filter" TEXT, "A filter in CQL2 text.";
    FILTER_LANG "filter-lang" r#"{"type":"string","enum":["cql2-text","cql-text"],"default":"cql2-text"}"#, "The language of the filter.";
    FILTER_CRS "filter-crs" r#"{"type":"string","enum":["http://www.opengis.net/def/crs/OGC/1.3/CRS84"]}"#, "The system of the filter's geometries.";
    CURSOR "cursor" TEXT, "Where the page begins, from the link to it.";
    F "f" r#"{"type":"string","enum":["json","geojson"]}"#, "Each resource has one format. This only gives a schema the media type of plain JSON.";
}
