// Speech as it arrives in 16-bit blocks: played at once, drawn, and kept for a WAV file.

import { $ } from "./dom.js";

const RATE = 24000;
// Seconds of audio to buffer before playback starts, in case blocks arrive unevenly.
const LEAD = 0.08;
// The waveform has a peak for each 20 ms.
const PEAK_SAMPLES = RATE / 50;

export class Sound {
  seconds = 0;
  #context = new AudioContext({ sampleRate: RATE });
  // The context's time when the last block will end.
  #end = 0;
  #blocks = [];
  #peaks = [];

  play(base64) {
    const samples = new Int16Array(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)).buffer);
    const context = this.#context;
    const buffer = context.createBuffer(1, samples.length, RATE);
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    if (this.#end <= context.currentTime) this.#end = context.currentTime + LEAD;
    source.start(this.#end);
    this.#end += buffer.duration;
    this.seconds += buffer.duration;
    this.#blocks.push(samples);
    for (let at = 0; at < samples.length; at += PEAK_SAMPLES) {
      this.#peaks.push(Math.max(...samples.subarray(at, at + PEAK_SAMPLES)) / 32768);
    }
    drawWave(this.#peaks);
  }

  // Goes silent once all has been played, or as soon as `signal` aborts.
  async close(signal) {
    if (!signal.aborted) {
      await new Promise((resolve) => {
        signal.onabort = resolve;
        setTimeout(resolve, 1000 * (this.#end - this.#context.currentTime));
      });
    }
    this.#context.close();
  }

  wavFile() {
    const bytes = this.#blocks.reduce((sum, block) => sum + block.byteLength, 0);
    const [u32, u16] = [(...values) => Uint32Array.of(...values), (...values) => Uint16Array.of(...values)];
    const format = [u32(16), u16(1, 1), u32(RATE, 2 * RATE), u16(2, 16)];
    const header = ["RIFF", u32(36 + bytes), "WAVEfmt ", ...format, "data", u32(bytes)];
    return new Blob([...header, ...this.#blocks], { type: "audio/wav" });
  }
}

export function drawWave(peaks) {
  const pitch = 8;
  const { width, height } = $("wave");
  const pen = $("wave").getContext("2d");
  pen.clearRect(0, 0, width, height);
  if (peaks.length === 0) return;
  pen.fillStyle = getComputedStyle($("wave")).color;
  const scale = (0.8 * height) / peaks.reduce((loudest, peak) => Math.max(loudest, peak), 0.1);
  const place = (x) => Math.floor((peaks.length * (x - pitch)) / (width - 2 * pitch));
  for (let x = pitch; x < width - pitch; x += pitch) {
    const tall = 3 + scale * Math.max(0, ...peaks.slice(place(x), place(x + pitch) + 1));
    pen.fillRect(x, (height - tall) / 2, pitch / 2, tall);
  }
}
