// Implements `TextEncoder` and `TextDecoder` on Python's codecs. Bytes cross to Python in
// hexadecimal, and text as JSON.

const { TypeError, host, parse, stringify, tagged, toWellFormed } = shared;

const LABELS = {
  "utf-8": ["utf8", "unicode-1-1-utf-8"],
  "utf-16le": ["utf-16", "ucs-2", "unicode"],
  "utf-16be": [],
  "windows-1252": ["latin1", "l1", "iso-8859-1", "iso8859-1", "ascii", "us-ascii", "cp1252"],
};

const utf8Of = (text) => Uint8Array.fromHex(host("utf8", stringify(toWellFormed(`${text}`))));

class TextEncoder {
  get encoding() {
    return "utf-8";
  }

  encode(text = "") {
    return utf8Of(text);
  }

  encodeInto(text, target) {
    if (!(target instanceof Uint8Array)) throw new TypeError("encodeInto takes a Uint8Array");
    // No character takes less than a byte, so the rest of a long text need not be encoded.
    const bytes = utf8Of(`${text}`.slice(0, target.length + 1));
    let written = Math.min(bytes.length, target.length);
    while (written > 0 && (bytes[written] & 0xc0) === 0x80) written--;
    const whole = bytes.subarray(0, written);
    target.set(whole);
    return { read: decodeHex(whole.toHex()).length, written };
  }
}

class TextDecoder {
  #encoding;
  #fatal;
  #ignoreBOM;
  #unfinished = ""; // the bytes at the end of a stream that are not yet a whole character
  #started = false;

  constructor(label = "utf-8", options = undefined) {
    const name = `${label}`.trim().toLowerCase();
    const names = Object.keys(LABELS);
    this.#encoding = names.find((each) => each === name || LABELS[each].includes(name));
    if (this.#encoding === undefined) {
      const fix = `use ${names.join(", ")} or a capability`;
      throw new RangeError(`TextDecoder does not have the encoding "${label}"; ${fix}`);
    }
    this.#fatal = !!options?.fatal;
    this.#ignoreBOM = !!options?.ignoreBOM;
  }

  get encoding() {
    return this.#encoding;
  }

  get fatal() {
    return this.#fatal;
  }

  get ignoreBOM() {
    return this.#ignoreBOM;
  }

  decode(input = new Uint8Array(), options = undefined) {
    const hex = this.#unfinished + bytesOf(input).toHex();
    const isLast = !options?.stream;
    const keepsMark = this.#started || this.#ignoreBOM;
    this.#unfinished = "";
    this.#started = false;
    const decoded = parse(host("decoded", hex, this.#encoding, this.#fatal, isLast));
    if (decoded === null) throw new TypeError(`the data is not valid ${this.#encoding}`);
    const { 0: text, 1: used } = decoded;
    if (!isLast) {
      this.#unfinished = hex.slice(2 * used);
      this.#started = keepsMark || text !== "";
    }
    return !keepsMark && text[0] === "\ufeff" ? text.slice(1) : text;
  }
}

function bytesOf(input) {
  if (ArrayBuffer.isView(input)) {
    return new Uint8Array(input.buffer, input.byteOffset, input.byteLength);
  }
  if (input instanceof ArrayBuffer || input instanceof SharedArrayBuffer) {
    return new Uint8Array(input);
  }
  throw new TypeError("decode takes a Uint8Array, another view or an ArrayBuffer");
}

/** Decodes UTF-8, with a replacement character for whatever is not valid. */
function decodeHex(hex) {
  return parse(host("decoded", hex, "utf-8", false, true))[0];
}

provide({ TextDecoder: tagged(TextDecoder), TextEncoder: tagged(TextEncoder), decodeHex });
