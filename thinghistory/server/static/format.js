// Values, sizes and spans of time, as a person reads them.

export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];

const fractions = new Intl.NumberFormat(undefined, {
  maximumSignificantDigits: 8,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision", // so that no whole digit is rounded away
});

export function value(given) {
  if (typeof given === "bigint" || Number.isSafeInteger(given)) return given.toLocaleString();
  if (typeof given === "number") {
    return Math.abs(given) < 1e-5 || Math.abs(given) > 1e15 ? String(given) : fractions.format(given);
  }
  if (given === null) return "–";
  const digits = (_key, each) => (typeof each === "bigint" ? String(each) : each);
  return (typeof given === "string" ? given : JSON.stringify(given, digits)).slice(0, 200);
}

function scaled(amount, units) {
  const [size, name] = units.findLast(([size]) => amount >= size) ?? units[0];
  return `${value(Number((amount / size).toFixed(amount < 10 * size ? 1 : 0)))} ${name}`;
}

export const bytes = (count) =>
  scaled(count, [
    [1, "B"],
    [1e3, "kB"],
    [1e6, "MB"],
    [1e9, "GB"],
    [1e12, "TB"],
  ]);
export const span = (ms) =>
  scaled(ms, [
    [1, "ms"],
    [SECOND, "s"],
    [MINUTE, "min"],
    [HOUR, "h"],
    [DAY, "d"],
  ]);
export const ago = (ms) =>
  Math.abs(ms) < 5 * SECOND ? "just now" : ms < 0 ? `in ${span(-ms)}` : `${span(ms)} ago`;

export const range = (start, end) =>
  new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" }).formatRange(start, end);
