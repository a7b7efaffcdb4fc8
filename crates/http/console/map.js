// The map: outlines, regions, a table's tiles, and what a query found.

import { report, request } from "./page.js";

const { Circle, Fill, Stroke, Style } = ol.style;
const geojson = new ol.format.GeoJSON({ featureProjection: "EPSG:3857" });
const paint = (fill, stroke, width = 1) =>
  new Style({ fill: fill && new Fill({ color: fill }), stroke: stroke && new Stroke({ color: stroke, width }) });
const dotted = (style, radius, color) => {
  style.setImage(new Circle({ radius, fill: new Fill({ color }), stroke: new Stroke({ color: "white", width: 1 }) }));
  return style;
};

export const colourOf = (region, opacity = 1) => `hsla(${(region * 137.5) % 360}, 70%, 50%, ${opacity})`;

const SHADES = 16;
const shades = Array.from({ length: SHADES }, (_, shade) => paint(`hsl(${215 + shade * 4}, 70%, ${76 - shade * 4}%)`));
const rowStyle = dotted(paint("rgba(43, 93, 190, 0.15)", "#2b5dbe"), 3.5, "#2b5dbe");
function tileStyle(feature) {
  const count = feature.get("point_count");
  return count > 0 && feature.getType() === "Polygon" ? shades[Math.min(SHADES - 1, Math.floor(Math.log2(count)))] : rowStyle;
}

const vectors = (style, Layer = ol.layer.Vector) => new Layer({ source: new ol.source.Vector(), style });
const outlines = vectors(paint("#fafaf7", "#b9c2c9", 0.7), ol.layer.VectorImage);
const base = new ol.layer.Tile();
export const regions = vectors((own) => paint(colourOf(own.get("region"), 0.13), colourOf(own.get("region"), 0.8)), ol.layer.VectorImage);
const data = new ol.layer.VectorTile({ style: tileStyle, opacity: 0.9 });
const cells = vectors(paint("rgba(240, 140, 0, 0.08)", "#e07b00", 1.5));
const asked = vectors(dotted(paint(null, "#111", 2), 5, "#111"));
const found = vectors(dotted(paint("rgba(214, 40, 57, 0.2)", "#d62839", 2), 5, "#d62839"));

export const map = new ol.Map({
  target: "map",
  layers: [outlines, base, regions, data, cells, found, asked],
  view: new ol.View({ center: [0, 0], zoom: 0, maxZoom: 22, extent: ol.proj.get("EPSG:3857").getExtent(), showFullExtent: true }),
});

// The atlas joins countries across the antimeridian, where a flat map has to continue past 180.
function unwrap(ring) {
  ring.forEach((own, place) => place && (own[0] -= 360 * Math.round((own[0] - ring[place - 1][0]) / 360)));
  const [first, last] = [ring[0][0], ring.at(-1)[0]];
  if (Math.abs(first - last) > 180) ring.push([last, -86], [first, -86], ring[0]);
  return ring.map(([lon, lat]) => ol.proj.fromLonLat([lon, Math.max(lat, -86)]));
}

fetch("countries.json").then(async (response) => {
  const countries = new ol.format.TopoJSON({ layers: ["countries"] }).readFeatures(await response.json());
  const polygons = countries.flatMap((own) => own.getGeometry().getPolygons?.() ?? [own.getGeometry()]);
  const rings = polygons.flatMap((polygon) => polygon.getCoordinates().map((ring) => unwrap(structuredClone(ring))));
  outlines.getSource().addFeatures(rings.map((ring) => new ol.Feature(new ol.geom.Polygon([ring]))));
  outlines.getSource().setAttributions("Natural Earth");
});

export function showBase(url) {
  base.setSource(/^https?:/.test(url) ? new ol.source.XYZ({ url, referrerPolicy: "origin" }) : null);
}

export function showTiles(url) {
  const tileLoadFunction = (tile, address) =>
    tile.setLoader(async (extent, _, featureProjection) => {
      try {
        const bytes = await (await request(address)).arrayBuffer();
        tile.setFeatures(tile.getFormat().readFeatures(bytes, { extent, featureProjection }));
      } catch (error) {
        tile.setFeatures([]);
        report(error);
      }
    });
  data.setSource(url ? new ol.source.VectorTile({ format: new ol.format.MVT(), url, maxZoom: 22, zDirection: -1, tileLoadFunction }) : null);
}

export function fit([west, south, east, north]) {
  const extent = ol.proj.transformExtent([west, Math.max(south, -80), east, Math.min(north, 80)], "EPSG:4326", "EPSG:3857");
  map.getView().fit(extent, { padding: [30, 30, 30, 30], maxZoom: 14 });
}

function replace(layer, geometries) {
  layer.getSource().clear();
  const features = geometries.filter((own) => own.geometry).map(({ geometry, region }) => {
    return new ol.Feature({ geometry: geojson.readGeometry(geometry), region });
  });
  layer.getSource().addFeatures(features);
}

export const showRegions = (features) => replace(regions, features.map((own) => ({ ...own.properties, geometry: own.geometry })));

export function showAnswer(question, features, boxes) {
  const ring = ([west, south, east, north]) => [[west, south], [east, south], [east, north], [west, north], [west, south]];
  replace(asked, [{ geometry: question }]);
  replace(found, features);
  replace(cells, boxes.map((box) => ({ geometry: { type: "Polygon", coordinates: [ring(box)] } })));
}

// An edge that is straight on this map is a curve in longitude and latitude.
function densified(polygon) {
  const [ring, steps] = [polygon.getCoordinates()[0], Array.from({ length: 16 }, (_, step) => step / 16)];
  const along = (to, place) => steps.map((share) => ring[place].map((from, axis) => from + share * (to[axis] - from)));
  return new ol.geom.Polygon([[...ring.slice(1).flatMap(along), ring[0]]]);
}

// Calls `ask` with each point that is clicked or, while `drawing` is active, each polygon that is drawn.
export const drawing = new ol.interaction.Draw({ type: "Polygon", stopClick: true });
export function listen(ask) {
  drawing.setActive(false);
  map.addInteraction(drawing);
  drawing.on("drawend", ({ feature }) => ask(geojson.writeGeometryObject(densified(feature.getGeometry()))));
  map.on("singleclick", ({ coordinate }) => drawing.getActive() || ask({ type: "Point", coordinates: ol.proj.toLonLat(coordinate) }));
}
