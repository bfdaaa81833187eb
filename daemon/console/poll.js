// Keeps the open page's panels fresh, each at its own pace and with one request at a time.

const polls = new Set();
let paused = false;

// `refresh` must not throw.
export function poll(seconds, refresh) {
  polls.add({ seconds, refresh, dueAt: 0, busy: false });
}

export function stopPolls() {
  polls.clear();
}

async function run(entry) {
  entry.busy = true;
  entry.dueAt = performance.now() + entry.seconds * 1000;
  await entry.refresh();
  entry.busy = false;
}

function runDue() {
  for (const entry of polls) {
    const wanted = entry.dueAt === 0 || (!paused && !document.hidden);
    if (wanted && !entry.busy && entry.dueAt <= performance.now()) run(entry);
  }
}

// A request under way may have read the state before a change, so it is followed by another.
export function refreshNow() {
  for (const entry of polls) entry.dueAt = 0;
  runDue();
}

export function togglePause() {
  paused = !paused;
}

export function isPaused() {
  return paused;
}

setInterval(runDue, 100);
