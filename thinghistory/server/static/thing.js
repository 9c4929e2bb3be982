// The chosen thing: its current values, and a chart for each chosen property over one shared range.

import { exact, get } from "./api.js";
import { Chart } from "./chart.js";
import { byId, clipped, make, onPick, patch } from "./dom.js";
import * as format from "./format.js";
import { BARS, LINES, levels, windowFor } from "./series.js";
import { SPANS, shownRange, view } from "./view.js";

const MOST_VALUES = 1000;
const FIRST_CHARTS = 6;
const METER = /energy(?!\/)|kwh|consumption|(^|\/)total$/i;

const charts = new Map();
let values = {};
let descriptions = new Map();
let drawn = { view: "", at: 0 };
let dragging = false;

const numeric = (name) => ["number", "boolean", "bigint"].includes(typeof values[name]);
const charted = () => view.charts ?? Object.keys(values).filter(numeric).slice(0, FIRST_CHARTS);
const kindOf = (name) => descriptions.get(name)?.kind;
const adds = (name) => (kindOf(name) ? kindOf(name) in BARS : METER.test(name));
const barred = () => view.bars ?? Object.keys(values).filter(adds);
const withUnit = (text, name, joint = " ") =>
  [text, descriptions.get(name)?.unit].filter(Boolean).join(joint);
const toggled = (names, name) =>
  names.includes(name) ? names.filter((each) => each !== name) : [...names, name];

let go;

export function startThing(navigate) {
  go = navigate;
  const move = (before, after) => () => {
    const [start, end] = shownRange();
    go({ zoom: [start + before * (end - start), end + after * (end - start)] });
  };
  byId("earlier").addEventListener("click", move(-0.5, -0.5));
  byId("later").addEventListener("click", move(0.5, 0.5));
  byId("zoom-out").addEventListener("click", move(-1, 1));
  onPick("spans", (span) => go({ span, zoom: null }));
  onPick("values", (name) => go({ charts: toggled(charted(), name) }));
  byId("charts").addEventListener("pointerdown", () => (dragging = true));
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (dragging = false));
}

export async function refreshValues() {
  const { thing } = view;
  const { things } = thing ? await get("api/things", { things: thing }, exact) : { things: [] };
  if (thing !== view.thing) return;
  const found = things.find((each) => each.thing === thing);
  values = found?.values ?? {};
  descriptions = new Map(Object.entries(found?.descriptions ?? {}));
  const age = found ? `last value ${format.ago(Date.now() - Date.parse(found.time))}` : "no values";
  byId("thing").hidden = !thing;
  byId("thing-name").textContent = thing;
  byId("shown-range").textContent = view.zoom ? format.range(...view.zoom) : age;
  const button = (name, pressed, ...content) =>
    make("button", { "data-pick": name, "aria-pressed": pressed }, ...content);
  patch(
    byId("spans"),
    Object.keys(SPANS).map((span) => button(span, !view.zoom && span === view.span, span)),
  );
  const shown = new Set(charted());
  const tile = ([name, value]) =>
    button(
      name,
      shown.has(name),
      clipped("span", name, "faint"),
      clipped("strong", numeric(name) ? withUnit(format.value(value), name) : format.value(value)),
    );
  patch(byId("values"), Object.entries(values).slice(0, MOST_VALUES).map(tile));
}

// Charts are fetched again when the view has changed, or when a part of a window has passed.
export async function refreshCharts() {
  const [names, range] = [charted(), shownRange()];
  const state = () => JSON.stringify([view, charted(), [...descriptions]]);
  const wanted = state();
  const pause = Math.min(windowFor(range[1] - range[0]) / 5, format.MINUTE);
  if (wanted === drawn.view && Date.now() - drawn.at < (view.zoom ? format.MINUTE : pause)) return;
  if (drawn.thing !== view.thing) arrange([]);
  const asBars = new Set(barred());
  const source = (name) =>
    asBars.has(name) ? (BARS[kindOf(name)] ?? BARS.meter) : (LINES[kindOf(name)] ?? levels);
  const groups = [...Map.groupBy(names, source)];
  const found = await Promise.all(groups.map(([fetched, some]) => fetched(view.thing, some, range)));
  if (wanted !== state() || dragging) return;
  drawn = { view: wanted, thing: view.thing, at: Date.now() };
  arrange(names);
  for (const [name, series] of found.flatMap((each) => [...each]))
    await charts.get(name)?.draw({ ...series, note: withUnit(series.note, name, ", in ") }, range);
}

function arrange(names) {
  for (const [name, chart] of charts) {
    if (!names.includes(name)) {
      chart.remove();
      charts.delete(name);
    }
  }
  for (const name of names.filter((name) => !charts.has(name))) {
    charts.set(
      name,
      new Chart(
        name,
        (zoom = null) => go({ zoom }),
        () => go({ bars: toggled(barred(), name) }),
      ),
    );
    byId("charts").append(charts.get(name).element);
  }
}
