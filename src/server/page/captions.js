// Live captions from the microphone. Faint words are a partial, which the turn's final replaces.

import { markStale, openSocket, plain, whyRefused } from "./api.js";
import { $, element, note, onSingleClick, setLive, showList } from "./dom.js";
import { closeMicrophone, openMicrophone } from "./microphone.js";
import { clock, takeOver } from "./transcribe.js";
import * as transcript from "./transcript.js";

const TRANSCRIPTION = "conversation.item.input_audio_transcription";

// Ends the captions, from the click that starts them until their last text has come.
let stop;

async function run() {
  const stopping = new AbortController();
  stop = () => stopping.abort();
  const replaced = takeOver().signal;
  let microphone, context;
  const release = () => {
    closeMicrophone(microphone);
    if (context?.state !== "closed") context?.close();
    setLive("captions", "Live captions", false);
  };
  stopping.signal.addEventListener("abort", release);
  try {
    microphone = await openMicrophone();
    context = new AudioContext();
    await context.audioWorklet.addModule("capture.js");
    const capture = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 });
    context.createMediaStreamSource(microphone).connect(capture);
    if (!stopping.signal.aborted && !replaced.aborted) await session(capture, stopping.signal, replaced);
  } catch (error) {
    if (!replaced.aborted && !(stopping.signal.aborted && error.name === "InvalidStateError")) {
      note("listen-note", `Live captions: ${error.message}`, true);
    }
  }
  release();
  stop = undefined;
  markStale();
}

async function session(capture, stopped, replaced) {
  const path = `v1/realtime?${new URLSearchParams({ model: $("listen-model").value })}`;
  const socket = openSocket(path);
  const closed = new Promise((resolve) => (socket.onclose = resolve));
  const send = (type, fields) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify({ type, ...fields }));
  // Each turn that still lacks its final, with its element once it has text.
  const turns = new Map();
  let [hasOpened, hasText, isCleared, failure] = [false, false, false];

  const show = (id, change) => {
    if (!hasText) transcript.begin("captions");
    if (!turns.get(id)) {
      turns.set(id, element("span", { className: "partial" }));
      $("transcript").append(hasText ? " " : "", turns.get(id));
    }
    hasText = true;
    transcript.following(() => change(turns.get(id)));
  };

  const finishTurn = ({ item_id: id, transcript: text, error }) => {
    if (error) showList("listen-warnings", [`A turn was lost: ${plain(error.message)}`]);
    else if (text || turns.get(id)) show(id, (turn) => turn.replaceWith(text));
    turns.delete(id);
  };

  const handlers = {
    "session.created": () => {
      hasOpened = true;
      const format = { type: "audio/pcm", rate: capture.context.sampleRate };
      send("session.update", { session: { audio: { input: { format } } } });
      // The port has kept the blocks from before this moment.
      capture.port.onmessage = ({ data }) => send("input_audio_buffer.append", { audio: btoa(String.fromCharCode(...new Uint8Array(data))) });
      setLive("captions", "Stop", true);
      note("listen-note", "Listening…");
    },
    "input_audio_buffer.committed": ({ item_id: id }) => turns.set(id, turns.get(id)),
    "input_audio_buffer.cleared": () => (isCleared = true),
    [`${TRANSCRIPTION}.delta`]: ({ item_id: id, delta }) => show(id, (turn) => turn.append(delta)),
    [`${TRANSCRIPTION}.completed`]: finishTurn,
    [`${TRANSCRIPTION}.failed`]: finishTurn,
    error: ({ error }) => error.code === "input_audio_buffer_commit_empty" || (failure = plain(error.message)),
  };
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    handlers[event.type]?.(event);
    if (isCleared && turns.size === 0) socket.close();
  };

  // The answer to the clear comes after the commit's, and so shows that no other turn will follow.
  stopped.addEventListener("abort", () => (hasOpened ? ["commit", "clear"].forEach((verb) => send(`input_audio_buffer.${verb}`)) : socket.close()));
  replaced.addEventListener("abort", () => socket.close());
  const { reason } = await closed;

  const isWhole = isCleared && turns.size === 0;
  if (hasText && isWhole) transcript.finish({ text: $("transcript").textContent });
  else if (hasText) transcript.breakOff(clock(capture.context.currentTime));
  if (isWhole) return note("listen-note", hasText ? "Live captions have ended" : "Live captions: no speech found");
  if (!hasOpened && stopped.aborted) return;
  throw new Error(hasOpened ? (failure ?? (reason || "the connection to the server was lost")) : await whyRefused(path));
}

onSingleClick("captions", () => (stop ?? run)());
