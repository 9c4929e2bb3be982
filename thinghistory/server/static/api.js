// Requests to the service. The token is kept in this browser, and leaves the address bar at once.

const KEY = `thinghistory token ${location.pathname}`;

export class Refused extends Error {}

export const hasToken = () => Boolean(localStorage.getItem(KEY));
export const keepToken = (token) => localStorage.setItem(KEY, token.trim());

// For `get`: an integer too large for a double keeps its digits. Charts do without, as it slows parsing.
export const exact = (_key, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
    ? BigInt(context.source)
    : value;

export async function get(path, query = {}, reviver = undefined) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((each) => [key, each]));
  const token = localStorage.getItem(KEY) ?? "";
  if (!/^[!-~]+$/.test(token)) throw new Refused("the token is not known");
  const response = await fetch(`${path}?${new URLSearchParams(pairs)}`, {
    headers: { Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(60_000),
  });
  if (response.ok) return JSON.parse(await response.text(), reviver);
  const { error } = await response.json().catch(() => ({})); // a proxy's own answer is no JSON
  const cause = error ?? `status ${response.status}`;
  throw [401, 403].includes(response.status) ? new Refused(cause) : new Error(cause);
}
