// The changes that an operator can make. Each asks first, and takes a reason for the audit trail.

import { call, subject } from "./api.js";
import { ask, field, input, toast } from "./dialog.js";
import { limitText, visible } from "./format.js";
import { note, select } from "./parts.js";
import { refreshNow } from "./poll.js";

const MINUTE_MS = 60000;
const DURATIONS = [[5, "5 minutes"], [15, "15 minutes"], [60, "1 hour"], [1440, "1 day"], [10080, "7 days"]]
  .map(([minutes, text]) => [minutes * MINUTE_MS, text]);

// A target is {tier, key, name}, as in an answer.
export function nameOf({ tier, key, name }) {
  if (tier === "global") return "the global tier";
  return key == null ? `the ${tier} tier's default` : `${tier} ${visible(name || key)}`;
}

// `fields` gives the call's own, from the form's, or null for no change. Where a second try would
// pay twice, `once` gives all tries one id.
export function change({ name, target, fields = (form) => form, content, done, once, ...dialog }) {
  const id = once ? `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}` : undefined;
  ask({
    ...dialog,
    content: [content, field("Reason", input("reason", { placeholder: "For the audit trail" }))],
    async submit({ reason, ...form }) {
      const own = fields(form);
      if (!own) return toast("Nothing has changed");
      const answer = await call(name, { ...(target && subject(target.tier, target.sha256 || target.key)), ...own, reason, id });
      const warning = answer.unstored ? `. It will not outlive a restart: ${answer.unstored}` : "";
      toast((answer.detail ? `${done}: ${answer.detail}` : done) + warning);
      refreshNow();
    },
  });
}

const howLong = (options, chosen) => field("For", select({ name: "duration_ms" }, options, chosen));
const blockLength = () => howLong([...DURATIONS, [0, "Until unblocked"]], 60 * MINUTE_MS);
const network = () => field("Address or network", input("key", { required: true, placeholder: "192.0.2.0/24" }));
const trimmed = (form) => ({ ...form, key: form.key.trim() });

export function block(target) {
  change({
    name: "block", target, title: `Block ${nameOf(target)}`, verb: "Block", tone: "danger", done: "Blocked",
    content: [note("Its requests are refused with 403. Calls in progress go on."), blockLength()],
  });
}

export function blockNetwork() {
  change({
    name: "block", target: { tier: "ip" }, title: "Block an address or a network", verb: "Block", tone: "danger",
    done: "Blocked", content: [network(), blockLength()], fields: trimmed,
  });
}

export function unblock(target) {
  change({ name: "unblock", target, title: `Unblock ${nameOf(target)}`, verb: "Unblock", done: "Unblocked" });
}

export function allowNetwork() {
  change({
    name: "allow", target: { tier: "ip" }, title: "Allow an address or a network", verb: "Allow", done: "Allowed",
    content: [note("It skips the IP tier's limits. Blocks and the other tiers still apply."), network()], fields: trimmed,
  });
}

export function disallow(target) {
  change({ name: "disallow", target, title: `Take ${target.key} off the allow list`, verb: "Remove", done: "Removed" });
}

export function unset(target) {
  change({
    name: "unset", target, title: `Revert ${nameOf(target)}`, verb: "Revert", done: "Reverted",
    content: note("The admin's plan or limits go, and the config's apply again."),
    fields: () => ({ settings: ["plan", "limits"] }),
  });
}

const whichQuota = (target, quota) => ({ quota: quota.name || quota.period, model: target.model || undefined });

export function reset(target, quota) {
  change({
    name: "reset", target, title: `Reset ${nameOf(target)}`, verb: "Reset", tone: "danger", done: "Reset",
    content: note(`This writes off what it has used of ${limitText(quota)}. The books stay as they are.`),
    fields: () => ({ ...whichQuota(target, quota), unit: quota.unit }),
  });
}

export function topUp(target, quota) {
  const unit = quota.unit === "usd" ? "USD" : quota.unit;
  const example = { USD: "5.00", tokens: "50K" }[unit] ?? "100";
  const withUnit = (text) => (/^[\d.,\s]+[kmb]?$/i.test(text) ? `${text} ${unit}` : text);
  change({
    name: "topup", target, title: `Top up ${nameOf(target)}`, verb: "Top up", done: "Topped up", once: true,
    content: [
      note(`This raises ${limitText(quota)} for the present period.`),
      field(`Amount, in ${unit}`, input("amount", { required: true, placeholder: example })),
    ],
    fields: (form) => ({ ...whichQuota(target, quota), amount: withUnit(form.amount.trim()) }),
  });
}

export function shadow() {
  change({
    name: "mode", title: "Stop refusing", verb: "Start shadow mode", tone: "danger", done: "Mode",
    content: [
      note("Limits and budgets stop refusing, so spending has no cap. What would have been refused is still shown. It ends by itself."),
      howLong(DURATIONS.slice(0, 4), 15 * MINUTE_MS),
    ],
    fields: (form) => ({ ...form, mode: "shadow" }),
  });
}

export function enforce() {
  change({ name: "mode", title: "Enforce limits again", verb: "Enforce", done: "Mode", fields: () => ({ mode: "enforce" }) });
}

export function reload() {
  change({
    name: "reload", title: "Reload the config", verb: "Reload", done: "Reloaded",
    content: note("A file with a mistake changes nothing."),
  });
}
