// JSON whose numbers keep the digits that a JavaScript number would lose.

const INTEGER = /^-?\d+$/;

function parseKeeping(text, isKept) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && isKept(value, source) ? JSON.rawJSON(source) : value,
  );
}

/** For what the server sends. A long integer comes out of `JSON.stringify` as it went in. */
export const parse = (text) =>
  parseKeeping(text, (value, source) => !Number.isSafeInteger(value) && INTEGER.test(source));

/** For what a person typed, to be sent on with every number as it was spelt. */
export function parseTyped(text, what) {
  try {
    return parseKeeping(text.trim() || "null", () => true);
  } catch (error) {
    throw new Error(`${what} must be JSON: ${error.message}`);
  }
}
