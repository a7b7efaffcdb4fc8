// The panel beside the map.

import { colourOf, drawing, fit, listen, regions, showAnswer, showBase, showRegions, showTiles } from "./map.js";
import { $, call, element, fill, parse, post, report, request, shown } from "./page.js";

const ROWS_SHOWN = 500;
const REFRESH_MS = 3000;

let tables = [];
// Only the answer to the latest question is shown, and the regions are drawn again only when they change.
let [question, asking, regionsShown] = [null, 0, ""];
const path = (rest) => `/tables/${encodeURIComponent($("table").value)}/${rest}`;
const hasPlace = () => tables.find((own) => own.name === $("table").value)?.place;
const filter = () => $("where").value.trim() || null;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function press(button, group) {
  for (const own of group) own.setAttribute("aria-pressed", own === button);
}

async function ask(geometry) {
  const [turn, began, common] = [++asking, performance.now(), { where: filter(), explain: true, format: "geojson" }];
  question = geometry;
  let answer, summary, visits;
  if (geometry.type === "Point") {
    const [lon, lat] = geometry.coordinates;
    answer = await call(path("nearest"), { ...common, lon, lat, k: $("k").value });
    visits = answer.explain.regions;
    summary = `The nearest ${counted(answer.result.features.length, "row")}, from ${counted(answer.explain.cells.flat().length, "cell")}`;
  } else {
    const area = { ...common, polygon: geometry, intersects: true };
    let total;
    [answer, total] = await Promise.all([
      call(path("within"), { ...area, limit: ROWS_SHOWN }),
      call(path("aggregate"), { ...area, format: "json" }),
    ]);
    const [count, listed] = [total.result[0].count, answer.result.features.length];
    visits = [...total.explain.regions, ...answer.explain.regions];
    summary = `${counted(count, "row")} inside${listed < count ? `, of which ${listed} are listed` : ""}`;
  }
  if (turn !== asking) return;
  $("summary").textContent = `${summary}, in ${Math.round(performance.now() - began)} ms.`;
  const sum = (own, name) => own.reduce((all, visit) => all + visit[name], 0);
  const work = Object.entries(Object.groupBy(visits, (visit) => visit.node));
  fill("work", work.map(([node, own]) => ({
    node: `node ${node}`,
    regions: new Set(own.map((visit) => visit.region)).size,
    "rows examined": sum(own, "examined"),
    "rows sent": sum(own, "sent"),
  })));
  const rounded = ({ distance_m, ...own }) => (distance_m === undefined ? own : { metres: Math.round(distance_m), ...own });
  fill("rows", answer.result.features.map((feature) => rounded(feature.properties)));
  showAnswer(geometry, answer.result.features, geometry.type === "Point" ? answer.explain.cells.flat() : []);
}

async function refresh() {
  const { role, nodes, troubles } = await call("/cluster");
  $("health").textContent = troubles.join("; ") || "Each region has a leader and all its replicas.";
  fill("nodes", nodes.map(({ node, health, standing, address, replicas }) => ({ node, health, standing, address, replicas })));
  if (!$("table").value) return;
  const { features } = await call(path("regions"));
  const state = JSON.stringify(features);
  if (state === regionsShown) return;
  regionsShown = state;
  showRegions(features);
  fill("regions", features.map(({ geometry, properties: { region, kind, rows, leader, replicas } }) => {
    const name = element("span", { textContent: region, className: "swatch" });
    name.style.borderColor = geometry ? colourOf(region) : "transparent";
    const onclick = shown(() => call(path(`regions/${region}/split`), {}).then(refresh));
    const split = role === "admin" ? element("button", { textContent: "Split", onclick }) : "";
    return { region: name, kind, rows, leader: leader ?? "none", replicas: replicas.toSorted().join(" "), "": split };
  }));
}

async function advise() {
  $("advice").textContent = "";
  fill("layouts", []);
  const { row_key, recommended, layouts, queries } = await call(path("advice"));
  $("advice").textContent = `For ${counted(queries.length, "kind")} of query so far: the row key (${row_key.join(", ")}), and the families of ${recommended}.`;
  fill("layouts", layouts.map(({ algorithm, cost, families }) => ({
    layout: algorithm,
    "cost, s": Number(cost.toPrecision(3)),
    families: families.map((family) => family.join(", ")).join(" | "),
  })));
}

// Reads only as much of the answer as is shown.
async function run() {
  const began = performance.now();
  const response = await request("/sql", post({ q: $("statement").value, format: "jsonl" }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [text, lines] = ["", []];
  while (lines.length <= ROWS_SHOWN) {
    const { done, value } = await reader.read();
    if (done) break;
    lines = (text += value).split("\n").slice(0, -1);
  }
  reader.cancel();
  const rows = lines.length > ROWS_SHOWN ? `The first ${ROWS_SHOWN} rows` : counted(lines.length, "row");
  $("timing").textContent = `${rows}, in ${Math.round(performance.now() - began)} ms.`;
  fill("answer", lines.slice(0, ROWS_SHOWN).map(parse));
}

function drawTable() {
  showTiles(hasPlace() && `${path("tiles/{z}/{x}/{y}")}?${new URLSearchParams({ columns: "", ...(filter() && { where: filter() }) })}`);
}

async function open() {
  [question, $("where").value] = [null, ""];
  $("statement").value = `SELECT * FROM "${$("table").value.replaceAll('"', '""')}" LIMIT 10`;
  ["work", "rows", "answer"].forEach((id) => fill(id, []));
  showAnswer(null, [], []);
  const [{ bounds }] = await Promise.all([hasPlace() ? call(path("tiles.json")) : {}, refresh()]);
  if (bounds) fit(bounds);
  drawTable();
  if (!$("advisor").hidden) await advise();
}

async function start() {
  $("login").hidden = Boolean(sessionStorage.token);
  if (!sessionStorage.token) return;
  ({ tables } = await call("/tables"));
  $("table").replaceChildren(...tables.map(({ name }) => new Option(name, name)));
  if (tables.length) return open();
  $("summary").textContent = "There are no tables yet. `ninecell import` makes one.";
  await refresh();
}

const tabs = document.querySelectorAll("[data-tab]");
for (const tab of tabs) {
  tab.onclick = shown(async () => {
    press(tab, tabs);
    for (const own of tabs) $(own.dataset.tab).hidden = own !== tab;
    if (tab.dataset.tab === "advisor") await advise();
  });
}
for (const [mode, hint] of [["pick", "Click the map to find the nearest rows."], ["draw", "Click each corner, and then the first again."]]) {
  $(mode).onclick = () => {
    press($(mode), [$("pick"), $("draw")]);
    drawing.setActive(mode === "draw");
    $("summary").textContent = hint;
  };
}
$("login").onsubmit = shown((event) => {
  event.preventDefault();
  sessionStorage.token = event.target.token.value.trim();
  return start();
});
$("table").onchange = shown(open);
$("k").onchange = shown(() => question && ask(question));
$("where").onchange = shown(() => (drawTable(), question && ask(question)));
$("run").onclick = shown(run);
$("statement").onkeydown = (event) => void (event.key === "Enter" && event.ctrlKey && $("run").click());
$("show-regions").onchange = ({ target }) => regions.setVisible(target.checked);
$("base").onchange = ({ target }) => showBase((localStorage.base = target.value));
showBase(($("base").value = localStorage.base ?? ""));
listen(shown(ask));
setInterval(() => $("login").hidden && !document.hidden && refresh().catch(report), REFRESH_MS);
shown(start)();
