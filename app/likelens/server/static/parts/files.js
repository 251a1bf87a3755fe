// Files that are picked, dropped or pasted, each as `{file, path}`. The path has the folders that came with it.

import { ApiError } from "../core/api.js";
import { el } from "../core/dom.js";
import { icon } from "../core/icons.js";

const IMAGE_NAME = /\.(jpe?g|jpe|jfif|mpo|a?png|webp|gif|bmp|tiff?|avifs?|hei[cf]|hif|jxl)$/i;
const RAW_NAME = /\.(3fr|arw|cr[23]|dng|erf|iiq|nef|nrw|orf|pef|raf|rw2|sr2|srw)$/i;
const HIDDEN_PATH = /\/(\.|__MACOSX\/|@eaDir\/)/;
const TEMPORARY_NAME = /(~|\/#[^/]*#|\.\w+_original|\.(bak|backup|old|orig|tmp|temp|part|partial|crdownload))$/i;
const SIGNATURE =
  /^(\xff\xd8\xff|\x89PNG|RIFF.{4}WEBP|GIF8|BM.{13}\0\0\0|II[*+]\0|MM\0[*+]|.{4}ftyp(avi|he[iv]|m[is]f1)|\xff\n|.{4}JXL )/s;

const UNREADABLE = "It cannot be read. It may have been moved or changed since it was chosen.";
const LARGEST_READ = 2 ** 26;

export const carriesFiles = (transfer) => transfer.types.includes("Files");
export const folderOf = ({ path }) => path.split("/").at(-2);

/** A folder holds other things too. A file that was chosen by itself is always tried. */
async function reasonToLeaveOut({ file, path }) {
  if (!file) return UNREADABLE;
  if (!path.includes("/")) return null;
  if (HIDDEN_PATH.test(path)) return "hidden, or the system's own";
  if (RAW_NAME.test(path)) return "a camera's raw file; export it as JPEG";
  if (TEMPORARY_NAME.test(path)) return "a backup or a temporary file";
  if (IMAGE_NAME.test(path)) return null;
  const start = await file.slice(0, 32).arrayBuffer().catch(() => []);
  return SIGNATURE.test(String.fromCharCode(...new Uint8Array(start))) ? null : "not an image in a supported format";
}

/** The images among the files. The list's `leftOut` has the others, each with a `reason`. */
async function imagesAmong(files) {
  const images = Object.assign([], { leftOut: [] });
  for (const each of files) {
    const reason = await reasonToLeaveOut(each);
    if (reason) images.leftOut.push({ path: each.path, reason });
    else images.push(each);
  }
  return images;
}

/** It picks images, unless `anyFile`. On a phone, one with `camera` takes a photo. */
export function pickButton(caption, { folder = false, multiple = false, camera = false, anyFile = false }, onFiles) {
  const input = el("input", { type: "file", hidden: true, multiple, webkitdirectory: folder });
  if (!folder && !anyFile) input.accept = camera ? "image/*" : "image/*,.heic,.heif,.jxl";
  if (camera) input.setAttribute("capture", "environment");
  input.onchange = () => {
    const picked = [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
    input.value = ""; // so that picking the same file again counts as a change
    if (picked.length) imagesAmong(picked).then(onFiles);
  };
  const sign = icon(folder ? "folder" : camera ? "camera" : anyFile ? "table" : "picture");
  const onclick = () => input.click();
  return [el(camera ? "button.primary" : "button", { type: "button", onclick }, sign, el("span", caption)), input];
}

export async function filesIn(transfer) {
  // A transfer is emptied when its event ends, so everything is taken from it before the first wait.
  const dropped = [...transfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const found = [];
  for (const { entry, file } of dropped) {
    if (entry?.isDirectory) await collect(entry, found);
    else found.push({ file, path: file.name });
  }
  return imagesAmong(found);
}

async function collect(folder, found) {
  const reader = folder.createReader();
  const readSome = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let entries = await readSome(); entries.length; entries = await readSome()) {
    for (const entry of entries) {
      const path = entry.fullPath.slice(1);
      if (entry.isDirectory) await collect(entry, found);
      else found.push({ file: await new Promise(entry.file.bind(entry)).catch(() => null), path });
    }
  }
}

/**
 * The files with their contents in memory. The list's `unreadable` has the others, each with a `reason`.
 * A request with a file that is gone would fail whole, and in the same way as when the server is away.
 */
export async function readFiles(files) {
  const read = Object.assign([], { unreadable: [] });
  for (const { file, path } of files) {
    const content = file.size > LARGEST_READ ? file : await file.arrayBuffer().catch(() => null);
    if (content) read.push({ file: new File([content], file.name), path });
    else read.unreadable.push({ path, reason: UNREADABLE });
  }
  return read;
}

const unreadable = (file) => new ApiError({ code: "unreadable_file", message: `${file.name}: ${UNREADABLE}` });

export async function contentOf(file) {
  const [read] = await readFiles([{ file }]);
  if (!read) throw unreadable(file);
  return read.file;
}

export function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(unreadable(file));
    reader.readAsDataURL(file);
  });
}

/** The body of /index. */
export function multipart(files, fieldsOf) {
  const body = new FormData();
  for (const { file } of files) body.append("files", file, file.name);
  body.append("items", JSON.stringify(files.map(fieldsOf)));
  return body;
}
