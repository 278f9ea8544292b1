// Live captions from the microphone. Faint words are a partial, which the turn's final replaces.

import { call, connectionLost, markStale, openSocket, plain, reportFailure, whyRefused } from "./api.js";
import { $, element, note } from "./dom.js";
import { microphoneButton } from "./microphone.js";
import { open } from "./tabs.js";
import { Transcript, clock } from "./transcript.js";

const TRANSCRIPTION = "conversation.item.input_audio_transcription";
// Only the latest are kept, or hours of them would push the text off the screen.
const MAX_WARNINGS = 5;

async function caption(stream, stopped) {
  const [context, began] = [new AudioContext(), new Date()];
  stopped.addEventListener("abort", () => context.close());
  await context.audioWorklet.addModule("capture.js").catch(async () => {
    // The browser doesn't say why, so a request shows whether the server is the cause.
    await call("v1/health");
    throw new Error("the page couldn't load its part for them; try again");
  });
  stopped.throwIfAborted();
  const capture = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 });
  context.createMediaStreamSource(stream).connect(capture);
  note("microphone-note", "Listening…");
  const socket = await connect(`v1/realtime?${new URLSearchParams({ model: $("listen-model").value })}`, stopped);
  const transcript = Transcript.ofMicrophone("Captions", began, { turns: [], isRunning: true });
  await session(socket, capture, open(transcript), stopped);
  markStale();
}

async function connect(path, stopped) {
  const socket = openSocket(path);
  const close = () => socket.close();
  stopped.addEventListener("abort", close);
  const { type } = await new Promise((resolve) => (socket.onopen = socket.onclose = resolve));
  stopped.removeEventListener("abort", close);
  stopped.throwIfAborted();
  if (type === "close") throw await whyRefused(path);
  return socket;
}

async function session(socket, capture, transcript, stopped) {
  const send = (type, fields) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify({ type, ...fields }));
  const turns = new Turns(transcript);
  let [isCleared, failure] = [false];

  const handlers = {
    "input_audio_buffer.speech_started": (event) => (turns.get(event).start = event.audio_start_ms / 1000),
    "input_audio_buffer.speech_stopped": (event) => (turns.get(event).end = event.audio_end_ms / 1000),
    "input_audio_buffer.committed": (event) => turns.get(event),
    "input_audio_buffer.cleared": () => (isCleared = true),
    [`${TRANSCRIPTION}.delta`]: (event) => turns.extend(event),
    [`${TRANSCRIPTION}.completed`]: (event) => turns.finish(event),
    [`${TRANSCRIPTION}.failed`]: (event) => turns.finish(event),
    error: ({ error }) => error.code === "input_audio_buffer_commit_empty" || (failure = error.message),
  };
  const isWhole = () => isCleared && turns.areFinal;
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    handlers[event.type]?.(event);
    if (isWhole()) socket.close();
  };

  // With no padding, a turn's start is that of its speech.
  const input = { format: { type: "audio/pcm", rate: capture.context.sampleRate }, turn_detection: { type: "server_vad", prefix_padding_ms: 0 } };
  send("session.update", { session: { audio: { input } } });
  // The port has kept the blocks from before this moment.
  capture.port.onmessage = ({ data }) => stopped.aborted || send("input_audio_buffer.append", { audio: btoa(String.fromCharCode(...new Uint8Array(data))) });

  const { promise: ended, resolve: end } = Promise.withResolvers();
  socket.onclose = end;
  stopped.onabort = () => {
    // The answer to the clear comes after the commit's, and so shows that no other turn will follow.
    send("input_audio_buffer.commit");
    send("input_audio_buffer.clear");
    transcript.update({ note: "Waiting for the last words…", cancel: () => end({ isCancelled: true }) });
  };
  const { reason, isCancelled } = await ended;
  stopped.onabort = socket.onmessage = null;
  socket.close();

  if (isWhole()) transcript.report(transcript.text ? "Live captions have ended" : "No speech found");
  else if (isCancelled) transcript.report("Cancelled");
  else reportFailure(transcript, failure || reason ? new Error(plain(failure ?? reason)) : connectionLost());
  transcript.update({ isWhole: isWhole(), isRunning: false, cancel: undefined });
}

// Writes the turns into a transcript. Each method takes an event with an `item_id`.
class Turns {
  #transcript;
  // Those that still lack their final.
  #pending = new Map();
  #spans = new WeakMap();

  constructor(transcript) {
    this.#transcript = transcript;
  }

  get areFinal() {
    return this.#pending.size === 0;
  }

  get({ item_id: id }) {
    if (!this.#pending.has(id)) this.#pending.set(id, { text: "", start: this.#transcript.reached });
    return this.#pending.get(id);
  }

  extend(event) {
    const turn = this.get(event);
    this.#write(turn, turn.text + event.delta, "partial");
    this.#transcript.update({ reached: Math.max(this.#transcript.reached, turn.start) });
  }

  // A turn that failed keeps its partial.
  finish(event) {
    const [turn, transcript] = [this.get(event), this.#transcript];
    const warnings = event.error ? [`a turn was lost: ${event.error.message}`] : (event.warnings ?? []);
    transcript.warnings.push(...warnings.map((warning) => `${clock(turn.start)}: ${plain(warning)}`));
    transcript.warnings.splice(0, transcript.warnings.length - MAX_WARNINGS);
    if (!event.error) this.#write(turn, event.transcript, "");
    this.#pending.delete(event.item_id);
    transcript.update({ reached: event.error ? transcript.reached : (turn.end ?? turn.start) });
  }

  #write(turn, text, className) {
    const { body, turns } = this.#transcript;
    if (!this.#spans.has(turn)) {
      this.#spans.set(turn, body.appendChild(element("span")));
      turns.push(turn);
    }
    const span = this.#spans.get(turn);
    turn.text = text;
    if (text) Object.assign(span, { className, textContent: (span.previousSibling ? " " : "") + text.trim() });
    else span.remove();
  }
}

microphoneButton("captions", { stopLabel: "Stop captions", refusal: "No live captions" }, caption);
