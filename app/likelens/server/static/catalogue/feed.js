// Importing a shop's feed or any other table: the server says how it reads the columns, and the user can correct it.

import { openDialog } from "../core/dialog.js";
import { checkbox, el, field, fill, form, options } from "../core/dom.js";
import { callOnCollection } from "../core/state.js";
import { counted, plain } from "../core/words.js";
import { base64Of, pickButton } from "../parts/files.js";
import { action, loadInto } from "../parts/states.js";
import { startImport } from "./imports.js";
import { renderPlan } from "./plan.js";

const CHOICES = { url: "Image URL", label: "Label", id: "Id", title: "Title", brand: "Brand", price: "Price" };
const FLAGS = {
  prune: "Delete what this feed listed before, and lists no more",
  undelete: "Bring back the items that were deleted here",
  force: "Import even if the file looks incomplete",
};

export function importFeed() {
  const closing = new AbortController();
  const url = el("input", { type: "url", required: true, placeholder: "https://…" });
  const encoding = el("input", { placeholder: "UTF-8", size: 10, onchange: preview });
  const source = el("input", { placeholder: "Automatic", size: 14, onchange: preview });
  const flags = Object.fromEntries(Object.keys(FLAGS).map((name) => [name, el("input", { onchange: preview })]));
  const [choices, switches, shown] = [el("div.choices"), el("div.stack.tight"), el("div.stack")];
  let feed, columns;

  const request = () => ({
    ...feed,
    columns,
    encoding: encoding.value.trim() || null,
    source: source.value.trim() || null,
    ...Object.fromEntries(Object.entries(flags).map(([name, input]) => [name, input.checked])),
  });

  function use(chosen) {
    [feed, columns] = [chosen, {}];
    for (const input of Object.values(flags)) input.checked = false;
    fill(choices, form("row", preview, field("Encoding", encoding)), form("row", preview, field("Source", source)));
    fill(switches, Object.entries(FLAGS).map(([name, caption]) => checkbox(caption, flags[name])));
    preview();
  }

  function preview() {
    const read = async (signal) => {
      const reply = await callOnCollection("POST", "preview/manifest", { json: request(), signal });
      if (!choices.querySelector("select")) choices.prepend(...columnChoices(reply, choose));
      if (reply.problem) return problemOf(reply);
      const button = el("button.primary", { onclick: start, disabled: Boolean(reply.refusal) }, "Import");
      const [summary, ...tables] = described(reply, feed.manifest);
      return [summary, el("div.title", renderPlan(reply), button), tables];
    };
    loadInto(shown, "Reading…", read, closing.signal);
  }

  function choose(name, header) {
    columns[name] = header || null;
    preview();
  }

  const start = action(async () => {
    await startImport(request());
    dialog.close();
  });
  const useFile = async ([{ file }]) => {
    url.value = "";
    use({ manifest: file.name, manifest_base64: await base64Of(file) });
  };
  const { dialog, closed } = openDialog(
    "Import a feed",
    el(
      "div.feed.stack",
      el("p.muted", "A shop's product file, or any table with the URLs of images. Nothing is stored until you import."),
      el(
        "div.row.sources",
        pickButton("Pick a file", { anyFile: true }, useFile),
        form("row.joined.grow", () => use({ manifest: url.value }), field("Or its URL", url), el("button", "Read")),
      ),
      choices,
      switches,
      shown,
    ),
  );
  closed.then(() => closing.abort());
}

function columnChoices({ shop, columns, options: stored }, choose) {
  const choice = ([name, caption]) => {
    const headers = columns.map(({ header }) => el("option", { value: header }, header));
    const select = el("select", { ariaLabel: caption }, options({ "": "Automatic" }), headers);
    select.value = stored.columns[name]?.toLowerCase() ?? "";
    select.onchange = () => choose(name, select.value);
    return field(caption, select);
  };
  // A shop's images and ids follow from several of its columns at once.
  const open = Object.entries(CHOICES).filter(([name]) => !(shop && ["url", "id"].includes(name)));
  return columns.length ? open.map(choice) : [];
}

function problemOf({ shop, columns, problem }) {
  const lacksImages = columns.length > 0 && !shop && !columns.some(({ name }) => name === "url");
  const hint = lacksImages && el("strong", "Choose the column that has each image's URL. ");
  return el("p.problem", { role: "alert" }, hint, problem);
}

function described({ shop, columns, count, has_images: hasImages, rows }, name) {
  const what = hasImages ? counted(count, "image") : `${counted(count, "row")} of values for items that are stored`;
  const example = (key) => rows.map(({ metadata }) => metadata[key]).find((value) => value !== undefined) ?? "";
  const item = ({ id, label, image, problem }) => [id ?? "", label ?? "", problem ?? image ?? ""];
  const column = ({ header, name: key, type }) => [header, key, type ?? "", plain(example(key))];
  return [
    el("p.praise", { role: "status" }, `${name}: ${shop ? `a ${shop} feed` : "a table"} with ${what}.`),
    table("Columns", ["Column", "Read as", "Type", "Example"], columns.map(column)),
    table("First items", ["Id", "Label", "Image"], rows.map(item)),
  ];
}

function table(title, headers, rows) {
  const line = (tag) => (cells) => el("tr", cells.map((text) => el(tag, { title: text }, text)));
  const content = el("table", { ariaLabel: title }, line("th")(headers), rows.map(line("td")));
  return el("div.stack.tight", el("h3", title), el("div.scrolling", { tabIndex: 0 }, content));
}
