// Requests to the server, and its errors in words for someone who has only this page.

import { $, note } from "./dom.js";

// Fires `trouble` when the server is out of reach or wants a key, `ready` when that is over, and
// `stale` when a request may have changed its models or voices.
export const server = new EventTarget();

const OWN_WORDS = {
  401: "The server needs an API key; enter it above",
  502: "Can't reach the server",
};

// A header holds bytes, so this is the key's UTF-8, a character for each byte.
let key = "";

export function setKey(text) {
  key = String.fromCharCode(...new TextEncoder().encode(text.trim().replaceAll("\0", "")));
}

export const hasKey = () => key !== "";
export const markStale = () => server.dispatchEvent(new Event("stale"));

// Drops the advice that takes a shell or the config file, and the server's name for an upload.
export function plain(message) {
  const text = message
    .replace(/audio of \d+ bytes: /, "")
    .replace(/; raw PCM needs.*$/, "")
    .replace(/(?<=damaged) \([^)]*\)/, "")
    .replace(/respell it in a lexicon, or /, "")
    .replace(/ \(`[^`]*`\)/g, "")
    .replace(/[;:] (?:[^;:`]*`|GET \/).*$/, "");
  return text.charAt(0).toUpperCase() + text.slice(1);
}

function trouble(message, status) {
  const error = Object.assign(new Error(message), { status, isTrouble: true });
  server.dispatchEvent(new CustomEvent("trouble", { detail: error }));
  return error;
}

export const connectionLost = () => trouble("The connection to the server was lost");

// Has `show` give the error's cause. Once the server's trouble is over, an all-clear takes its place,
// unless the `current` text is by then another.
function explain(error, current, show) {
  show(error.message, true);
  const text = current();
  const clear = () => current() === text && show("Interrupted, but the server is ready again", false);
  if (error.isTrouble) server.addEventListener("ready", clear, { once: true });
}

// In the element with this id. `phrase` makes the text of the cause.
export function showFailure(id, error, phrase = (cause) => cause) {
  explain(error, () => $(id).textContent, (cause, isError) => note(id, phrase(cause), isError));
}

export function reportFailure(transcript, error) {
  explain(error, () => transcript.note, (cause, isError) => transcript.report(cause, isError));
}

// A browser fails in the same way for a file that it can't read as for a server that it can't reach.
async function whyUnsent({ body }) {
  const files = body instanceof FormData ? [...body.values()].filter((value) => value instanceof File) : [];
  // One that is gone may have a size of 0, and an empty slice is never read.
  return Promise.all(files.map((file) => (file.size ? file.slice(0, 1) : file).arrayBuffer())).then(
    () => trouble(OWN_WORDS[502]),
    () => new Error("The file can't be read. It may be a folder, or have been moved or changed; choose it again"),
  );
}

export async function call(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers }).catch(async (error) => {
    throw options.signal?.aborted ? error : await whyUnsent(options);
  });
  if (response.ok) return response;
  const { status } = response;
  if (status in OWN_WORDS) throw trouble(OWN_WORDS[status], status);
  const body = await response.json().catch(() => ({}));
  const message = body.error?.message ?? body.message ?? `the server answered ${status}`;
  throw status === 503 ? trouble(plain(message), status) : Object.assign(new Error(plain(message)), { status });
}

// A WebSocket can't send headers, so the key goes in a subprotocol.
export function openSocket(path) {
  const address = new URL(path, location.href);
  address.protocol = address.protocol.replace("http", "ws");
  const encoded = btoa(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return new WebSocket(address, key ? ["realtime", `base64url-api-key.${encoded}`] : []);
}

// A browser hides why a WebSocket was refused, so this asks again without the upgrade.
// The server answers 400 if the upgrade is all that is missing.
export function whyRefused(path) {
  const blocked = new Error("the connection was refused on its way; a proxy may not pass WebSockets");
  return call(path).then(() => blocked, (error) => (error.status === 400 ? blocked : error));
}

export const json = async (path, options) => (await call(path, options)).json();

// Yields a reply's server-sent events up to the last, and throws if they end before it.
export async function* events(path, options) {
  const reader = (await call(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    options.signal.throwIfAborted();
    if (done) throw connectionLost();
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const event = JSON.parse(line.slice(5));
      if (event.error) throw new Error(plain(event.error.message));
      yield event;
      if (event.type.endsWith(".done")) return;
    }
  }
}
