// The address, as `#view?name=value`. Being a fragment, it never reaches the server or a proxy's log.

export function readAddress(hash = location.hash) {
  const [, view, query] = hash.match(/^#?([^?]*)\??(.*)$/);
  return { view: view || "search", query: new URLSearchParams(query) };
}

/** Lists repeat their name, and what is null, false or empty is left out. */
export function queryString(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value || value === 0)).toString();
  return text && `?${text}`;
}

/** The collection stays, unless `values` names another. */
export function addressOf(view, values = {}) {
  return `#${view}${queryString({ collection: readAddress().query.get("collection"), ...values })}`;
}

/** Writes the collection into an address that lacks it, so that a bookmark or a tab stays when another is added. */
export function pinCollection(name) {
  const { view, query } = readAddress();
  if (query.get("collection")) return;
  query.set("collection", name);
  history.replaceState(history.state, "", `#${view}?${query}`);
}

export function go(view, values) {
  location.hash = addressOf(view, values);
}
