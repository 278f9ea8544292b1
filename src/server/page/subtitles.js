// Live captions as SRT or WebVTT. They are made here, so that captions can be saved once the server is gone.

const LINE_CHARS = 42;
const CUE_LINES = 2;
// The usual pace of speech, for a turn that was broken off before its end was known.
const CHARS_PER_SECOND = 15;

const FORMATS = {
  // SRT has no escapes, and an arrow would pass for a line of times.
  srt: { header: "", point: ",", escape: (line) => line.replaceAll("-->", "→") },
  vtt: { header: "WEBVTT\n\n", point: ".", escape: (line) => line.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;") },
};

// Each turn has `text`, and `start` and `end` in seconds.
export function subtitles(turns, extension) {
  const { header, point, escape } = FORMATS[extension];
  const time = (seconds) => new Date(Math.round(1000 * seconds)).toISOString().slice(11, 23).replace(".", point);
  const write = ({ start, end, lines }, index) => `${index + 1}\n${time(start)} --> ${time(end)}\n${lines.map(escape).join("\n")}\n\n`;
  return header + turns.flatMap(cues).map(write).join("");
}

// The server's file, with each cue's speaker under the name that the user gave them.
export function renamed(file, extension, speakers) {
  const rename = (_, times, speaker) => `${times}${FORMATS[extension].escape(speakers.nameOf(speaker))}: `;
  return speakers ? file.replace(/( --> .*\n)([A-Z]+): /g, rename) : file;
}

// A turn's words have no times, so its cues share its time by their lengths.
function cues({ text, start, end = start + text.length / CHARS_PER_SECOND }) {
  const lines = wrap(text);
  const timeAt = (line) => start + ((end - start) * lines.slice(0, line).join("").length) / lines.join("").length;
  const firstLines = [...lines.keys()].filter((line) => line % CUE_LINES === 0);
  return firstLines.map((line) => ({ start: timeAt(line), end: timeAt(line + CUE_LINES), lines: lines.slice(line, line + CUE_LINES) }));
}

// Lines of about the same length, so that no word is left to flash by alone.
function wrap(text) {
  const count = Math.ceil(text.length / LINE_CHARS);
  const width = text.length / (count > 1 ? CUE_LINES * Math.ceil(count / CUE_LINES) : 1);
  const lines = [];
  let seen = 0;
  for (const word of words(text)) {
    const isDue = seen + word.length / 2 > lines.length * width;
    if (isDue || (lines.at(-1) + word).trimEnd().length > LINE_CHARS) lines.push("");
    lines[lines.length - 1] += word;
    seen += word.length;
  }
  return lines.map((line) => line.trim());
}

// Each has the space after it. Text with no spaces, such as Chinese, is cut by the browser's dictionary.
function words(text) {
  const segments = (run) => Array.from(new Intl.Segmenter(undefined, { granularity: "word" }).segment(run));
  const join = (found, { segment, isWordLike }) => (isWordLike || !found.length ? [...found, segment] : found.with(-1, found.at(-1) + segment));
  const runs = text.replace(/\s+/g, " ").match(/\S+ ?/g) ?? [];
  return runs.flatMap((run) => (run.length > LINE_CHARS / 2 ? segments(run).reduce(join, []) : run));
}
