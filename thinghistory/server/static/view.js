// What is being looked at. It is kept in the address, so that a bookmark or a reload shows the same.

import { keepToken } from "./api.js";
import { DAY, HOUR, MINUTE } from "./format.js";

export const SPANS = {
  "1m": MINUTE,
  "15m": 15 * MINUTE,
  "1h": HOUR,
  "24h": DAY,
  "7d": 7 * DAY,
  "30d": 30 * DAY,
  "1y": 365 * DAY,
};
const LATEST = 8e12;

// `zoom` is a fixed range, in place of the `span` up to now. `charts` and `bars` are null until chosen.
export const view = { thing: null, span: "1h", zoom: null, charts: null, bars: null };

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("token")) keepToken(given.get("token").replaceAll(" ", "+")); // a typed + reads as a space
  const list = (key) => (given.has(key) ? given.getAll(key).filter(Boolean) : null);
  const zoom = given.getAll("zoom").map(Number);
  change({
    thing: given.get("thing"),
    span: Object.hasOwn(SPANS, given.get("span")) ? given.get("span") : "1h",
    zoom: zoom.length === 2 && zoom[0] < zoom[1] ? zoom : null,
    charts: list("charts"),
    bars: list("bars"),
  });
}

export function change(changes) {
  Object.assign(view, changes);
  if (view.zoom) {
    const [start, end] = view.zoom.map((ms) => Math.round(Math.min(Math.max(ms, -LATEST), LATEST)));
    view.zoom = [start, Math.max(end, start + 10)];
  }
  const pairs = Object.entries(view)
    .filter(([, value]) => value !== null)
    .flatMap(([key, value]) => (value.length ? [value].flat() : [""]).map((each) => [key, each]));
  history.replaceState(null, "", `#${new URLSearchParams(pairs)}`);
}

export const shownRange = (now = Date.now()) => view.zoom ?? [now - SPANS[view.span], now];
