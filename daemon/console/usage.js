// Usage and cost from the ledger: the trend, and who has what share of it.

import { callPages, subject } from "./api.js";
import { chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { brief, clock, count, day, dollars, isoAgo, now, percent, sum, visible } from "./format.js";
import { choice, dim, figure, keepFresh, keyLink, meter, note, panel, table, userText } from "./parts.js";
import { refreshNow } from "./poll.js";

const HOUR = 3600;
const DAY = 86400;
const RANGES = {
  "24 h": { per: "hour", step: HOUR, steps: 24 },
  "7 d": { per: "day", step: DAY, steps: 7 },
  "30 d": { per: "day", step: DAY, steps: 30 },
  "90 d": { per: "day", step: DAY, steps: 90 },
};
const MEASURES = {
  Cost: { of: (row) => Number(row.cost), value: dollars, axis: (value) => (value % 1 ? dollars(value) : `$${brief(value)}`) },
  Tokens: { of: (row) => row.input_tokens + row.output_tokens, value: count, axis: brief },
  Requests: { of: (row) => row.requests, value: count, axis: brief },
};
const GROUPS = { Model: "model", User: "user", Token: "token", Pool: "pool", Channel: "channel" };
const TONES = ["s1", "s2", "s3", "s4", "s5"];
const SHARES_SHOWN = 25;

const report = (fields) => callPages("report", fields, "rows");

// Hours and days begin where the daemon's zone has them, which a row shows.
async function fetchTrend(range, fields) {
  const { items } = await report({ ...fields, per: range.per, from: isoAgo(range.steps * range.step) });
  const known = items.at(-1)?.starts_at ?? 0;
  const start = known + (Math.floor((now() - known) / range.step) - range.steps + 1) * range.step;
  const rows = items.filter((row) => row.starts_at > start - range.step / 2);
  return { start, rows, from: new Date((rows[0]?.starts_at ?? start) * 1000).toISOString() };
}

function stepValues(rows, start, range, measure) {
  const values = Array(range.steps).fill(0);
  for (const row of rows) values[Math.min(range.steps - 1, Math.round((row.starts_at - start) / range.step))] += measure.of(row);
  return values;
}

function barsOf(series, start, range, measure) {
  const time = (moment) => (range.step === HOUR ? clock(moment, false) : day(moment + DAY / 2));
  return { bars: true, start, step: range.step, series, time, axis: measure.axis, value: measure.value };
}

function trendPanel(title, width, height) {
  const measure = choice("Measure", MEASURES, refreshNow);
  const range = choice("Span", RANGES, refreshNow);
  const graph = chart(title, height);
  const target = panel(title, width, measure.node, range.node);
  target.body.replaceChildren(graph.node);
  return { ...target, measure, range, graph };
}

export function keyTrendPanel(fields, width) {
  const trend = trendPanel("Usage", width, 170);
  keepFresh(trend, 15, async () => {
    const [range, measure] = [trend.range.value, trend.measure.value];
    const { start, rows } = await fetchTrend(range, fields);
    const values = stepValues(rows, start, range, measure);
    trend.graph.show(barsOf([{ label: `${measure.value(sum(values))} in all`, tone: "main", values }], start, range, measure));
  });
  return trend;
}

function figures(rows) {
  const total = (name) => sum(rows.map((row) => Number(row[name])));
  return [
    figure("Cost", dollars(total("cost"))),
    figure("Requests booked", count(total("requests"))),
    figure("Input tokens", count(total("input_tokens"))),
    figure("Output tokens", count(total("output_tokens"))),
    figure("Overage billed", dollars(total("overage_billed"))),
    figure("Cost that is estimated", dollars(total("estimated_cost"))),
  ];
}

function sharesTable(by, rows, leaders, measure) {
  const whole = sum(rows.map(measure.of));
  const tone = (row) => TONES[leaders.indexOf(row)] ?? "other";
  const name = (row) => (row.key == null ? dim(`no ${by}`) : by === "model" ? userText(row.key) : keyLink(by, row));
  return table([
    [by[0].toUpperCase() + by.slice(1), (row) => [h("i", { class: `swatch ${tone(row)}` }), name(row)], "name"],
    ["Share", (row) => meter([measure.of(row) / whole, tone(row)]), "long"],
    ["", (row) => percent(measure.of(row) / whole), "number"],
    ["Requests", (row) => count(row.requests), "number"],
    ["Input tokens", (row) => count(row.input_tokens), "number"],
    ["Output tokens", (row) => count(row.output_tokens), "number"],
    ["Cost", (row) => dollars(row.cost), "number"],
  ], rows.slice(0, SHARES_SHOWN), "Nothing was booked in this span.");
}

// One small report for each leader, since every key's every step could be millions of rows.
async function leaderSeries(by, leaders, total, range, measure) {
  const rest = stepValues(total.rows, total.start, range, measure);
  const series = [];
  for (const [at, row] of leaders.entries()) {
    const { items } = await report({ ...subject(by, row.key), per: range.per, from: total.from });
    const values = stepValues(items, total.start, range, measure);
    values.forEach((value, step) => (rest[step] = Math.max(0, rest[step] - value)));
    series.push({ label: visible(row.name || row.key), tone: TONES[at], values });
  }
  return series.length && sum(rest) < 1e-9 ? series : [...series, { label: "Other", tone: "other", values: rest }];
}

export function usagePage() {
  const strip = h("dl.figures.w12");
  const trend = trendPanel("Trend", 12, 230);
  const group = choice("Group by", GROUPS, refreshNow);
  const shares = panel("Shares", 12, group.node);
  keepFresh(trend, 30, async () => {
    const [range, measure, by] = [trend.range.value, trend.measure.value, group.value];
    const total = await fetchTrend(range, {});
    const { items: rows, cut } = await report({ by, from: total.from });
    rows.sort((a, b) => measure.of(b) - measure.of(a));
    const leaders = rows.filter((row) => row.key != null && !/^forgotten-\d+(@|$)/.test(row.key)).slice(0, TONES.length);
    trend.graph.show(barsOf(await leaderSeries(by, leaders, total, range, measure), total.start, range, measure));
    fill(strip, figures(total.rows));
    shares.show(
      cut && note(`These are shares among the first ${count(rows.length)} keys only. "slotgate report" lists them all.`),
      sharesTable(by, rows, leaders, measure),
      rows.length > SHARES_SHOWN && note(`And ${count(rows.length - SHARES_SHOWN)} smaller ones.`));
  });
  return [strip, trend.node, shares.node];
}
