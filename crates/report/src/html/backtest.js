// Draws a backtest's charts, failures and table.
// Data enters the page only as text nodes, never as markup.

/**
 * @typedef {{ calls: [number, string][], gains: string[], storage: string[], contracts: string[],
 *   rerun: string, repro: string }} Evidence
 * @typedef {{ hash: string, block: number, index: number, time: number, outcome: string, why: string[],
 *   values: (string | null)[], evidence?: Evidence }} Row
 * @typedef {{ symbol: string, decimals: number }} Unit
 * @typedef {{ from: number, to: number, rows: Row[], hasGap: boolean }} Bin
 */

const ROWS_ON_A_PAGE = 100;
const FINDINGS_AT_ONCE = 10;
const MAX_INDENT = 16;
const MAX_BINS = 200;
const WIDTH = 1100;
const HEIGHT = 100;
const TOP = 12;
/** The outcomes in the order in which a bar stacks them, from the bottom. */
const OUTCOMES = ["passed", "skipped", "error", "diverged", "knock-on", "stopped", "changed", "broken", "failed"];
const MARK = "◀ the check fails here";

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {{ first: number, last: number, gaps: [number, number][], watches: string[], units: (Unit | null)[],
 *   listed: string[], columns: (keyof Row)[], rows: Row[] }} */
const { first, last, gaps, watches, units, listed, columns, rows } = JSON.parse(byId("data").textContent);
/** @type {(row: Row) => boolean} */
const isFinding = (row) => ["failed", "broken", "stopped", "changed"].includes(row.outcome);

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.append(...children);
  return made;
}

// Failures

/** Shortens each address to the eye only, so that it is still found and copied whole. */
/** @type {(text: string) => (Node | string)[]} */
function withShortAddresses(text) {
  return text.split(/\b(0x[0-9a-f]{40})\b/).map((part, place) => {
    return place % 2 === 0 ? part : Object.assign(element("span", "address", part), { title: part });
  });
}

/** @type {(calls: Evidence["calls"]) => HTMLElement} */
function callTree(calls) {
  const parents = [element("div", "calls")];
  calls.forEach(([depth, text], place) => {
    const hasCalls = depth < MAX_INDENT && (calls[place + 1]?.[0] ?? 0) > depth;
    const kind = text.endsWith(MARK) ? "culprit failed" : text.startsWith("emit ") ? "event" : "";
    const line = element(hasCalls ? "summary" : "div", kind, ...withShortAddresses(text));
    if (depth > MAX_INDENT) line.prepend(`[${depth}] `);
    const call = hasCalls ? element("details", "", line) : line;
    call.toggleAttribute("open", hasCalls && depth < 2);
    parents[Math.min(depth, MAX_INDENT)]?.append(call);
    if (text.endsWith(MARK) || text.startsWith("at ")) parents.slice(1, depth + 1).forEach((parent) => parent.setAttribute("open", ""));
    if (hasCalls) parents[depth + 1] = call;
  });
  return parents[0];
}

/** @type {(row: Row) => HTMLElement[]} */
function details({ why, values, evidence }) {
  const lines = [...why, ...values.map((value, place) => `${watches[place]} = ${value ?? "(none)"}`)];
  const parts = [element("pre", "", lines.join("\n") || "Every check held.")];
  if (!evidence) return parts;
  const { calls, gains, storage, contracts, rerun, repro } = evidence;
  const tooMany = "This page has no room for more call trees. The command under “Run it again” shows this one.";
  parts.push(calls.length > 0 ? callTree(calls) : element("p", "quiet", tooMany));
  /** @type {[string, string[], boolean][]} */
  const sections = [
    ["Gains and losses", gains, true],
    ["Storage", storage, false],
    ["Contracts", contracts, false],
    ["Run it again", [rerun], false],
    ["Keep it as a Foundry test", [repro], true],
  ];
  for (const [title, texts, open] of sections.filter(([, texts]) => texts.length > 0)) {
    const section = element("details", "", element("summary", "", title), element("pre", "", texts.join("\n")));
    parts.push(Object.assign(section, { open }));
  }
  return parts;
}

/** @type {(findings: Row[]) => void} */
function listFindings(findings) {
  for (const row of findings.splice(0, FINDINGS_AT_ONCE)) {
    const place = ` block ${row.block}, transaction ${row.index} `;
    const title = element("h3", "", element("span", `badge ${row.outcome}`, row.outcome), place, element("code", "", row.hash));
    byId("findings").append(element("article", "", title, ...details(row)));
  }
  if (findings.length === 0) return;
  const more = byId("findings").appendChild(element("button", "", `Show more (${findings.length} left)`));
  more.addEventListener("click", () => {
    more.remove();
    listFindings(findings);
  });
}

// The table

const search = /** @type {HTMLInputElement} */ (byId("search"));
const outcome = /** @type {HTMLSelectElement} */ (byId("outcome"));
const texts = rows.map((row) => [row.hash, ...row.why, ...row.values].join(" ").toLowerCase());
let matches = rows;
let start = 0;

/** @type {(row: Row) => HTMLElement} */
function tableRow(row) {
  const values = watches.map((_, place) => row.values[place] ?? "");
  const cells = [...columns.map((key) => `${row[key] ?? ""}`), element("span", `badge ${row.outcome}`, row.outcome)];
  const line = element("tr", "", ...[...cells, ...values, row.why[0] ?? ""].map((cell) => element("td", "", cell)));
  /** @type {HTMLElement | undefined} */
  let opened;
  const toggle = () => {
    opened ??= element("tr", "opened", Object.assign(element("td", "", ...details(row)), { colSpan: 99 }));
    if (opened.isConnected) opened.remove();
    else line.after(opened);
  };
  line.tabIndex = 0;
  line.addEventListener("click", toggle);
  line.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
  return line;
}

/** @type {(from: number) => void} */
function showPage(from) {
  start = from;
  const page = matches.slice(start, start + ROWS_ON_A_PAGE);
  byId("rows").replaceChildren(...page.map(tableRow));
  byId("shown").textContent = page.length > 0 ? `${start + 1} to ${start + page.length} of ${matches.length}` : "none";
  byId("earlier").toggleAttribute("disabled", start === 0);
  byId("later").toggleAttribute("disabled", start + page.length >= matches.length);
}

/** A number is a block if the range has it, and `5-9` is those blocks. @returns {void} */
function filter() {
  const wanted = search.value.trim().toLowerCase();
  const [, from, to = from] = (/^(\d+)(?:-(\d+))?$/.exec(wanted) ?? []).map((part) => part && Number(part));
  const isBlocks = Number(from) >= first && Number(from) <= last;
  matches = rows.filter(
    (row, place) =>
      ["", row.outcome].includes(outcome.value) &&
      (isBlocks ? row.block >= Number(from) && row.block <= Number(to) : texts[place].includes(wanted)),
  );
  showPage(0);
}

// Charts

const blocksInABin = Math.ceil((last - first + 1) / MAX_BINS);
/** @type {Bin[]} */
const bins = Array.from({ length: Math.ceil((last - first + 1) / blocksInABin) }, (_, place) => {
  const from = first + place * blocksInABin;
  const to = Math.min(from + blocksInABin - 1, last);
  return { from, to, rows: [], hasGap: gaps.some((gap) => gap[0] <= to && gap[1] >= from) };
});
rows.forEach((row) => bins[Math.floor((row.block - first) / blocksInABin)]?.rows.push(row));
const step = WIDTH / bins.length;

/** A block's time is known only where it has a transaction, so the others' are read off a straight line. */
/** @type {(block: number) => string} */
function dateOf(block) {
  const earlier = rows.findLast((row) => row.block <= block) ?? rows[0];
  const later = rows.find((row) => row.block >= block) ?? earlier;
  const [from, to] = earlier.block === later.block ? [rows[0], rows[rows.length - 1]] : [earlier, later];
  const seconds = earlier.time + ((block - earlier.block) * (to.time - from.time)) / (to.block - from.block || 1);
  const date = new Date(seconds * 1000).toJSON();
  const isExact = earlier.block === block;
  return earlier.time > 0 && date ? `${isExact ? "" : "≈ "}${date.slice(0, 16).replace("T", " ")} UTC` : "";
}

/** @type {(value: bigint, unit: Unit | null | undefined) => string} */
function withUnit(value, unit) {
  if (!unit) return value.toLocaleString("en");
  const size = value < 0n ? -value : value;
  const one = 10n ** BigInt(unit.decimals);
  const fraction = `.${`${size % one}`.padStart(unit.decimals, "0")}`.replace(/\.?0*$/, "");
  return `${value < 0n ? "-" : ""}${(size / one).toLocaleString("en")}${fraction} ${unit.symbol}`;
}

/** Marks the failures, and leads from each bin to its rows. `scale` is what the top and the bottom stand for. */
/** @type {(title: string, scale: [string, string], marks: Element[], hint: (bin: Bin) => string) => HTMLElement} */
function chart(title, scale, marks, hint) {
  const strips = bins.map((bin, place) => {
    const blocks = bin.from === bin.to ? `${bin.from}` : `${bin.from}-${bin.to}`;
    const area = shape("rect", { x: place * step, width: step, height: TOP + HEIGHT });
    const label = shape("title", {}, `block ${blocks}${bin.hasGap ? ", not searched whole" : ""}: ${hint(bin)}`);
    const column = shape("g", { class: bin.hasGap ? "column gap" : "column" }, label, area);
    if (bin.rows.some(isFinding)) {
      column.append(shape("path", { class: "failed mark", d: `M${(place + 0.5) * step - 5},0h10l-5,8zm5,8v${HEIGHT + 4}` }));
    }
    column.addEventListener("click", () => {
      search.value = blocks;
      outcome.value = "";
      filter();
      search.scrollIntoView();
    });
    return column;
  });
  const frame = { viewBox: `0 0 ${WIDTH} ${TOP + HEIGHT}`, preserveAspectRatio: "none", role: "img" };
  const ticks = [...new Set([first, Math.floor((first + last) / 2), last])].map((block) => {
    return element("span", "", `block ${block}`, element("br", ""), dateOf(block));
  });
  const [top, bottom] = scale.map((text) => element("div", "level", text));
  const picture = shape("svg", frame, ...marks, ...strips);
  return element("figure", "", element("figcaption", "", title), top, picture, bottom, element("div", "axis", ...ticks));
}

/** @returns {HTMLElement} */
function outcomeChart() {
  const most = Math.max(...bins.map((bin) => bin.rows.length));
  /** @type {(bin: Bin) => [string, number][]} */
  const counts = (bin) => OUTCOMES.map((name) => [name, bin.rows.filter((row) => row.outcome === name).length]);
  const bars = bins.flatMap((bin, place) => {
    let y = TOP + HEIGHT;
    return counts(bin).map(([name, amount]) => {
      const height = (amount / most) * HEIGHT;
      y -= height;
      return shape("rect", { class: name, x: (place + 0.1) * step, y, width: 0.8 * step, height });
    });
  });
  /** @type {(bin: Bin) => string} */
  const hint = (bin) => counts(bin).flatMap(([name, amount]) => (amount > 0 ? [`${amount} ${name}`] : [])).join(", ");
  return chart("Outcomes (▼ marks a failure)", [`${most} transaction${most === 1 ? "" : "s"}`, "0"], bars, hint);
}

/** Whole numbers stay exact until they are scaled, so that a change of one wei shows. */
/** @type {(watch: string, which: number) => HTMLElement[]} */
function watchChart(watch, which) {
  /** @type {(text: string | null | undefined) => bigint[]} */
  const number = (text) => (text && /^(-?\d+|true|false)$/.test(text) ? [BigInt(/\d/.test(text) ? text : text === "true")] : []);
  const series = bins.map((bin) => bin.rows.flatMap((row) => number(row.values[which])));
  /** @type {(values: bigint[]) => bigint[]} */
  const ends = (values) => [values.reduce((a, b) => (a < b ? a : b)), values.reduce((a, b) => (a > b ? a : b))];
  if (series.every((values) => values.length === 0)) return [];
  const [least, most] = ends(series.flat());
  /** @type {(value: bigint) => number} */
  const y = (value) => TOP + HEIGHT - 2 - (most === least ? 0.5 : Number(((value - least) * 1000n) / (most - least)) / 1000) * (HEIGHT - 4);
  // A value holds until the next transaction, unless some are unknown. A bin's extremes are drawn, so no spike is lost.
  let path = "";
  let isKnown = false;
  series.forEach((values, place) => {
    const heights = values.length > 0 ? [values[0], ...ends(values), values[values.length - 1]].map(y) : [];
    const middle = (place + 0.5) * step;
    const bin = bins[place];
    if (heights.length > 0) path += `${isKnown ? `H${middle}` : `M${middle - 1},${heights[0]}h1`}V${heights.join("V")}`;
    const isLost = bin.hasGap || bin.rows.some((row) => row.outcome !== "skipped" && !row.values[which]);
    isKnown = !isLost && (isKnown || heights.length > 0);
    if (isKnown) path += `H${(place + 1) * step}`;
  });
  const line = shape("path", { class: "line", d: path });
  /** @type {(bin: Bin) => string} */
  const hint = (bin) => bin.rows.findLast((row) => row.values[which])?.values[which] ?? "no transaction";
  return [chart(watch, [withUnit(most, units[which]), withUnit(least, units[which])], [line], hint)];
}

if (rows.length > 0) byId("charts").append(outcomeChart(), ...watches.flatMap(watchChart));
if (listed.length > 0) byId("findings").append(element("h2", "", "Failures"));
const byHash = new Map(rows.map((row) => [row.hash, row]));
listFindings(listed.flatMap((hash) => byHash.get(hash) ?? []));
search.addEventListener("input", filter);
outcome.addEventListener("input", filter);
byId("earlier").addEventListener("click", () => showPage(start - ROWS_ON_A_PAGE));
byId("later").addEventListener("click", () => showPage(start + ROWS_ON_A_PAGE));
filter();
