// Numbers and names as people read them.

const JOB_TITLES = {
  optimise: "Speeding up the model",
  build_index: "Building the index",
  index: "Indexing",
  switch: "Switching space",
  finetune: "Fine-tuning",
  duplicates: "Finding duplicates",
  regions: "Indexing the parts of pictures",
};

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const queries = (count) => counted(count, "query", "queries");
export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
export const jobTitle = (job) => JOB_TITLES[job.kind] ?? job.kind;
export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function plain(value) {
  if (Array.isArray(value)) return value.map(plain).join(", ");
  return typeof value === "string" ? value : JSON.stringify(value);
}

export function fileSize(bytes) {
  const [size, unit] = bytes < 1e3 ? [bytes, "bytes"] : bytes < 1e6 ? [bytes / 1e3, "kB"] : [bytes / 1e6, "MB"];
  return `${number(+size.toPrecision(3))} ${unit}`;
}

/** An upload's id is a hash, which says less than the name of its file. */
export const nameOf = (item) => plain(item.metadata?.filename ?? item.id);
