// Reads the text inputs that the two forms of the Keys view share.

import { ApiError } from "../core/api.js";

export const splitNames = (text, separator) =>
  text
    .split(separator)
    .map((name) => name.trim())
    .filter(Boolean);

/** An empty input gives `{}`, which is no filter. */
export function parseFilter(text) {
  try {
    return JSON.parse(text.trim() || "{}");
  } catch {
    throw new ApiError({ code: "invalid_json", message: 'The filter must be JSON, such as {"status": "active"}.' });
  }
}
