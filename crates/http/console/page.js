// Calls to the gateway, and tables on the page. Stored values only ever become text nodes.

export const $ = (id) => document.getElementById(id);

// A token in the address is moved out of it, so that it is in no history and no bookmark.
const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) {
  sessionStorage.token = given;
  history.replaceState(null, "", location.pathname);
}

export async function request(path, init = {}) {
  const response = await fetch(path, { ...init, headers: { authorization: `Bearer ${sessionStorage.token}` } });
  if (response.ok) return response;
  if (response.status === 401) $("login").hidden = false;
  const { description, field } = await response.json();
  throw new Error(field ? `${field}: ${description}` : description);
}

// An integer that a float cannot hold keeps its digits.
const exact = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value);
export const parse = (text) => JSON.parse(text, exact);
export const post = (body) => ({ method: "POST", body: JSON.stringify(body) });
export const call = async (path, body) => parse(await (await request(path, body && post(body))).text());

// Wraps a handler so that its failure is shown.
export const shown = (handler) => async (...values) => {
  try {
    $("problem").hidden = true;
    await handler(...values);
  } catch (error) {
    report(error);
  }
};

export function report(error) {
  Object.assign($("problem"), { textContent: error.message, hidden: false });
}

export const element = (name, properties) => Object.assign(document.createElement(name), properties);

export function fill(id, rows) {
  const table = element("table");
  const names = Object.keys(rows[0] ?? {});
  const kind = (name) => (rows.some((row) => typeof row[name] === "number") ? "number" : "");
  const kinds = names.map(kind);
  table.insertRow().append(...names.map((name, place) => element("th", { textContent: name, className: kinds[place] })));
  for (const row of rows) {
    const cells = names.map((name, place) => {
      const [cell, value] = [element("td", { className: kinds[place] }), row[name] ?? ""];
      cell.append(typeof value === "object" && !(value instanceof Node) ? JSON.stringify(value).slice(0, 200) : value);
      return cell;
    });
    table.insertRow().append(...cells);
  }
  $(id).replaceChildren(...(rows.length ? [table] : []));
}
