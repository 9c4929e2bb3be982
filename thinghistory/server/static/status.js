// The totals, the alerts, and the tables of consumers, aggregators, plug-ins and digests.

import { exact, get } from "./api.js";
import { byId, make, patch } from "./dom.js";
import * as format from "./format.js";

const MOST_ROWS = 100;
const MOST_DIGESTS = 4;
const DIGEST_ROWS = 20;

const counts = []; // of the values ever recorded, at the last few refreshes
const digestRows = new Map();

// A cell is text, or text and the class that colours it.
function table(title, columns, rows, note = "") {
  const cell = (given) => {
    const [text, kind = ""] = [given].flat();
    return make("td", { class: kind, title: text }, text);
  };
  const head = make("tr", {}, ...columns.map((column) => make("th", {}, column)));
  const body = rows.slice(0, MOST_ROWS).map((row) => make("tr", {}, ...row.map(cell)));
  const more = rows.length > MOST_ROWS ? `${MOST_ROWS} of ${format.value(rows.length)}` : note;
  return make(
    "section",
    { class: "card" },
    make("div", { class: "bar" }, make("h3", {}, title), make("span", { class: "faint" }, more)),
    make("div", { class: "scroll" }, make("table", {}, head, ...body)),
  );
}

const lag = (seconds) =>
  seconds ? [format.span(Math.ceil(seconds) * 1000), seconds > 60 ? "warn" : ""] : "none";
const loss = (count) => [format.value(count), count ? "bad" : ""];
const state = (error, fine) => (error ? ["failing", "bad"] : [fine, fine === "running" ? "good" : "faint"]);

const consumerRow = (each) => [
  each.token,
  each.things.join(", "),
  each.parameters.sampling_window ?? "none",
  format.value(each.uncleared),
  lag(each.lag),
  loss(each.lost),
];
const aggregatorRow = (each) => [
  each.name,
  state(each.error, each.active ? "running" : "inactive"),
  format.value(each.sent),
  format.value(each.queued),
  lag(each.lag),
  loss(each.set_aside),
];
const pluginRow = ({ name, error, failures, details, ...each }) => [
  name,
  state(error, each.state),
  format.value(details.messages ?? details.rows ?? null),
  loss(details.bad ?? 0),
  format.value(failures),
];
const lastRun = (digest) =>
  digest.finished ? `ran ${format.ago(Date.now() - digest.finished)}` : "has not run";
const digestRow = (each) => [
  each.name,
  state(each.error, each.enabled && each.frequency ? "running" : "on request"),
  each.frequency ? format.span(each.frequency * 1000) : "–",
  lastRun(each),
];

async function digestTable(digest) {
  if (digestRows.get(digest.name)?.finished !== digest.finished) {
    const found = await get(`api/digests/${digest.name}`, { limit: DIGEST_ROWS }, exact).catch(() => null);
    if (!found) return [];
    digestRows.set(digest.name, { ...found, finished: digest.finished });
  }
  const { columns, rows, more } = digestRows.get(digest.name);
  const note = `${more ? `first ${DIGEST_ROWS} rows, ` : ""}${lastRun(digest)}`;
  return [
    table(
      `Digest: ${digest.name}`,
      columns.slice(1),
      rows.map((row) => row.slice(1).map(format.value)),
      note,
    ),
  ];
}

function rate(samples) {
  if (samples < counts.at(-1)?.samples) counts.length = 0; // another directory is being served
  counts.push({ time: Date.now(), samples });
  const oldest = counts.length > 5 ? counts.shift() : counts[0];
  const perSecond = ((samples - oldest.samples) * 1000) / (Date.now() - oldest.time);
  return counts.length > 1 ? format.value(Number(perSecond.toFixed(perSecond < 10 ? 1 : 0))) : "–";
}

function alerts({ trouble, store_error, damage, plugins, aggregators, digests, consumers }) {
  const failing = (kind, items) =>
    items.filter((each) => each.error).map((each) => `${kind} ${each.name}: ${each.error}`);
  return [
    trouble && `The directory cannot be written to: ${trouble}`,
    store_error && `The store cannot be used: ${store_error}`,
    damage.length && "Damaged data has been set aside. Run thinghistory verify.",
    ...failing("Plug-in", plugins),
    ...failing("Aggregator", aggregators),
    ...failing("Digest", digests),
    ...failing(
      "The mirror of",
      consumers.map((each) => ({ name: each.token, error: each.mirror?.error })),
    ),
  ].filter(Boolean);
}

// Gives the alerts.
export async function refreshStatus() {
  const status = await get("api/status");
  const { consumers, aggregators, plugins, digests, history, disk } = status;
  byId("node").textContent = status.node;
  const totals = {
    Things: format.value(status.things),
    "Values a second": rate(status.samples),
    "Values kept": format.value(history.samples),
    History: format.bytes(history.bytes),
    "Disk free": disk ? format.bytes(disk.free) : "–",
  };
  patch(
    byId("totals"),
    Object.entries(totals).map(([name, text]) => make("div", {}, make("dt", {}, name), make("dd", {}, text))),
  );
  const worstFirst = consumers.toSorted((a, b) => Math.floor(b.lag / 60) - Math.floor(a.lag / 60));
  const tables = [
    ["Consumers", ["Token", "Things", "Window", "Waiting", "Lag", "Lost"], worstFirst.map(consumerRow)],
    ["Aggregators", ["Name", "State", "Sent", "Queued", "Lag", "Set aside"], aggregators.map(aggregatorRow)],
    ["Plug-ins", ["Name", "State", "Recorded", "Bad", "Restarts"], plugins.map(pluginRow)],
    [
      "Digests",
      ["Name", "State", "Every", "Last run"],
      digests.length > MOST_DIGESTS ? digests.map(digestRow) : [],
    ],
  ];
  const contents = await Promise.all(digests.slice(0, MOST_DIGESTS).map(digestTable));
  patch(byId("panels"), [
    ...tables.filter(([, , rows]) => rows.length).map((each) => table(...each)),
    ...contents.flat(),
  ]);
  return alerts(status);
}
