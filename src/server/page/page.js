// Whatever comes from a user or the server is set as text, never as markup.

const PCM_RATE = 24000;
// Seconds of audio to buffer before playback starts, in case blocks arrive unevenly.
const LEAD = 0.08;
const RETRY_MS = 1000;

const $ = (id) => document.getElementById(id);
let key = "";
let models = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function note(id, text, isError = false) {
  $(id).textContent = text;
  $(id).classList.toggle("error", isError);
}

async function call(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = body.error?.message ?? `the server answered ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

async function* chunks(stream) {
  const reader = stream.getReader();
  for (let read; !(read = await reader.read()).done; ) yield read.value;
}

const secondsSince = (began) => ((performance.now() - began) / 1000).toFixed(1);

// Models and their memory

async function connect() {
  try {
    const { data } = await (await call("v1/models")).json();
    models = data.filter((model) => !model.alias_of);
    offer("listen", "transcribe", data.find((model) => model.id === "whisper-1"));
    offer("speak", "speak", data.find((model) => model.id === "tts-1"));
    showMemory();
    await showVoices();
    $("unlock").hidden = true;
    note("state", "Ready");
  } catch (error) {
    const isLocked = error.status === 401;
    $("unlock").hidden = !isLocked;
    if (isLocked) return note("state", key ? "That key is wrong" : "Locked", Boolean(key));
    note("state", `Waiting: ${error.message}`);
    setTimeout(connect, RETRY_MS);
  }
}

function offer(section, task, alias) {
  const able = models.filter((model) => model.plan.tasks.includes(task));
  const option = ({ id }) => new Option(id, id, false, id === alias?.alias_of);
  $(`${section}-model`).replaceChildren(...able.map(option));
  $(section).hidden = able.length === 0;
}

const size = (bytes) => `${Math.ceil(bytes / 2 ** 20).toLocaleString("en")} MiB`;
const deviceOf = ({ plan }) => plan.gpu_name ?? "CPU";
const partsOf = (plan) => ({
  weights: plan.weight_bytes,
  cache: plan.kv_bytes + plan.context_bytes,
  working: plan.working_bytes,
});

function showMemory() {
  const devices = Map.groupBy(models, deviceOf);
  $("devices").replaceChildren(...[...devices].map(([name, held]) => memoryBar(name, held)));
  $("plans").replaceChildren(...models.map(planRow));
  $("memory").hidden = false;
}

function memoryBar(device, held) {
  const used = held.reduce((sum, { plan }) => sum + plan.total_bytes, 0);
  // A model's budget is what the others on its device leave it.
  const { budget_bytes, total_bytes } = held[0].plan;
  const budget = used + (budget_bytes ?? total_bytes) - total_bytes;
  const parts = held.flatMap(({ id, plan }) =>
    Object.entries(partsOf(plan))
      .filter(([, bytes]) => bytes > 0)
      .map(([className, bytes]) => {
        const part = element("span", { className, title: `${id}: ${className}, ${size(bytes)}` });
        part.style.width = `${(100 * bytes) / budget}%`;
        return part;
      }),
  );
  const caption = [element("b", {}, device), element("span", {}, `${size(used)} of ${size(budget)}`)];
  return element(
    "div",
    {},
    element("div", { className: "caption" }, ...caption),
    element("div", { className: "bar" }, ...parts),
  );
}

function planRow(model) {
  const { plan } = model;
  const precision = plan.dtype + (plan.quantize === "none" ? "" : `, ${plan.quantize} weights`);
  const sizes = [...Object.values(partsOf(plan)), plan.total_bytes].map(size);
  const cells = [model.id, deviceOf(model), precision, plan.slots, ...sizes];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

// Transcribing

let listening;
let recorder;

async function transcribe(file) {
  if (!file) return;
  listening?.abort();
  listening = new AbortController();
  const body = new FormData();
  body.append("file", file);
  body.append("model", $("listen-model").value);
  body.append("stream", "true");
  $("transcript").replaceChildren();
  note("listen-note", `Transcribing ${file.name}…`);
  const began = performance.now();
  try {
    const options = { method: "POST", body, signal: listening.signal };
    for await (const event of events(await call("v1/audio/transcriptions", options))) {
      if (event.error) throw new Error(event.error.message);
      if (event.delta) $("transcript").append(event.delta);
    }
    const outcome = $("transcript").textContent ? "transcribed" : "no speech found";
    note("listen-note", `${file.name}: ${outcome} in ${secondsSince(began)} s`);
  } catch (error) {
    if (error.name !== "AbortError") note("listen-note", error.message, true);
  }
}

async function* events(response) {
  let unfinished = "";
  for await (const text of chunks(response.body.pipeThrough(new TextDecoderStream()))) {
    const lines = (unfinished + text).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

function setLive(button, label, isLive) {
  $(button).textContent = label;
  $(button).classList.toggle("live", isLive);
}

async function record() {
  if (recorder?.state === "recording") return recorder.stop();
  try {
    if (!navigator.mediaDevices) throw new Error("browsers record only on localhost or over HTTPS");
    const microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
    recorder = new MediaRecorder(microphone);
    recorder.ondataavailable = ({ data }) => {
      microphone.getTracks().forEach((track) => track.stop());
      setLive("record", "Record", false);
      transcribe(new File([data], "your recording"));
    };
    recorder.start();
    setLive("record", "Stop", true);
    note("listen-note", "Recording…");
  } catch (error) {
    note("listen-note", `Can't record: ${error.message}`, true);
  }
}

// Speaking

let speaking;

async function showVoices(chosen = $("voice").value) {
  const clones = models.find((model) => model.id === $("speak-model").value)?.clones;
  const { voices } = clones ? await (await call("v1/audio/voices")).json() : { voices: [] };
  const options = voices.map(({ name }) => new Option(name, name, false, name === chosen));
  $("voice").replaceChildren(new Option("Default", "default"), ...options);
  $("cloning").hidden = !clones;
}

async function cloneVoice(event) {
  event.preventDefault();
  try {
    const response = await call("v1/audio/voices", { method: "POST", body: new FormData($("clone")) });
    const { name } = await response.json();
    await showVoices(name);
    $("clone").reset();
    $("cloning").open = false;
    note("speak-note", `Added the voice ${name}`);
  } catch (error) {
    note("speak-note", error.message, true);
  }
}

async function speak() {
  if (speaking) return speaking.abort();
  speaking = new AbortController();
  const { signal } = speaking;
  const context = new AudioContext({ sampleRate: PCM_RATE });
  setLive("say", "Stop", true);
  note("speak-note", "Waiting for the first audio…");
  $("player").pause();
  try {
    const end = await play(context, signal);
    await new Promise((resolve) => {
      signal.onabort = resolve;
      setTimeout(resolve, 1000 * (end - context.currentTime));
    });
  } catch (error) {
    note("speak-note", signal.aborted ? "Stopped" : error.message, !signal.aborted);
  }
  context.close();
  setLive("say", "Speak", false);
  speaking = undefined;
}

// Plays each block as it arrives, and returns the context's time when the last will end.
async function play(context, signal) {
  const body = JSON.stringify({
    model: $("speak-model").value,
    input: $("text").value,
    voice: $("voice").value,
    speed: Number($("speed").value),
    response_format: "pcm",
  });
  const began = performance.now();
  const headers = { "Content-Type": "application/json" };
  const response = await call("v1/audio/speech", { method: "POST", headers, body, signal });
  const first = `First audio in ${Math.round(performance.now() - began)} ms`;
  const [blocks, peaks] = [[], []];
  let [end, seconds] = [0, 0];
  for await (const samples of sampleBlocks(response)) {
    const buffer = context.createBuffer(1, samples.length, PCM_RATE);
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    if (end <= context.currentTime) end = context.currentTime + LEAD;
    source.start(end);
    end += buffer.duration;
    seconds += buffer.duration;
    blocks.push(samples);
    drawWave(peaks, samples);
    note("speak-note", `${first}…`);
  }
  note("speak-note", `${first}; ${seconds.toFixed(1)} s of speech in ${secondsSince(began)} s`);
  URL.revokeObjectURL($("player").src);
  Object.assign($("player"), { src: URL.createObjectURL(wavFile(blocks)), hidden: false });
  return end;
}

// The network may cut a sample in two.
async function* sampleBlocks(response) {
  let odd = new Uint8Array();
  for await (const chunk of chunks(response.body)) {
    const bytes = new Uint8Array(odd.length + chunk.length);
    bytes.set(odd);
    bytes.set(chunk, odd.length);
    odd = bytes.slice(bytes.length & ~1);
    if (bytes.length > 1) yield new Int16Array(bytes.buffer, 0, bytes.length >> 1);
  }
}

function wavFile(blocks) {
  const bytes = blocks.reduce((sum, block) => sum + block.byteLength, 0);
  const [u32, u16] = [(...values) => Uint32Array.of(...values), (...values) => Uint16Array.of(...values)];
  const format = [u32(16), u16(1, 1), u32(PCM_RATE, 2 * PCM_RATE), u16(2, 16)];
  const header = ["RIFF", u32(36 + bytes), "WAVEfmt ", ...format, "data", u32(bytes)];
  return new Blob([...header, ...blocks], { type: "audio/wav" });
}

// Adds a peak for each 20 ms of `samples`, and draws them all.
function drawWave(peaks, samples) {
  const [span, pitch] = [PCM_RATE / 50, 8];
  for (let at = 0; at < samples.length; at += span) {
    peaks.push(Math.max(...samples.subarray(at, at + span)) / 32768);
  }
  const { width, height } = $("wave");
  const pen = $("wave").getContext("2d");
  pen.clearRect(0, 0, width, height);
  pen.fillStyle = getComputedStyle($("wave")).color;
  const scale = (0.8 * height) / peaks.reduce((loudest, peak) => Math.max(loudest, peak), 0.1);
  const place = (x) => Math.floor((peaks.length * (x - pitch)) / (width - 2 * pitch));
  for (let x = pitch; x < width - pitch; x += pitch) {
    const tall = 3 + scale * Math.max(0, ...peaks.slice(place(x), place(x + pitch) + 1));
    pen.fillRect(x, (height - tall) / 2, pitch / 2, tall);
  }
}

// Wiring

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  connect();
};
$("browse").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  transcribe(target.files[0]);
  target.value = "";
};
$("listen").ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};
$("listen").ondragleave = () => $("drop").classList.remove("over");
$("listen").ondrop = (event) => {
  event.preventDefault();
  $("drop").classList.remove("over");
  transcribe(event.dataTransfer.files[0]);
};
$("record").onclick = record;
$("speak-model").onchange = () => showVoices();
$("clone").onsubmit = cloneVoice;
$("say").onclick = speak;
connect();
