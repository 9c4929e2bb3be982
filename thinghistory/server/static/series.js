// Fetches what a chart shows: windows that suit the range, raw samples where they are few, or bars.

import { get } from "./api.js";
import { DAY, HOUR, MINUTE, SECOND, span } from "./format.js";

const WINDOWS = [
  ...[1, 5, 20, 100, 500],
  ...[1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 30].map((n) => n * MINUTE),
  ...[1, 2, 6].map((n) => n * HOUR),
  ...[1, 7, 28, 364].map((n) => n * DAY),
];
const BAR_SIZES = [
  { size: DAY, unit: "day" },
  { size: HOUR, unit: "hour" },
  { size: MINUTE, unit: "minute" },
  { size: SECOND, unit: "second" },
];
const MOST_WINDOWS = 400;
const MOST_RAW = 1000;
const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;

export const windowFor = (length) => WINDOWS.find((size) => length / size <= MOST_WINDOWS) ?? WINDOWS.at(-1);

// A name is sent as a glob, in which "temp.Avg" would ask for a computed key. `keyOf` finds its values.
async function read(thing, names, [start, end], more) {
  const properties = names.map((name) => name.replaceAll(".", "?"));
  const query = { things: thing, properties, start: start / 1000, end: end / 1000, limit: 100_000, ...more };
  const { entries } = await get("api/history", query);
  return entries.filter((entry) => entry.thing === thing);
}

function keyOf(name, endings) {
  const bare = name.startsWith("[") ? name.replace(/]+$/, "") : name;
  return endings.some((ending) => bare.endsWith(ending)) ? `[${name}]` : name;
}

const middle = (entry) => (Date.parse(entry.time) + Date.parse(entry.end)) / 2;

function points(entries, key, more = () => ({})) {
  return entries
    .filter(({ values }) => ["number", "boolean"].includes(typeof values[key]))
    .map((entry) => ({ time: middle(entry), y: Number(entry.values[key]), ...more(entry) }));
}

export async function levels(thing, names, range) {
  const size = windowFor(range[1] - range[0]);
  const windows = await read(thing, names, range, {
    sampling_window: `${size}ms`,
    compute: "avg,min,max,n",
    timezone,
  });
  const found = new Map();
  for (const name of names) {
    const key = keyOf(name, [".Avg", ".Min", ".Max", ".N"]);
    const rest = ({ values }) => ({
      low: values[`${key}.Min`],
      high: values[`${key}.Max`],
      n: values[`${key}.N`],
    });
    found.set(name, {
      kind: "band",
      note: `mean, min and max per ${span(size)}`,
      points: points(windows, `${key}.Avg`, rest),
    });
  }
  const count = (name) => found.get(name).points.reduce((sum, point) => sum + point.n, 0);
  const few = names.filter((name) => count(name) && count(name) <= MOST_RAW);
  const samples = few.length ? await read(thing, few, range) : [];
  for (const name of few)
    found.set(name, { kind: "raw", note: "raw samples", points: points(samples, name) });
  return found;
}

const bars = (what, compute, suffix, more) => async (thing, names, range) => {
  const length = range[1] - range[0];
  const { size, unit } = BAR_SIZES.find(({ size }) => length >= 2 * size) ?? BAR_SIZES.at(-1);
  const query = { sampling_window: `${size}ms`, compute, timezone, ...more };
  const windows = await read(thing, names, range, query);
  const series = (name) => ({
    kind: "bars",
    note: `${what} per ${unit}`,
    size,
    points: points(windows, keyOf(name, [suffix]) + suffix),
  });
  return new Map(names.map((name) => [name, series(name)]));
};

const means = (kind, what, compute, suffix) => async (thing, names, range) => {
  const size = windowFor(range[1] - range[0]);
  const windows = await read(thing, names, range, { sampling_window: `${size}ms`, compute, timezone });
  const series = (name) => ({
    kind,
    note: `${what} per ${span(size)}`,
    points: points(windows, keyOf(name, [suffix]) + suffix),
  });
  return new Map(names.map((name) => [name, series(name)]));
};

// How each kind of property is fetched, where `levels` would mislead.
export const BARS = {
  meter: bars("consumption", "increase", ".Increase"),
  resetting_meter: bars("consumption", "increase", ".Increase", { meter: "resetting" }),
  amount: bars("sum", "sum", ".Sum"),
};
export const LINES = {
  angle: means("dots", "mean direction", "angle_avg", ".AngleAvg"),
  state: means("steps", "mean over time", "time_avg", ".TimeAvg"),
};
