// JSON whose numbers keep the spelling that a JavaScript number would lose.

/** A number such as `1.0` or 2⁷⁰, which comes out of `JSON.stringify` as it went in. */
class SpeltNumber extends Number {
  #source;

  constructor(source) {
    super(source);
    this.#source = source;
  }

  toJSON() {
    return JSON.rawJSON(this.#source);
  }
}

/** A float may be an object, so compare two of them through `Number`. */
export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? new SpeltNumber(source) : value,
  );

/** For what a person typed. */
export function parseTyped(text, what) {
  try {
    return parse(text.trim() || "null");
  } catch (error) {
    throw new Error(`${what} must be JSON: ${error.message}`);
  }
}
