// What the reader has chosen lives in the address, so that Back, a reload and a shared link all show it again.

/** The address is `#view/argument?name=value`. */
export function here() {
  const [, view, argument, query] = location.hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return { view, argument, params: Object.fromEntries(new URLSearchParams(query)) };
}

export const queryOf = (params) =>
  String(new URLSearchParams(Object.entries(params).filter(([, value]) => value != null && value !== "")));

export function link(path, params = {}) {
  const query = queryOf(params);
  return `#${path}${query && `?${query}`}`;
}

/** Change parameters in place, so that Back leaves the view in one step. */
export function remember(changes) {
  const { view, argument, params } = here();
  const path = [view, argument].filter(Boolean).join("/");
  history.replaceState(history.state, "", link(path, { ...params, ...changes }));
}

// The reader's place, such as how far the page is scrolled, goes with the history's entry and not in a link.
export const place = (name) => history.state?.[name];
export const keepPlace = (name, value) => history.replaceState({ ...history.state, [name]: value }, "");
