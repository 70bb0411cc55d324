// Draws the report. Names reach the page only as text nodes, or escaped for the charts.

/** @typedef {{bytes: number | null, files: number, cold?: number}} Totals */
/** @typedef {Totals & {name: string}} Named */
/** @typedef {Totals & {band: number}} Band */
/** @typedef {Named & {dir: string, used: string | null}} Directory */
/**
 * @typedef {object} Figures
 * @property {string} title
 * @property {string} made
 * @property {string} source
 * @property {string} top
 * @property {string} asOf
 * @property {boolean} isAllocated
 * @property {boolean} hidesLinks
 * @property {number} unreadable
 * @property {Totals & {directories: number, unknown: number}} totals
 * @property {Directory[]} tree
 * @property {Named[]} largest
 * @property {Band[]} ages
 * @property {Band[]} sizes
 * @property {Named[]} users
 * @property {Named[]} groups
 * @property {Named[]} projects
 * @property {Named[]} [tags]
 * @property {Band[]} [osts]
 * @property {Band[]} [mdts]
 * @property {(Totals & {time: string})[] | null} [history]
 * @property {Named[] | null} [growth]
 */
/** @typedef {{newPlot(node: HTMLElement, traces: object[], layout: object, config: object): void}} Charts */

const [ACTIVE, COLD, NEUTRAL, MUTED, LINE] = ["#e8873a", "#3f76b5", "#a9b7c6", "#5d6b7a", "#e3e8ee"];
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const AGES = ["< 1 week", "< 1 month", "< 3 months", "< 1 year", "1–2 years", "2–5 years", "> 5 years"];
const FIRST_COLD_AGE = 4;
const SIZES = ["empty", "< 4 KiB", "< 64 KiB", "< 1 MiB", "< 16 MiB", "< 256 MiB", "< 4 GiB", "< 64 GiB", "< 1 TiB", "larger"];
const COLDEST_ROWS = 12;
const NARROW_PIXELS = 600;
const NAME_END = 36;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @type {Figures} */
const figures = JSON.parse(find("#figures").textContent ?? "");
/** @type {Charts} */
const charts = Reflect.get(window, "Plotly");
/** Charts are drawn last, when the width of each is known. @type {(() => void)[]} */
const drawings = [];

/** @param {number} bytes */
const unitOf = (bytes) => Math.min(Math.floor(Math.log2(Math.abs(bytes) || 1) / 10), UNITS.length - 1);
/** @param {number} number */
const count = (number) => number.toLocaleString("en-US");
/** @param {number} part @param {number | null} whole */
const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
/** @param {string} text */
const escaped = (text) => text.replace(/[&<>]/g, (it) => `&#${it.charCodeAt(0)};`);

/** A long path keeps both its ends. @param {string} name */
function shortened(name) {
  const letters = [...name];
  return letters.length > 2 * NAME_END ? `${letters.slice(0, NAME_END).join("")}…${letters.slice(-NAME_END).join("")}` : name;
}

/** @param {number | null} bytes */
function size(bytes) {
  if (bytes === null) return "unknown";
  const unit = Math.max(unitOf(bytes), 0);
  return `${(bytes / 1024 ** unit).toFixed(Math.min(unit, 1))} ${UNITS[unit]}`;
}

/** @param {HTMLElement} parent @param {string} tag @param {string} [text] @param {string} [className] */
function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

/** @param {string} title @param {string} note @param {string} [className] */
function card(title, note, className) {
  const section = add(find("main"), "section", "", className);
  add(section, "h2", title);
  add(section, "p", note);
  return section;
}

/** @param {HTMLElement} section @param {object[]} traces @param {object} layout @param {number} [height] */
function chart(section, traces, layout, height = 270) {
  const node = add(section, "div");
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: MUTED };
  const common = { height, font, margin: { t: 8, r: 4, b: 8, l: 4 }, showlegend: false, dragmode: false };
  drawings.push(() => charts.newPlot(node, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true }));
}

/** A spreadsheet must not take a name for a formula. @param {string} name @param {Named[]} rows */
function download(name, rows) {
  /** @param {string} text */
  const cell = (text) => `"${text.replace(/^[\s=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const lines = rows.map((row) => `${cell(row.name)},${row.bytes ?? ""},${row.files},${row.cold ?? ""}\r\n`);
  const text = `\uFEFFname,bytes,inodes,cold_bytes\r\n${lines.join("")}`;
  const href = `data:text/csv;charset=utf-8,${encodeURIComponent(text)}`;
  Object.assign(document.createElement("a"), { href, download: `${name}.csv` }).click();
}

/**
 * @template {Named} Row
 * @param {string} title @param {string} note @param {Row[] | null | undefined} rows
 * @param {Record<string, (row: Row) => string>} [columns]
 */
function ranking(title, note, rows, columns) {
  if (!rows?.length) return;
  const section = card(title, note);
  const button = add(section, "button", "CSV");
  button.onclick = () => download(title, rows);
  section.prepend(button);
  /** @type {Record<string, (row: Row) => string>} */
  const shown = columns ?? {
    Size: (row) => size(row.bytes),
    Inodes: (row) => count(row.files),
    Cold: (row) => percent(row.cold ?? 0, row.bytes),
  };
  const table = add(section, "table");
  const head = add(table, "tr");
  for (const name of ["", ...Object.keys(shown)]) add(head, "th", name);
  const most = Math.max(...rows.map((row) => Math.abs(row.bytes ?? 0)), 1);
  for (const row of rows) {
    const line = add(table, "tr");
    const cell = Object.assign(add(line, "td", shortened(row.name)), { title: row.name });
    const bar = add(cell, "div", "", "bar");
    const [all, cold] = [Math.abs(row.bytes ?? 0), row.cold ?? 0];
    for (const part of [all - cold, cold]) add(bar, "span").style.width = `${(100 * part) / most}%`;
    for (const value of Object.values(shown)) add(line, "td", value(row));
  }
}

/** @param {string} dir */
const parentOf = (dir) => (dir === "/" ? "" : dir.slice(0, Math.max(dir.lastIndexOf("/"), 1)));

function treemap() {
  const nodes = figures.tree.filter((node) => node.bytes);
  if (!nodes.length) return;
  const section = card("Where the space is", "Click a directory to open it. Orange is in use, and blue is cold.", "wide");
  const ids = new Map(nodes.map((node, at) => [node.dir, `node${at}`]));
  // A box has its own bytes, and those of the boxes in it.
  const own = new Map(nodes.map((node) => [node.dir, node.bytes ?? 0]));
  for (const { dir, bytes } of nodes.slice(1)) own.set(parentOf(dir), (own.get(parentOf(dir)) ?? 0) - (bytes ?? 0));
  const trace = {
    type: "treemap",
    ids: [...ids.values()],
    parents: nodes.map((node) => ids.get(parentOf(node.dir)) ?? ""),
    labels: nodes.map((node, at) => escaped(at ? node.dir.slice(node.dir.lastIndexOf("/") + 1) : node.name)),
    values: nodes.map((node) => Math.max(own.get(node.dir) ?? 0, 0)),
    text: nodes.map((node) => size(node.bytes)),
    hovertext: nodes.map(
      (node) => `${escaped(node.name)}<br>${size(node.bytes)}, ${count(node.files)} inodes, ${percent(node.cold ?? 0, node.bytes)} cold`,
    ),
    hoverinfo: "text",
    textinfo: "label+text",
    maxdepth: window.innerWidth < NARROW_PIXELS ? 2 : 3,
    pathbar: { thickness: 24 },
    marker: {
      colors: nodes.map((node) => (node.cold ?? 0) / (node.bytes ?? 1)),
      colorscale: [[0, "#f3b27d"], [0.5, "#e6e6e3"], [1, "#8db2dc"]],
      cmin: 0,
      cmax: 1,
      cornerradius: 4,
      line: { color: "white", width: 1.5 },
    },
  };
  chart(section, [trace], { margin: { t: 28, r: 0, b: 0, l: 0 }, uniformtext: { minsize: 11, mode: "hide" } }, 480);
}

/** @param {string[]} labels @param {Band[]} bands */
const inBands = (labels, bands) => labels.map((_, at) => bands.find((it) => it.band === at) ?? { bytes: 0, files: 0 });
const AXIS = { automargin: true, fixedrange: true, gridcolor: LINE, zerolinecolor: LINE };
const X_AXIS = { ...AXIS, showgrid: false, tickfont: { size: 11 } };

/** @param {string[]} labels @param {Totals[]} rows @param {number[]} y @param {string | string[]} color */
function bars(labels, rows, y, color) {
  const hovertext = rows.map((row, at) => `${labels[at]}: ${size(row.bytes)}, ${count(row.files)} inodes`);
  return { type: "bar", x: labels, y, hovertext, hoverinfo: "text", marker: { color, cornerradius: 3 } };
}

/** Bytes in the unit that suits the most. @param {Totals[]} rows */
function scaled(rows) {
  const unit = unitOf(Math.max(...rows.map((row) => row.bytes ?? 0)));
  return { y: rows.map((row) => (row.bytes ?? 0) / 1024 ** unit), yaxis: { ...AXIS, ticksuffix: ` ${UNITS[unit]} ` } };
}

function distributions() {
  if (figures.ages.length) {
    const rows = inBands(AGES, figures.ages);
    const { y, yaxis } = scaled(rows);
    const colors = AGES.map((_, at) => (at < FIRST_COLD_AGE ? ACTIVE : COLD));
    chart(card("Age", "Bytes by the time since they were last read or written."), [bars(AGES, rows, y, colors)], { xaxis: X_AXIS, yaxis });
  }
  if (figures.sizes.length) {
    const labels = SIZES.slice(0, Math.max(...figures.sizes.map((it) => it.band), 4) + 1);
    const rows = inBands(labels, figures.sizes);
    /** @param {string} name @param {number[]} values @param {string} color */
    const shares = (name, values, color) => {
      const total = values.reduce((sum, it) => sum + it, 0) || 1;
      return { ...bars(labels, rows, values.map((it) => (100 * it) / total), color), name };
    };
    const traces = [shares("files", rows.map((it) => it.files), NEUTRAL), shares("bytes", rows.map((it) => it.bytes ?? 0), MUTED)];
    const legend = { orientation: "h", y: 1.12 };
    const section = card("File sizes", "The share of all files, and of all bytes, by size of file.");
    chart(section, traces, { xaxis: X_AXIS, yaxis: { ...AXIS, ticksuffix: "% " }, showlegend: true, legend });
  }
}

function coldest() {
  const byDir = new Map(figures.tree.map((node) => [node.dir, node]));
  const yearAgo = Date.parse(figures.asOf) - 365 * 86_400_000;
  /** @param {Directory | undefined} node */
  const isCold = (node) => Boolean(node?.used && Date.parse(node.used) < yearAgo);
  const rows = figures.tree.filter((node) => isCold(node) && !isCold(byDir.get(parentOf(node.dir))));
  ranking("Coldest directories", "The largest trees in which no file has been used for a year.", rows.slice(0, COLDEST_ROWS), {
    Size: (row) => size(row.bytes),
    "Last used": (row) => row.used?.slice(0, 10) ?? "",
  });
}

function targets() {
  if (figures.osts?.length) {
    const { y, yaxis } = scaled(figures.osts);
    const trace = bars(figures.osts.map((it) => `OST ${it.band}`), figures.osts, y, MUTED);
    chart(card("OST balance", "Bytes on each OST, if each file is spread evenly over its own."), [trace], { xaxis: X_AXIS, yaxis });
  }
  if (figures.mdts?.length) {
    const trace = bars(figures.mdts.map((it) => `MDT ${it.band}`), figures.mdts, figures.mdts.map((it) => it.files), MUTED);
    chart(card("MDT balance", "Inodes on each MDT."), [trace], { xaxis: X_AXIS, yaxis: AXIS, bargap: 0.5 });
  }
}

function history() {
  if (!figures.history?.length) return;
  const { y, yaxis } = scaled(figures.history);
  const times = figures.history.map((it) => it.time);
  const line = { ...bars(times, figures.history, y, MUTED), type: "scatter", mode: "lines+markers", fill: "tozeroy", fillcolor: "#5d6b7a22" };
  chart(card("Growth", "The apparent size of all files in each version."), [line], { xaxis: X_AXIS, yaxis });
  /** @param {number | null} number */
  const plus = (number) => (number && number > 0 ? "+" : "");
  ranking("Latest changes", "Since the version before. A move is not growth.", figures.growth, {
    Size: (row) => plus(row.bytes) + size(row.bytes),
    Inodes: (row) => plus(row.files) + count(row.files),
  });
}

function heading() {
  const { bytes, files, directories, cold = 0, unknown } = figures.totals;
  document.title = find("h1").textContent = figures.title;
  find("#subtitle").textContent = `${figures.top}, as of ${figures.asOf}`;
  find("footer").textContent = `Made by metafusion on ${figures.made}, from ${figures.source}. A file with several names counts ${figures.hidesLinks ? "for each" : "once"}.`;
  for (const [value, label] of [
    [size(bytes), figures.isAllocated ? "allocated" : "apparent size"],
    [count(files - directories), "files"],
    ...(directories ? [[count(directories), "directories"]] : []),
    [percent(cold, bytes), `cold: ${size(cold)} unused for a year`],
  ]) {
    const tile = add(find("#tiles"), "div", "", "tile");
    add(tile, "strong", value);
    add(tile, "p", label);
  }
  if (unknown) add(find("#warnings"), "p", `The totals leave out files of unknown size, of which there are ${count(unknown)}.`);
  if (figures.unreadable) add(find("#warnings"), "p", `Parts that could not be read, so that this report is incomplete: ${count(figures.unreadable)}.`);
}

heading();
treemap();
distributions();
history();
ranking("Users", "Those who hold the most.", figures.users);
ranking("Groups", "Those that hold the most.", figures.groups);
ranking("Largest directories", "By the files that are directly in them.", figures.largest);
coldest();
ranking("Projects", "Those that hold the most.", figures.projects);
ranking("Tags", "A file may have several.", figures.tags);
targets();
for (const draw of drawings) draw();
