// The pieces that pages are made of.

import { fill, h, svg } from "./dom.js";
import { ahead, amount, now, visible } from "./format.js";
import { poll } from "./poll.js";

export const note = (text) => h("p.note", null, text);
export const dim = (...text) => h("span.dim", null, text);
export const badge = (tone, text) => h(`span.badge.${tone}`, null, text);
export const button = (label, onclick, tone) => h(tone ? `button.${tone}` : "button", { type: "button", onclick }, label);
export const userText = (text) => h("bdi", { title: visible(text) }, visible(text));

// `width` is in twelfths of the page.
export function panel(title, width, ...tools) {
  const body = h("div.body", null, note("Loading…"));
  const fault = h("p.fault");
  const heading = h("div.heading", null, h("h2", null, title), tools);
  const node = h(`section.panel.w${width}`, { "aria-label": title }, heading, fault, body);
  return { node, body, fault, show: (...children) => fill(body, children) };
}

// Runs `refresh` now and then. After a failure the panel keeps its last figures, and says so.
export function keepFresh(target, seconds, refresh) {
  poll(seconds, async () => {
    try {
      await refresh();
      fill(target.fault);
    } catch (error) {
      fill(target.fault, error.message);
    }
  });
}

// A column is [heading, cell of a row, classes].
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return note(whenEmpty);
  const headings = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  const cells = (row) => columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  return h("table", null,
    h("thead", null, h("tr", null, headings)),
    h("tbody", null, rows.map((row) => h("tr", null, cells(row)))));
}

export function keyAddress(tier, key) {
  return `#key?${new URLSearchParams(tier === "global" ? { tier } : { tier, key })}`;
}

export function keyLink(tier, { key, name }) {
  return h("a.key", { href: keyAddress(tier, key) }, tier === "global" ? "global" : userText(name || key));
}

export function tierAndKey(row) {
  if (row.tier === "global") return keyLink(row.tier, row);
  return [dim(`${row.tier} `), row.key != null && keyLink(row.tier, row)];
}

// Parts are [share, tone], drawn over each other from the left.
export function meter(...parts) {
  const bar = ([share, tone]) =>
    svg("rect", { class: tone, height: 6, rx: 2, width: `${100 * Math.min(1, Math.max(0, share || 0))}%` });
  return svg("svg", { class: "meter", "aria-hidden": "true" }, bar([1, "track"]), parts.map(bar));
}

export const usedShare = (limit) => (Number(limit.limit) ? limit.used / limit.limit : 1);

// The pale part reaches to the forecast for the period's end.
export function limitMeter(limit) {
  const share = usedShare(limit);
  const tone = share >= 1 ? "bad" : share >= 0.8 || limit.forecast?.runs_out_at ? "warn" : "main";
  return meter([limit.forecast?.used_at_end / limit.limit, `${tone} pale`], [share, tone]);
}

export function forecast(limit) {
  if (limit.kind !== "quota") return "";
  if (usedShare(limit) >= 1) return badge("bad", limit.when_spent === "reject" ? "spent" : `on ${limit.when_spent}`);
  const { runs_out_at: runsOutAt, used_at_end: usedAtEnd } = limit.forecast ?? {};
  if (runsOutAt) return badge("warn", `runs out ${runsOutAt > now() ? ahead(runsOutAt) : "now"}`);
  return dim(usedAtEnd == null ? "–" : `ends at ${amount(usedAtEnd)}`);
}

export const resets = (limit) => (limit.resets_at > now() ? ahead(limit.resets_at) : dim("–"));

export function figure(label, value, unit, tone) {
  return h("div.figure", null, h("dt", null, label), h("dd", { class: tone }, value, unit && h("small", null, unit)));
}

// A row of buttons, one of them pressed. `changed` follows each press.
export function choice(label, options, changed) {
  const node = h("div.choice", { role: "group", "aria-label": label });
  const chosen = { node, value: Object.values(options)[0] };
  const press = (value) => {
    chosen.value = value;
    draw();
    changed();
  };
  const draw = () => fill(node, Object.entries(options).map(([text, value]) =>
    h("button", { "aria-pressed": String(value === chosen.value), onclick: () => press(value) }, text)));
  draw();
  return chosen;
}

// Options are [value, text].
export function select(attributes, options, chosen) {
  return h("select", attributes, options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}
