// Requests to the server. URLs are relative, so the page also works under a proxy's prefix.

import { queryString } from "./address.js";
import { askForKey, authorization, storedKey } from "./key.js";

const ATTEMPTS_WHEN_BUSY = 4;

export class ApiError extends Error {
  /** `mayPass` says that the same request may well work later. */
  constructor({ code, message, mayPass = false }) {
    super(message);
    Object.assign(this, { code, mayPass });
  }
}

/** Options: `json` or `body`, `signal`, and `patience` in milliseconds; all others go in the query string. */
export async function request(method, path, { json, body, signal, patience, ...query } = {}) {
  for (let attempt = 1; ; attempt++) {
    const key = storedKey();
    const response = await fetch(path + queryString(query), {
      method,
      signal: patience ? AbortSignal.timeout(patience) : signal,
      headers: { ...authorization(key), ...(json && { "Content-Type": "application/json" }) },
      body: json ? JSON.stringify(json) : body,
    }).catch(() => unreachable(signal));
    if (response.ok) return response;
    if (response.status === 401) {
      if (key === storedKey()) await askForKey();
    } else if (response.status === 429 && !mayHaveStored(response) && attempt < ATTEMPTS_WHEN_BUSY) {
      await pause(1000 * attempt);
    } else {
      throw await errorIn(response);
    }
  }
}

function unreachable(signal) {
  signal?.throwIfAborted();
  const message = "The server does not answer. Check that it is running.";
  throw new ApiError({ code: "unreachable", message, mayPass: true });
}

export async function call(method, path, options) {
  const reply = await (await request(method, path, options)).json().catch(() => unreachable(options?.signal));
  options?.signal?.throwIfAborted();
  return reply;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function pathTo(route, name) {
  // Browsers read these as steps in a path, however they are escaped, and would ask another route.
  if (name === "." || name === "..") {
    throw new ApiError({ code: "unreachable_id", message: `A browser cannot address "${name}". Use the client.` });
  }
  return `${route}/${encodeURIComponent(name)}`;
}

function mayHaveStored(response) {
  return response.headers.get("X-Stored") === "maybe";
}

async function errorIn(response) {
  const reply = await response.json().catch(() => null);
  const fromProxy = { code: "http_error", message: `The server answered with status ${response.status}.` };
  const { code, message } = reply?.error ?? fromProxy;
  const caution = mayHaveStored(response) ? " The change may have been made: reload to see, before you repeat it." : "";
  return new ApiError({ code, message: message + caution, mayPass: response.status >= 500 || response.status === 429 });
}
