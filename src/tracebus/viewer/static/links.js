// The address of each view. A run's name comes from the server, already fit for an address.

export const runsLink = (query = "") => (query ? `#/?${query}` : "#/");
export const statsLink = (since) => (since ? `#/stats?since=${since}` : "#/stats");
export const versionsLink = (a, b) =>
  `#/versions${a == null ? "" : `?${new URLSearchParams({ a, b })}`}`;
export const runLink = (run) => `#/runs/${run}`;
export const stepLink = (run, id) => `#/runs/${run}/steps/${id}`;
export const diffLink = (a, b, ignore) =>
  `#/diff/${a}/${b}${ignore ? `?${new URLSearchParams({ ignore })}` : ""}`;

/** The list as it was left, for going back up to it. */
export const lastList = { query: "", scrollTop: 0, ticked: [], current: undefined };

/** Change the address without adding to the history, for what changes at each key press. */
export function amendAddress(link) {
  try {
    history.replaceState(null, "", link);
  } catch {
    // Safari and Firefox refuse when a key is held down for long.
  }
}
