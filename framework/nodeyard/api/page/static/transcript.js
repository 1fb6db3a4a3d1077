// Turning the chunks of a job's log into a bounded list of plain lines. It does not touch the DOM.

const MOST_LINES = 2_000;
const MOST_CHARACTERS = 200_000;
const LONGEST_ESCAPE = 4_096;

// The escape sequences of ECMA-48: control sequences, control strings such as a window's title, and
// short ones. A string ends with its line, so that one without a terminator cannot hide output.
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])|[\x07\x0e\x0f]/g;
const UNFINISHED_ESCAPE = /\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)$/;

/** One stream's bytes as text without escape sequences, wherever the chunks are cut. */
class Decoder {
  #utf8 = new TextDecoder();
  #held = "";

  decode(bytes, { isLast = false } = {}) {
    const text = this.#held + this.#utf8.decode(bytes, { stream: !isLast });
    const unfinished = isLast ? "" : (text.slice(-LONGEST_ESCAPE).match(UNFINISHED_ESCAPE)?.[0] ?? "");
    const plain = text.slice(0, text.length - unfinished.length).replace(ESCAPES, "");
    // A carriage return takes effect only when more text follows it.
    this.#held = (plain.endsWith("\r") ? "\r" : "") + unfinished;
    return plain;
  }
}

function bytesOf(base64) {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** Add `more` to a line. Text after a carriage return replaces it, and a backspace shortens it. */
function extended(line, more) {
  const versions = more.split("\r");
  const last = versions.findLastIndex(Boolean);
  const [before, added] = [last > 0 ? "" : line, versions[last] ?? ""];
  if (!added.includes("\b")) return before + added;
  const kept = [];
  let erased = 0;
  for (const character of added) {
    if (character !== "\b") kept.push(character);
    else if (!kept.pop()) erased++;
  }
  return before.slice(0, Math.max(before.length - erased, 0)) + kept.join("");
}

export class Transcript {
  /** Each is {key, stream, text}. A gap has no text, and `missing` is its size in bytes. */
  lines = [];
  /** How many bytes of each stream have been read or missed. */
  offsets = { stdout: 0, stderr: 0 };
  /** How often the oldest output has been dropped to make room. */
  trims = 0;
  /** The total size of the gaps that were dropped with it. */
  missingEarlier = { stdout: 0, stderr: 0 };

  #decoders = { stdout: new Decoder(), stderr: new Decoder() };
  /** Each stream's last line, until its newline comes. */
  #open = {};
  #nextKey = 0;

  add({ stream, offset, data }) {
    const missing = offset - this.offsets[stream];
    if (missing > 0) {
      this.#end(stream);
      this.lines.push({ key: this.#nextKey++, stream, text: "", missing });
    }
    const bytes = bytesOf(data);
    this.offsets[stream] = offset + bytes.length;
    this.#write(stream, this.#decoders[stream].decode(bytes));
  }

  finish() {
    for (const stream of Object.keys(this.offsets)) this.#end(stream);
  }

  #end(stream) {
    this.#write(stream, this.#decoders[stream].decode(new Uint8Array(), { isLast: true }));
    this.#decoders[stream] = new Decoder();
    this.#open[stream] = null;
  }

  #write(stream, text) {
    // Earlier rows would be dropped at once. One too many is kept, so that the trim is counted.
    const rows = text.split("\n").slice(-MOST_LINES - 2);
    const unfinished = rows.pop();
    for (const row of rows) {
      this.#extend(stream, row);
      this.#open[stream] = null;
    }
    if (/[^\r]/.test(unfinished)) this.#extend(stream, unfinished);
    this.#trim();
  }

  /** A line that grows moves to the end, so a progress bar stays below the other stream's lines. */
  #extend(stream, more) {
    const index = this.#open[stream] ? this.lines.lastIndexOf(this.#open[stream]) : -1;
    const [line] = index < 0 ? [{ key: this.#nextKey++, stream, text: "" }] : this.lines.splice(index, 1);
    line.text = extended(line.text, more);
    this.lines.push(line);
    this.#open[stream] = line;
  }

  #trim() {
    const oldest = Math.max(this.lines.length - MOST_LINES, 0);
    let first = this.lines.length;
    let room = MOST_CHARACTERS;
    while (first > oldest && room > 0) room -= this.lines[--first].text.length;
    if (first === 0 && room >= 0) return;
    if (room < 0) this.lines[first].text = this.lines[first].text.slice(-room);
    for (const { stream, missing } of this.lines.splice(0, first)) {
      this.missingEarlier[stream] += missing ?? 0;
    }
    this.trims++;
  }
}
