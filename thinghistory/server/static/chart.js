// One property's chart. Plotly gets numbers and times only: it would read names as markup.

import { make } from "./dom.js";
import { DAY } from "./format.js";

const style = (name) => getComputedStyle(document.body).getPropertyValue(name);

// Plotly knows no time zones, so it is given what this browser's clock reads.
const local = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, -1);

// Plotly leaves off the end of a time where it is zero. A date alone would be read as UTC.
function instant(text) {
  const [date, time = "00"] = text.split(/[ T]/);
  return new Date(`${date}T${time.includes(":") ? time : `${time}:00`}`).getTime();
}

// Splits a series where the device was silent for much longer than is usual for it.
function stretches(points, [start, end]) {
  const steps = points.slice(1).map((point, index) => point.time - points[index].time);
  const longest = Math.max(10 * steps.toSorted((a, b) => a - b)[steps.length >> 1], (end - start) / 50);
  const found = [];
  for (const [index, point] of points.entries()) {
    if (index === 0 || steps[index - 1] > longest) found.push([]);
    found.at(-1).push(point);
  }
  return found;
}

const joined = (parts, pick) => parts.flatMap((part) => [...pick(part), null]);
const times = (part) => part.map((point) => local(point.time));

function lines({ kind, points }, range) {
  const parts = stretches(points, range);
  const extremes = kind === "band" ? " (%{customdata[0]:,.6~r} to %{customdata[1]:,.6~r})" : "";
  const marked = points.length < 120 || parts.some((part) => part.length === 1);
  const line = {
    mode: kind === "dots" ? "markers" : marked ? "lines+markers" : "lines",
    x: joined(parts, times),
    y: joined(parts, (part) => part.map((point) => point.y)),
    customdata: joined(parts, (part) => part.map((point) => [point.low, point.high])),
    line: { color: style("--accent"), width: 1.6, shape: kind === "steps" ? "hvh" : "linear" },
    marker: { size: 4 },
    hovertemplate: `%{y:,.8~r}${extremes}<extra></extra>`,
  };
  if (kind !== "band") return [line];
  const band = {
    mode: "none",
    x: joined(parts, (part) => times([...part, ...part.toReversed()])),
    y: joined(parts, (part) => [
      ...part.map((point) => point.high),
      ...part.map((point) => point.low).reverse(),
    ]),
    fill: "toself",
    fillcolor: style("--band"),
    hoverinfo: "skip",
  };
  return [band, line];
}

const bars = ({ points, size }) => [
  {
    type: "bar",
    x: times(points),
    y: points.map((point) => point.y),
    width: 0.75 * size,
    xhoverformat: size === DAY ? "%a %e %b" : size > 60_000 ? "%e %b, from %H:00" : "",
    marker: { color: style("--accent") },
    hovertemplate: "%{y:,.6~r}<extra></extra>",
  },
];

function layout(range, empty) {
  const axis = { gridcolor: style("--line"), zeroline: false, automargin: true, ticklabelstandoff: 5 };
  const font = {
    color: style("--faint"),
    family: "system-ui, sans-serif",
    size: 0.8 * parseFloat(style("font-size")),
  };
  return {
    margin: { l: 48, r: 6, t: 8, b: 34 },
    paper_bgcolor: style("--card"),
    plot_bgcolor: style("--card"),
    font,
    showlegend: false,
    hovermode: "x unified",
    xaxis: {
      ...axis,
      type: "date",
      range: range.map(local),
      showgrid: false,
      spikethickness: 1,
      tickangle: 0,
    },
    yaxis: { ...axis, fixedrange: true, visible: !empty },
    annotations: empty
      ? [{ text: "No numbers in this range", xref: "paper", yref: "paper", showarrow: false }]
      : [],
  };
}

export class Chart {
  #plot = make("div", { class: "plot" });
  #note = make("span", { class: "faint note" });
  #button = make("button", { title: "Show a meter's consumption as bars" }, "Bars");
  #observer = new ResizeObserver(
    () => this.#plot.data && this.#plot.offsetParent && Plotly.Plots.resize(this.#plot),
  );
  #onZoom;

  // `onZoom` gets the range that was dragged, or nothing after a double click.
  constructor(name, onZoom, onToggle) {
    const caption = make(
      "figcaption",
      { class: "bar" },
      make("h3", { class: "clip" }, name),
      this.#note,
      this.#button,
    );
    this.element = make("figure", { class: "card" }, caption, this.#plot);
    this.#button.addEventListener("click", onToggle);
    this.#onZoom = onZoom;
    this.#observer.observe(this.#plot);
  }

  async draw(series, range) {
    const first = !this.#plot.data;
    const traces = series.kind === "bars" ? bars(series) : lines(series, range);
    const edges =
      series.kind === "bars"
        ? series.points.flatMap(({ time }) => [time - series.size / 2, time + series.size / 2])
        : [];
    const whole = [Math.min(range[0], ...edges), Math.max(range[1], ...edges)];
    await Plotly.react(this.#plot, traces, layout(whole, !series.points.length), {
      displayModeBar: false,
      doubleClick: false,
      showTips: false,
      showAxisRangeEntryBoxes: false,
    });
    this.#note.textContent = series.note;
    this.#button.setAttribute("aria-pressed", series.kind === "bars");
    if (!first) return;
    this.#plot.on("plotly_doubleclick", () => this.#onZoom());
    this.#plot.on("plotly_relayout", (change) => {
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) {
        this.#onZoom(this.#plot.layout.xaxis.range.map(instant));
      }
    });
  }

  remove() {
    this.#observer.disconnect();
    Plotly.purge(this.#plot);
    this.element.remove();
  }
}
