// The list of things, with live values. The service searches, so the list stays short however many there are.

import { exact, get } from "./api.js";
import { byId, clipped, make, patch } from "./dom.js";
import * as format from "./format.js";
import { change, view } from "./view.js";

const MOST_THINGS = 100;
const MOST_VALUES = 3;

function row({ thing, time, values }) {
  const shown = Object.entries(values).slice(0, MOST_VALUES);
  const button = make(
    "button",
    { "data-pick": thing, "aria-pressed": thing === view.thing },
    clipped("strong", thing),
    make("span", { class: "faint" }, format.ago(Date.now() - Date.parse(time))),
    ...shown.flatMap(([name, value]) => [
      clipped("span", name, "faint"),
      clipped("span", format.value(value)),
    ]),
  );
  return make("li", {}, button);
}

export async function refreshThings() {
  const search = byId("search").value;
  const { things, total } = await get("api/things", { search, limit: MOST_THINGS }, exact);
  if (search !== byId("search").value) return;
  if (!view.thing && things.length) change({ thing: things[0].thing });
  patch(byId("things"), things.map(row));
  const counted =
    total > things.length ? `${things.length} of ${format.value(total)} things. Search for more.` : "";
  byId("things-note").textContent = total ? counted : "No things";
  byId("welcome").hidden = Boolean(view.thing);
}
