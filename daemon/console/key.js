// One key: where it stands, what it has used and been refused, and what can be done about it.

import { block, nameOf, reset, topUp, unblock, unset } from "./actions.js";
import { call, subject } from "./api.js";
import { fill, h } from "./dom.js";
import { changesPanel, eventsPanel } from "./events.js";
import { ahead, amount, limitText, percent } from "./format.js";
import { editLimits } from "./limits.js";
import {
  badge, button, dim, forecast, keepFresh, keyLink, limitMeter, panel, resets, table, usedShare, userText,
} from "./parts.js";
import { keyTrendPanel } from "./usage.js";

const SOURCES = { default: "the tier's default", request: "the application", file: "the config", admin: "an admin" };
const BOOKED_TIERS = ["global", "token", "user", "pool", "channel"];

function summary(usage) {
  const fact = (label, value) => h("span", null, dim(`${label} `), value);
  return [
    h("h1", null, usage.tier === "global" ? nameOf(usage) : [dim(`${usage.tier} `), userText(usage.name || usage.key)]),
    usage.denied && badge("bad", "denied in the config"),
    usage.attack_until && badge("warn", "tightened by attack mode"),
    usage.blocked && !usage.denied && badge("bad", usage.blocked_until ? `blocked, ends ${ahead(usage.blocked_until)}` : "blocked"),
    usage.cooldown_until && badge("warn", `cooling down, ends ${ahead(usage.cooldown_until)}`),
    h("p.facts", null,
      usage.name && fact("SHA-256", usage.key),
      usage.plan && fact("plan", userText(usage.plan)),
      fact("limits from", SOURCES[usage.source]),
      ["user", "pool"].map((tier) => usage[tier] && fact(tier, keyLink(tier, { key: usage[tier] }))),
      usage.credit.map((purse) => fact("credit left", `${amount(purse.remaining)} ${purse.unit === "usd" ? "" : purse.unit}`))),
  ];
}

function tools(usage) {
  const guard = usage.blocked ? button("Unblock", () => unblock(usage)) : button("Block", () => block(usage), "risky");
  return [
    button("Edit limits", () => editLimits(usage)),
    usage.source === "admin" && button("Revert", () => unset(usage)),
    usage.tier !== "global" && !usage.denied && guard,
  ];
}

function describe(limit) {
  return [
    limitText(limit),
    limit.name && dim(" ", userText(limit.name)),
    limit.model && dim(" for ", userText(limit.model)),
    limit.each_model && badge("plain", "each model"),
    limit.host_scope && badge("plain", "each host"),
    limit.shadow && badge("plain", "shadow"),
    Number(limit.topped_up) > 0 && badge("plain", `+${amount(limit.topped_up)} topped up`),
  ];
}

function limitsTable(usage) {
  const grants = (limit) => limit.kind === "quota" &&
    [button("Top up", () => topUp(usage, limit)), !limit.each_model && button("Reset", () => reset(usage, limit))];
  return table([
    ["Kind", (limit) => dim(limit.kind)],
    ["Limit", describe, "name wrap"],
    ["Used", limitMeter, "long"],
    ["", (limit) => percent(usedShare(limit)), "number"],
    ["", (limit) => `${amount(limit.used)} of ${amount(limit.limit)}`, "number"],
    ["Held", (limit) => (Number(limit.held) ? amount(limit.held) : dim("–")), "number"],
    ["Left", (limit) => amount(limit.remaining), "number"],
    ["Forecast", forecast],
    ["Resets", resets, "number"],
    ["", grants, "number"],
  ], usage.limits, "It has no limits.");
}

// Such a key is shown cut or escaped, so a change under that text would go to another key.
const INEXACT = /#[0-9a-f]{64}$|\\x[89a-f][0-9a-f]/;

export function keyPage(parameters) {
  if (INEXACT.test(parameters.get("key"))) {
    return h("p.note.w12", null, "This key is over 255 bytes or is not UTF-8. Give it whole to the slotgate command.");
  }
  const fields = subject(parameters.get("tier"), parameters.get("key"));
  const [about, actions] = [h("div.about"), h("div.buttons")];
  const limits = panel("Limits", 12);
  keepFresh(limits, 1, async () => {
    const usage = await call("usage", fields);
    fill(about, summary(usage));
    fill(actions, tools(usage));
    limits.show(limitsTable(usage));
  });
  const trend = BOOKED_TIERS.includes(fields.tier) && keyTrendPanel(fields.tier === "global" ? {} : fields, 5);
  return [
    h("div.subject.w12", null, about, actions),
    limits.node,
    trend?.node,
    eventsPanel(trend ? 7 : 12, () => ({ ...fields, most: 7 })).node,
    changesPanel(12, fields).node,
  ];
}
