// Calls the admin API. Every call is a POST, so no key is ever in a URL.

const READ_TIMEOUT_MS = 20000;
const PAGES_MAX = 25;

export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

// It lasts as long as the tab. With no cookie, no other site can make a call in its name.
export const session = {
  get secret() {
    return sessionStorage.getItem("secret");
  },
  begin(secret, caller) {
    sessionStorage.setItem("secret", secret);
    sessionStorage.setItem("caller", caller);
  },
  end() {
    sessionStorage.clear();
  },
};

// What this page's latest answers lacked of a cluster.
export const coverage = { missing: [], stale: false };

export async function call(name, fields = {}, timeoutMs = READ_TIMEOUT_MS) {
  let reply, answer;
  try {
    reply = await fetch(`../api/${name}`, {
      method: "POST",
      headers: {
        Authorization: `Bearer ${session.secret}`,
        "Content-Type": "application/json",
        "X-Slotgate-Caller": encodeURIComponent(sessionStorage.getItem("caller") || "console"),
      },
      body: JSON.stringify(fields),
      signal: AbortSignal.timeout(timeoutMs),
    });
    answer = await reply.json();
  } catch {
    throw new ApiError("The daemon did not answer.");
  }
  if (!reply.ok) throw new ApiError(answer.error?.message ?? reply.statusText, reply.status);
  if (name === "report" && answer.cluster && (answer.rows.length || !answer.cursor)) coverage.missing = answer.cluster.missing;
  if (name === "usage" && answer.cluster) coverage.stale = answer.cluster.stale;
  return answer;
}

// Joins the pages of an answer's `list`. `cut` says that there were more than a browser should hold.
export async function callPages(name, fields, list) {
  const items = [];
  let cursor;
  let pages = 0;
  do {
    const answer = await call(name, { ...fields, cursor });
    items.push(...answer[list]);
    cursor = answer.cursor;
    if (answer[list].length) pages++; // a cluster's are empty until its hosts have answered
  } while (cursor && pages < PAGES_MAX);
  return { items, cut: Boolean(cursor) };
}

// The fields that name a key as an answer showed it. A token's name could look like a prefix.
export function subject(tier, key) {
  if (tier === "global" || key == null) return { tier };
  return { tier, key: tier === "token" ? `sha256:${key}` : key };
}
