// What has happened: refusals, alerts and the admins' changes, newest first.

import { call, callPages } from "./api.js";
import { input } from "./dialog.js";
import { h } from "./dom.js";
import { count, isoAgo, moment, visible, words } from "./format.js";
import { badge, dim, keepFresh, keyLink, note, panel, select, table, tierAndKey, userText } from "./parts.js";
import { refreshNow } from "./poll.js";

const REASONS = ["rate", "concurrency", "quota", "too_large", "blocked", "cooldown", "full", "unavailable"];
const SINCE = [["", "Any time"], ["5min", "Last 5 minutes"], ["1h", "Last hour"], ["1d", "Last day"]];
const SEVERITY_TONES = { critical: "bad", warning: "warn" };
const EVENTS_SHOWN = 200;
const CHANGES_SHOWN = 30;

function askedBy(event) {
  const others = ["ip", "token", "user"].filter((tier) => tier !== event.tier && event[tier] != null);
  return others.map((tier) => [keyLink(tier, { key: event[tier] }), " "]);
}

function eventsTable(events) {
  return table([
    ["Time", (event) => dim(moment(event.last_at))],
    ["Times", (event) => `${event.estimated ? "≈" : ""}${count(event.count)}`, "number"],
    ["Refused by", (event) => (event.many_keys ? dim(`${event.tier}: many keys`) : tierAndKey(event)), "clip"],
    ["Reason", (event) => [words(event.reason), event.shadow && badge("warn.after", "shadow")]],
    ["Figure", (event) => [event.figure, event.limit_name && dim(" ", userText(event.limit_name))]],
    ["Asked by", askedBy, "grow"],
  ], events.sort((a, b) => b.last_at - a.last_at), "No refusal matches.");
}

export function eventsPanel(width, fields, ...tools) {
  const target = panel("Refusals and blocks", width, tools);
  keepFresh(target, 2, async () => {
    const { events, more } = await call("events", fields());
    target.show(eventsTable(events), more && note("There are earlier ones."));
  });
  return target;
}

function alertItem(alert) {
  const who = `${alert.tier} ${alert.name || alert.key} `; // it is on the line above
  const what = alert.summary.startsWith(who) ? alert.summary.slice(who.length) : alert.summary;
  return h("li", null,
    h("div.line", null, badge(SEVERITY_TONES[alert.severity] ?? "plain", words(alert.kind)),
      h("span.who", null, alert.tier && tierAndKey(alert)), dim(moment(alert.raised_at))),
    h("p", { title: alert.advice }, visible(what)));
}

export function alertsPanel(width, most) {
  const target = panel("Recent alerts", width);
  keepFresh(target, 2, async () => {
    const { alerts } = await call("alerts", { most });
    target.show(alerts.length ? h("ul.alerts", null, alerts.reverse().map(alertItem)) : note("No alerts."));
  });
  return target;
}

export function changesPanel(width, fields) {
  const target = panel("Changes in the last 7 days", width);
  keepFresh(target, 15, async () => {
    const { items, cut } = await callPages("audit", { ...fields, from: isoAgo(7 * 86400) }, "changes");
    target.show(cut && note('There are too many to reach the latest. "slotgate audit" lists them all.'), table([
      ["Time", (row) => dim(moment(row.made_at))],
      ["Change", (row) => row.action],
      ["Of", (row) => [dim(`${row.tier} `), row.key && userText(row.key)], "clip"],
      ["Detail and reason", (row) => [row.detail && userText(row.detail), row.reason && dim(" “", userText(row.reason), "”")], "grow"],
      ["By", (row) => userText(row.host ? `${row.caller} on ${row.host}` : row.caller), "clip"],
    ], items.slice(-CHANGES_SHOWN).reverse(), "No changes."));
  });
  return target;
}

export function eventsPage(parameters, tiers) {
  const filter = (label, options, chosen) => select({ "aria-label": label, onchange: refreshNow }, options, chosen);
  const tier = filter("Tier", [["", "Any tier"], ...tiers.map((name) => [name, name])], parameters.get("tier"));
  const reason = filter("Reason", [["", "Any reason"], ...REASONS.map((name) => [name, words(name)])], parameters.get("reason"));
  const since = filter("Since", SINCE, "");
  const key = input(null, { "aria-label": "Key", placeholder: "Key, with a tier", onchange: refreshNow });
  const fields = () => ({
    most: EVENTS_SHOWN, tier: tier.value || undefined, key: key.value || undefined, reason: reason.value, from: since.value,
  });
  return [eventsPanel(8, fields, tier, key, reason, since).node, alertsPanel(4, 30).node];
}
