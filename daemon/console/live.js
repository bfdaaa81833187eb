// The first page: what is going on now, who causes it, and what will run out.

import { call, callPages } from "./api.js";
import { chart, sparkline } from "./chart.js";
import { fill, h } from "./dom.js";
import { alertsPanel } from "./events.js";
import { amount, brief, clock, count, dollars, isoAgo, limitText, percent, rate, sum, words } from "./format.js";
import {
  badge, choice, dim, figure, forecast, keepFresh, keyLink, limitMeter, meter, panel, resets, table, tierAndKey, userText,
} from "./parts.js";
import { refreshNow } from "./poll.js";

const RANGES = {
  "2 min": { history: "seconds", steps: 120 },
  "10 min": { history: "seconds", steps: 600 },
  "1 h": { history: "minutes", steps: 60 },
  "24 h": { history: "minutes", steps: 1440 },
};
const KEYS_SHOWN = 8;

function figures(traffic, spent) {
  const refused = traffic.refused_per_second;
  const share = refused / (refused + traffic.admitted_per_second);
  return [
    figure("Admitted", rate(traffic.admitted_per_second), "/s"),
    figure("Refused", rate(refused), "/s"),
    figure("Share refused", percent(share), null, share >= 0.25 && "bad"),
    figure("Would be refused", rate(traffic.shadowed_per_second), "/s", traffic.shadowed_per_second > 0 && "warn"),
    figure("Calls in progress", count(traffic.leases_open)),
    figure("Tokens, 24 h", spent ? count(spent.tokens) : "–"),
    figure("Cost, 24 h", spent ? dollars(spent.cost) : "–"),
  ];
}

// The window always ends now, so a young daemon's line starts part of the way in.
function trafficSeries(history, steps) {
  const known = history.admitted.length;
  const windowOf = (value) => Array.from({ length: steps }, (_, at) => (at < steps - known ? null : value(known - steps + at)));
  const { admitted, shadowed, refused, step_seconds: step } = history;
  return {
    start: history.starts_at + (known - steps) * step,
    step,
    series: [
      { label: "Admitted", tone: "main", values: windowOf((at) => admitted[at]) },
      { label: "Would be refused", tone: "warn", values: windowOf((at) => shadowed[at]) },
      { label: "Refused", tone: "bad", values: windowOf((at) => refused[at]) },
    ],
    axis: brief,
    value: (value) => `${rate(value)}/s`,
    time: (moment) => clock(moment, step < 60),
  };
}

function refusalsTable({ refusals, history }, steps) {
  const rows = new Map();
  const rowOf = ({ tier, reason }) => {
    const name = `${tier} ${reason}`;
    if (!rows.has(name)) rows.set(name, { tier, reason, refused_per_second: 0, past: [] });
    return rows.get(name);
  };
  for (const refusal of refusals) Object.assign(rowOf(refusal), refusal);
  for (const refusal of history.refusals) rowOf(refusal).past = refusal.refused.slice(-steps);
  const total = (row) => sum(row.past) * history.step_seconds;
  const shown = [...rows.values()].filter((row) => total(row) || row.refused_per_second || row.shadowed_per_second);
  const inShadow = (row) => row.shadowed_per_second > 0 && badge("warn", `${rate(row.shadowed_per_second)} shadow`);
  const filter = ({ tier, reason }) => `#events?${new URLSearchParams({ tier, reason })}`;
  return table([
    ["Tier and reason", (row) => h("a", { href: filter(row) }, dim(`${row.tier} `), words(row.reason)), "grow"],
    ["", (row) => sparkline(row.past, "bad")],
    ["Total", (row) => count(total(row)), "number"],
    ["Now /s", (row) => [inShadow(row), rate(row.refused_per_second)], "number"],
  ], shown.sort((a, b) => total(b) - total(a)), "Nothing was refused in this span.");
}

function hotTable(tier, keys) {
  const peak = Math.max(...keys.map((key) => key.per_second));
  const refusedShare = (key) => (key.refused_per_second > 0 ? percent(Math.min(1, key.refused_per_second / key.per_second)) : dim("–"));
  return table([
    ["Key", (key) => [key.surging && badge("warn", "surge"), keyLink(tier, key)], "grow"],
    ["", (key) => meter([key.per_second / peak, "bad"], [(key.per_second - key.refused_per_second) / peak, "main"])],
    ["Req/s", (key) => rate(key.per_second), "number"],
    ["Refused", refusedShare, "number"],
  ], keys, "No traffic in the last minute.");
}

function quotasTable(quotas) {
  return table([
    ["Key", (row) => [tierAndKey(row), row.model && dim(" ", userText(row.model))], "name"],
    ["Quota", (row) => [limitText(row.quota), row.quota.shadow && badge("plain", "shadow")]],
    ["Used", (row) => limitMeter(row.quota), "long"],
    ["", (row) => percent(row.used_share), "number"],
    ["Left", (row) => amount(row.quota.remaining), "number"],
    ["Forecast", (row) => forecast(row.quota)],
    ["Resets", (row) => resets(row.quota), "number"],
  ], quotas, "No quota is in use.");
}

async function spentLately() {
  const { items: rows } = await callPages("report", { from: isoAgo(86400) }, "rows");
  return {
    tokens: sum(rows.map((row) => row.input_tokens + row.output_tokens)),
    cost: sum(rows.map((row) => Number(row.cost))),
  };
}

export function livePage() {
  const strip = h("dl.figures.w12");
  const range = choice("Span", RANGES, refreshNow);
  const graph = chart("Requests a second", 176);
  const traffic = panel("Requests a second", 8, range.node);
  const refusals = panel("Refusals", 4);
  const hot = { token: panel("Hottest tokens", 4), user: panel("Hottest users", 4), ip: panel("Hottest IPs", 4) };
  const quotas = panel("Quotas nearest their limit", 8);
  let spent = null;
  traffic.body.replaceChildren(graph.node);

  keepFresh(traffic, 1, async () => {
    const { history, steps } = range.value;
    const report = await call("traffic", { history, most: KEYS_SHOWN });
    fill(strip, figures(report, spent));
    graph.show(trafficSeries(report.history, steps));
    refusals.show(refusalsTable(report, steps));
    for (const [tier, target] of Object.entries(hot)) target.show(hotTable(tier, report[`hot_${tier}s`]));
    quotas.show(quotasTable(report.quotas));
  });
  keepFresh(quotas, 30, async () => (spent = await spentLately()));
  return [strip, [traffic, refusals, ...Object.values(hot), quotas, alertsPanel(4, 5)].map((part) => part.node)];
}
