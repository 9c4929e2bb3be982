// Keeps the page fresh. It says so when the service cannot be reached, and goes on by itself when it is back.

import { Refused, hasToken, keepToken } from "./api.js";
import { byId, make, onPick, patch } from "./dom.js";
import { refreshStatus } from "./status.js";
import { refreshCharts, refreshValues, startThing } from "./thing.js";
import { refreshThings } from "./things.js";
import { change, readAddress } from "./view.js";

const PAUSE = 1000;
const MOST_ALERTS = 5;

const showAlerts = (texts) =>
  patch(
    byId("alerts"),
    texts.slice(0, MOST_ALERTS).map((text) => make("li", {}, text)),
  );
let reachedAt = null;
let chartAlerts = [];

// Runs `job` again and again, never twice at once. The function that it gives asks for a run now.
function repeat(job) {
  let running = false;
  let again = false;
  let timer;
  return async function run() {
    clearTimeout(timer);
    again = running;
    if (running) return;
    running = true;
    if (!document.hidden) await job();
    running = false;
    timer = setTimeout(run, again ? 0 : PAUSE);
  };
}

const redraw = repeat(async () => {
  if (byId("content").hidden) return;
  chartAlerts = await refreshCharts().then(
    () => [],
    (error) => [`The charts cannot be drawn: ${error.message}`],
  );
});

const refresh = repeat(async () => {
  if (!byId("sign-in").hidden) return;
  try {
    await refreshThings();
    await refreshValues();
    byId("content").hidden = false;
    redraw();
    showAlerts([...(await refreshStatus()), ...chartAlerts]);
    reachedAt = new Date();
    document.body.classList.remove("offline");
  } catch (error) {
    if (error instanceof Refused) return askForToken(error);
    document.body.classList.add("offline");
    const since = reachedAt ? ` What is shown is from ${reachedAt.toLocaleString()}.` : "";
    showAlerts([`No answer from the service (${error.message}).${since}`]);
  }
});

function askForToken(error) {
  const where = "The service keeps it in the file named token in its directory.";
  byId("sign-in-hint").textContent = hasToken() ? `That did not work: ${error.message}. ${where}` : where;
  byId("sign-in").hidden = false;
  byId("content").hidden = true;
  showAlerts([]);
  byId("token").focus();
}

function open() {
  byId("sign-in").hidden = true;
  refresh();
}

function go(changes) {
  change(changes);
  refresh();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value);
  byId("token").value = "";
  open();
});
byId("first-value").textContent = [
  `curl ${new URL("api/updates", location.href)} \\`,
  '  -H "Authorization: Bearer $TOKEN" \\',
  `  -d '{"thing": "plant/boiler", "values": {"temp": 71.3}}'`,
].join("\n");
byId("search").addEventListener("input", refresh);
onPick("things", (thing) => go({ thing, charts: null, bars: null }));
addEventListener("hashchange", () => {
  readAddress();
  open();
});
startThing(go);
readAddress();
open();
