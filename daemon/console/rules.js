// What is in force: each tier's limits, the IP lists, and what admins have changed.

import { allowNetwork, blockNetwork, disallow, reload, unblock, unset } from "./actions.js";
import { call, callPages } from "./api.js";
import { h } from "./dom.js";
import { changesPanel } from "./events.js";
import { ahead, count, percent } from "./format.js";
import { editLimits, splitLimit } from "./limits.js";
import { badge, button, dim, keepFresh, keyLink, meter, note, panel, table, tierAndKey, userText } from "./parts.js";

const ROWS_SHOWN = 200;

function limitChip(text) {
  const { kind, size, rest } = splitLimit(text);
  return h("span.chip", null, dim(`${kind} `), size, rest && dim(` ${rest.replaceAll('"', "").replace(/;$/, "")}`));
}

const profile = ({ plan, limits }) => [plan && h("span.chip.plan", null, "plan ", userText(plan)), limits.map(limitChip)];
const setsLimits = (override) => override.plan || override.limits.length > 0 || override.unlimited;
const ending = (override) => (override.blocked_until ? `ends ${ahead(override.blocked_until)}` : "no end");

function capped(columns, rows, whenEmpty) {
  const hidden = rows.length - ROWS_SHOWN;
  return [table(columns, rows.slice(0, ROWS_SHOWN), whenEmpty), hidden > 0 && note(`And ${count(hidden)} more.`)];
}

function tiersTable(tiers, overrides) {
  const isChanged = ({ tier }) =>
    overrides.some((row) => row.tier === tier && (row.is_default || tier === "global") && setsLimits(row));
  const tools = (row) => [
    isChanged(row) && button("Revert", () => unset({ tier: row.tier })),
    button("Edit", () => editLimits({ tier: row.tier })),
  ];
  return table([
    ["Tier", (row) => (row.tier === "global" ? keyLink(row.tier, row) : row.tier)],
    ["Limits, for keys with none of their own", (row) => [profile(row), !row.limits.length && dim("unlimited")], "grow wrap"],
    ["From", (row) => dim(isChanged(row) ? "an admin" : "the config")],
    ["Room used", (row) => meter([row.keys / row.room, row.keys / row.room >= 0.8 ? "bad" : "main"])],
    ["", (row) => percent(row.keys / row.room), "number"],
    ["Keys", (row) => count(row.keys), "number"],
    ["", tools, "number"],
  ], tiers);
}

function networksTable(fromAdmins, fromFile, remove, whenEmpty) {
  const why = (row) => row.block_reason && [" “", userText(row.block_reason), "”"];
  const detail = (row) => (row.tier ? row.blocked && [ending(row), why(row)] : "in the config");
  return capped([
    ["Network", (row) => row.key],
    ["", (row) => dim(detail(row)), "grow"],
    ["", (row) => row.tier && button("Remove", () => remove(row)), "number"],
  ], [...fromAdmins, ...fromFile.map((key) => ({ key }))], whenEmpty);
}

function keysTable(overrides) {
  const inForce = (row) => [
    row.blocked && badge("bad", `blocked, ${ending(row)}`),
    row.cooldown_until && badge("warn", "cooling down"),
    profile(row),
    row.unlimited && h("span.chip", null, "unlimited"),
    ["user", "pool", "priority", "contact"].map((name) => row[name] && h("span.chip", null, dim(`${name} `), userText(row[name]))),
    row.grants.map((grant) => h("span.chip", null, grant.period === "credit" ? "credit" : `${grant.period} quota adjusted`)),
  ];
  const orListed = (parts) => (parts.flat(2).some(Boolean) ? parts : dim("listed, with no limits of its own"));
  return capped([["Key", tierAndKey, "clip"], ["In force", (row) => orListed(inForce(row)), "grow wrap"]],
    overrides, "No admin has changed a key.");
}

export function rulesPage() {
  const limits = panel("Limits", 12, button("Reload the config", reload));
  const blocked = panel("Blocked IPs", 6, button("Block an IP", blockNetwork));
  const allowed = panel("Allowed IPs", 6, button("Allow an IP", allowNetwork));
  const keys = panel("Keys that admins have changed", 12);
  keepFresh(limits, 5, async () => {
    const [status, { items: overrides, cut }] = await Promise.all([call("status"), callPages("overrides", {}, "overrides")]);
    const tiers = [];
    for (const tier of status.tiers) tiers.push({ ...tier, ...(await call("rules", { tier: tier.tier })) });
    const { allow, deny } = tiers.find(({ tier }) => tier === "ip");
    const isBlockedNetwork = (row) => row.tier === "ip" && row.blocked;
    limits.show(tiersTable(tiers, overrides), cut && note('The lists below are cut short. "slotgate overrides" has them whole.'));
    blocked.show(networksTable(overrides.filter(isBlockedNetwork), deny, unblock, "No address is blocked."));
    allowed.show(networksTable(overrides.filter((row) => row.allowed), allow, disallow, "No address skips the IP tier."));
    keys.show(keysTable(overrides.filter((row) => !row.is_default && !row.allowed && !isBlockedNetwork(row))));
  });
  return [limits, blocked, allowed, keys, changesPanel(12, {})].map((part) => part.node);
}
