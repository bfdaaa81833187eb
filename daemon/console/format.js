// Numbers, times and keys as people read them. Times are in the browser's zone.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SPANS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export const now = () => Date.now() / 1000;
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = (number) => (Math.abs(number) < 10000 ? whole : compact).format(number);
export const brief = (number) => compact.format(number);
export const words = (name) => name.replaceAll("_", " ");
export const isoAgo = (seconds) => new Date(Date.now() - seconds * 1000).toISOString();

export function rate(number) {
  if (number > 0 && number < 0.05) return "<0.1";
  return number > 0 && number < 99.95 ? number.toFixed(1) : count(number);
}

export function percent(share) {
  if (!Number.isFinite(share)) return "–";
  if (share > 0 && share < 0.0995) return `${(share * 100).toFixed(1)}%`;
  return `${share < 1 ? Math.min(99, Math.round(share * 100)) : Math.round(share * 100)}%`;
}

export function dollars(value) {
  const number = Number(value);
  const size = Math.abs(number);
  if (size >= 10000) return `$${compact.format(number)}`;
  return `$${size > 0 && size < 0.01 ? Number(number.toPrecision(2)) : number.toFixed(2)}`;
}

// The API gives money as a decimal string, and everything else as a number.
export const amount = (value) => (typeof value === "string" ? dollars(value) : count(value));

export function span(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const at = SPANS.findIndex(([, length]) => seconds >= length);
  if (at < 0) return "0 s";
  const [[unit, length], smaller] = SPANS.slice(at);
  const first = Math.floor(seconds / length);
  const second = smaller && first < 10 ? Math.floor((seconds % length) / smaller[1]) : 0;
  return `${first} ${unit}${second ? ` ${second} ${smaller[0]}` : ""}`;
}

export const ahead = (moment) => `in ${span(Math.ceil(moment - now()))}`;

export function clock(moment, withSeconds = true) {
  return new Date(moment * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);
}

export function day(moment) {
  return new Date(moment * 1000).toLocaleDateString("en", { month: "short", day: "numeric" });
}

export function moment(at) {
  return Math.abs(now() - at) < 43200 ? clock(at) : `${day(at)} ${clock(at, false)}`;
}

// Shows line ends and direction marks, which would otherwise make one key look like another.
export function visible(text) {
  if (text === "") return "(empty)";
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (character) => {
    const code = character.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u{${code}}`;
  });
}

// "100K tokens/day", "5 at once"
export function limitText(limit) {
  if (limit.kind === "concurrent") return `${count(limit.amount)} at once`;
  const size = amount(limit.amount) + (limit.unit === "tokens" ? " tokens" : "");
  if (limit.kind !== "quota") return `${size}/${span(limit.length_seconds).replace(/^1 (\w+)$/, "$1")}`;
  return limit.period === "lifetime" ? `${size} for life` : `${size}/${limit.period}`;
}
