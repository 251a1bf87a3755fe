// A search as the address keeps it, and as the server takes it.

import { addressOf } from "../core/address.js";
import { base64Of, contentOf } from "../parts/files.js";

// As in Rocchio's relevance feedback, unwanted examples count for less than wanted ones.
const WEIGHTS = { more: 1, less: -0.35 };
export const MODES = { "": "Pictures and words", visual: "Pictures only", keyword: "Words only" };

// An address cannot hold a file, so it holds a token: the Back button works until the page is loaded again.
const pictures = new Map();

export function keepPicture(file) {
  const token = Math.random().toString(36).slice(2, 8);
  pictures.set(token, file);
  return token;
}

export const pictureOf = (query) => pictures.get(query.picture);
export const hasLostPicture = (query) => Boolean(query.picture) && !pictureOf(query);
export const isBlank = (query) => !(query.text || query.id || query.picture || query.more.length);
export const addressWith = (query, changes) => addressOf("search", { ...query, ...changes });

/** Another search, with the options of this one. */
export const startedAnew = ({ filter, mode, group, rerank }, subject) => ({ ...subject, filter, mode, group, rerank });
export const addressFor = (query, subject) => addressOf("search", startedAnew(query, subject));

export function readQuery(values) {
  const query = {
    text: values.get("text")?.trim() ?? "",
    id: values.get("id"),
    picture: values.get("picture"),
    crop: values.get("crop"),
    more: values.getAll("more"),
    less: values.getAll("less"),
    filter: values.get("filter")?.trim() ?? "",
    mode: Object.hasOwn(MODES, values.get("mode")) ? values.get("mode") : "",
    group: values.has("group"),
    rerank: values.has("rerank"),
  };
  // Things are sought in a whole picture alone, so any refinement ends that.
  const isRefined = query.text || query.crop || query.more.length || query.less.length;
  return { ...query, objects: values.has("objects") && Boolean(query.id || query.picture) && !isRefined };
}

export const cropText = (edges) => edges?.map((edge) => +edge.toFixed(3)).join();

export function cropOf(query) {
  const edges = query.crop?.split(",").map(Number);
  return edges?.length === 4 && edges.every(Number.isFinite) ? edges : undefined;
}

/** Gives a function from further options to the path and the request of the search. */
export async function requestFor(query) {
  const [crop, { group, rerank }] = [cropOf(query), query];
  // A picture by itself goes as it is. In base64, a camera's photo takes longer to send than to search with.
  if (query.picture && !(query.text || query.id || query.more.length || query.less.length)) {
    const options = { body: await contentOf(pictureOf(query)), crop: crop?.join(), group, rerank };
    return ({ filter, ...more }) => ["search", { ...options, ...more, filter: filter && JSON.stringify(filter) }];
  }
  const terms = [
    query.text && { text: query.text },
    query.id && { id: query.id, crop },
    query.picture && { image_base64: await base64Of(pictureOf(query)), crop },
    ...query.more.map((id) => ({ id, weight: WEIGHTS.more })),
    // They share one weight, or enough of them would cancel the query.
    ...query.less.map((id) => ({ id, weight: (WEIGHTS.less * (1 + query.more.length)) / query.less.length })),
  ];
  const mode = (query.text && query.mode) || undefined;
  return (more) => ["search/query", { json: { terms: terms.filter(Boolean), mode, group, rerank, ...more } }];
}
