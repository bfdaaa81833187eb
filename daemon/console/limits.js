// The editor for a key's or a tier's plan and limits.

import { change, nameOf } from "./actions.js";
import { call, subject } from "./api.js";
import { field, input, toast } from "./dialog.js";
import { h } from "./dom.js";
import { button, note, select } from "./parts.js";

const EXAMPLES = { rate: "100/min", window: "20K tokens/min", concurrent: "5", quota: "$50/month" };

// Reads settings as the config has them: `burst = 200; name = "a";`
function parseSettings(text) {
  const pattern = /\s*(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;"=]+?))\s*(?:;\s*|$)/gy;
  const found = [...text.matchAll(pattern)];
  if (found.map(([whole]) => whole).join("").trim() !== text.trim()) {
    throw new Error(`Write further settings as in the config, such as burst = 200; and not: ${text}`);
  }
  return found.map(([, name, quoted, bare]) => [name, quoted?.replace(/\\(.)/g, "$1") ?? bare]);
}

// The daemon writes a limit's kind first.
export function splitLimit(text) {
  const [[kind, size]] = parseSettings(text);
  return { kind, size, rest: text.slice(text.indexOf(";") + 1).trim() };
}

function limitRow({ kind, size, rest }) {
  const amount = input(null, { "aria-label": "Amount", value: size, required: true, placeholder: EXAMPLES[kind] });
  const kinds = select({ "aria-label": "Kind" }, Object.keys(EXAMPLES).map((name) => [name, name]), kind);
  const more = input(null, { "aria-label": "Further settings", value: rest, placeholder: "further settings" });
  const row = h("div.limit", null, kinds, amount, more, button("Remove", () => row.remove(), "quiet"));
  kinds.onchange = () => (amount.placeholder = EXAMPLES[kinds.value]);
  return row;
}

function readRow(row) {
  const [kind, amount, more] = [...row.children].map((control) => control.value);
  return Object.fromEntries([[kind, amount], ...parseSettings(more)]);
}

function openEditor(target, rules) {
  const rows = h("div.limits", null, rules.limits.map(splitLimit).map(limitRow));
  const add = () => rows.appendChild(limitRow({ kind: "rate" })).firstChild.focus();
  const own = h("fieldset", null, rows, button("Add a limit", add),
    note('No limits means unlimited. Further settings are as in the config: burst = 200; model = "gpt-*"; shadow = true;'));
  const plans = select({ name: "plan" }, [["", "None: limits of its own"], ...rules.plans.map((name) => [name, name])], rules.plan);
  plans.onchange = () => (own.hidden = own.disabled = plans.value !== "");
  plans.onchange();
  const read = (plan) => (plan ? { plan } : { limits: [...rows.children].map(readRow) });
  const before = JSON.stringify(read(plans.value));
  change({
    name: "set", target, title: `Limits of ${nameOf(target)}`, verb: "Save", done: "Set", wide: true,
    content: [field("Plan", plans), own],
    fields: ({ plan }) => (JSON.stringify(read(plan)) === before ? null : read(plan)),
  });
}

export async function editLimits(target) {
  try {
    openEditor(target, await call("rules", subject(target.tier, target.sha256 || target.key)));
  } catch (error) {
    toast(error.message);
  }
}
