// The frame around the pages: signing in, the daemon's state, navigation and the keyboard.

import { enforce, shadow } from "./actions.js";
import { call, coverage, session } from "./api.js";
import { ask, field, input } from "./dialog.js";
import { fill, h } from "./dom.js";
import { eventsPage } from "./events.js";
import { ahead, clock, count, now, span, visible } from "./format.js";
import { keyPage } from "./key.js";
import { livePage } from "./live.js";
import { keyAddress, select, table } from "./parts.js";
import { isPaused, poll, refreshNow, stopPolls, togglePause } from "./poll.js";
import { rulesPage } from "./rules.js";
import { usagePage } from "./usage.js";

const PAGES = new Map(Object.entries({ live: livePage, usage: usagePage, events: eventsPage, rules: rulesPage, key: keyPage }));
const STATUS_TIMEOUT_MS = 3000;
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");

let health = null;
let heardAt = 0;
let reachable = true;

const tierNames = () => health?.tiers.map(({ tier }) => tier) ?? [];

const banner = (tone, title, text) => h(`p.banner.${tone}`, null, h("b", null, title), ` ${text}`);

function clusterBanners({ state, fault, silent, awaited, differing }) {
  const names = (hosts) => visible(hosts.join(", "));
  const lacks = coverage.missing.map(({ host, why }) => visible(`${host} ${why}.`));
  return [
    state === "cut_off" && banner("bad", "This host is cut off from Redis.", fault),
    state === "rebuilding" && banner("bad", "Redis is being rebuilt, and lends nothing.", `It waits for ${names(awaited) || "the hosts"}.`),
    silent.length > 0 && banner("warn", "Silent hosts:", names(silent)),
    differing.length > 0 && banner("warn", "Hosts with another config:", names(differing)),
    lacks.length > 0 && banner("warn", "Usage and cost are incomplete.", lacks.join(" ")),
    coverage.stale && banner("warn", "Other hosts' usage is as last heard.", "Redis is out of reach, or being rebuilt."),
  ];
}

function banners() {
  if (!reachable) {
    const age = heardAt ? `What you see is from ${clock(heardAt)}. ` : "";
    return banner("bad", "The daemon is unreachable.", `${age}Workers go on deciding without it. Trying again every second.`);
  }
  return [
    health.mode === "shadow" && banner("warn", "Shadow mode: limits are not enforced.", `It ends at ${clock(health.shadow_until)}.`),
    health.attack_until && banner("warn", "Attack mode: the IP limits are tighter.", `It ends at ${clock(health.attack_until)} or later.`),
    health.ledger_error && banner("bad", "The ledger cannot be written.", health.ledger_error),
    health.reload_error && banner("warn", "The last reload was refused.", health.reload_error),
    ...(health.cluster ? clusterBanners(health.cluster) : []),
  ];
}

function showState() {
  const shadowing = health?.mode === "shadow";
  const [tone, text] = !reachable ? ["bad", "Unreachable"]
    : isPaused() ? ["warn", "Display paused"]
    : shadowing ? ["warn", `Shadow mode ends ${ahead(health.shadow_until)}`] : ["good", "Enforcing"];
  document.body.classList.toggle("stale", !reachable);
  document.title = tone === "good" ? "Slotgate" : `${text} · Slotgate`;
  byId("link").className = `state ${tone}`;
  fill(byId("link"), text);
  fill(byId("mode"), shadowing ? "Enforce again…" : "Shadow mode…");
  fill(byId("banners"), banners());
  fill(document.querySelector("footer"), health && [
    `slotgated ${health.version}`, `up ${span(heardAt - health.started_at)}`, `workers: ${count(health.workers)}`,
    `leases to book: ${count(health.leases_unbooked)}`, `banned IPs: ${count(health.banned)}`, health.config,
    ...(health.cluster ? [`traffic and events are those of ${visible(health.cluster.host)}, one of ${health.cluster.hosts} hosts`] : []),
  ].map((fact) => h("span", null, fact)));
}

async function readStatus() {
  try {
    health = await call("status", {}, STATUS_TIMEOUT_MS);
    heardAt = now();
    if (!reachable) refreshNow();
    reachable = true;
  } catch (error) {
    if (error.status === 401) return signOut();
    reachable = false;
  }
  return showState();
}

function openPage() {
  const [name, query] = location.hash.slice(1).split("?");
  const page = PAGES.has(name) ? name : "live";
  stopPolls();
  Object.assign(coverage, { missing: [], stale: false });
  poll(1, readStatus);
  main.replaceChildren(h("div.page", null, PAGES.get(page)(new URLSearchParams(query), tierNames())));
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${page}` ? "page" : null;
  refreshNow();
}

function signOut() {
  session.end();
  location.reload();
}

function signIn() {
  document.body.classList.add("signed-out");
  ask({
    title: "Sign in to Slotgate", verb: "Sign in", required: true,
    content: [
      field("Admin secret", input("secret", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" })),
      field("Your name", input("caller", { maxlength: 20, placeholder: "For the audit trail" })),
    ],
    async submit({ secret, caller }) {
      session.begin(secret.trim(), caller.trim());
      await call("status").catch((error) => {
        session.end();
        throw error.status === 401 ? new Error("That is not the admin secret.") : error;
      });
      start();
    },
  });
}

// Only such a text is taken for a token not yet seen. Any other is more likely a mistyped name.
const API_KEY = /^sk-|^(?![0-9a-f]{64}$).{32}/i;

// The daemon says what the key is called, so a token's text never reaches the address bar.
function findKey() {
  const tiers = tierNames().filter((tier) => tier !== "global").map((tier) => [tier, tier]);
  ask({
    title: "Find a key", verb: "Open",
    content: [
      field("Key", input("key", { required: true }), "A token is its name, a prefix of its SHA-256, or its text."),
      field("Tier", select({ name: "tier" }, tiers, localStorage.getItem("tier") ?? "user")),
    ],
    async submit({ tier, key }) {
      const fields = { tier, key: key.trim() };
      const usage = await call("usage", fields).catch((error) => {
        if (error.status !== 404 || !API_KEY.test(fields.key)) throw error;
        return call("usage", { ...fields, literal: true });
      });
      localStorage.setItem("tier", tier);
      location.hash = keyAddress(usage.tier, usage.sha256 || usage.key);
    },
  });
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = getComputedStyle(root).colorScheme === "dark";
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

const switchMode = () => (health?.mode === "shadow" ? enforce : shadow)();
const go = (page) => () => (location.hash = page);
const SHORTCUTS = [
  ["1", "Live", go("live")], ["2", "Usage", go("usage")], ["3", "Events", go("events")], ["4", "Rules", go("rules")],
  ["/", "Find a key", findKey],
  ["s", "Shadow mode, on or off", switchMode],
  ["p", "Pause or resume the display", () => { togglePause(); showState(); }],
  ["t", "Light or dark", switchTheme],
  ["?", "This list", showHelp],
];

function showHelp() {
  const columns = [["Key", ([key]) => h("kbd", null, key)], ["Does", ([, what]) => what, "grow"]];
  ask({ title: "Keyboard", verb: "Close", content: table(columns, SHORTCUTS) });
}

function onKey(event) {
  const busy = document.querySelector("dialog[open]") || event.target.matches("input, select");
  const shortcut = SHORTCUTS.find(([key]) => key === event.key);
  if (busy || !shortcut || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  shortcut[2]();
}

async function start() {
  document.body.classList.remove("signed-out");
  await readStatus();
  const buttons = { find: findKey, mode: switchMode, theme: switchTheme, help: showHelp, leave: signOut };
  for (const [id, action] of Object.entries(buttons)) byId(id).onclick = action;
  document.onkeydown = onKey;
  window.onhashchange = openPage;
  openPage();
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
if (session.secret) start();
else signIn();
