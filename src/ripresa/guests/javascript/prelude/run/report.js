// Describes the error that ends a run, for the host.

const { String, clipped, isError, load, stringify } = shared;

/** Returns a `Failure` as JSON. Its trace holds raw frames, which `stacks.py` then filters. */
function failure(value, origin, place, frames) {
  let type = "Error";
  let message = "the program threw a value that cannot be shown";
  try {
    const hasMessage = isError(value) || value instanceof DOMException;
    message = hasMessage ? String(value.message) : load("inspect").format([value]);
    if (hasMessage) type = origin?.type ?? nameOf(value);
  } catch {
    // A getter of the program threw, so we keep the default message.
  }
  const quote = (text) => stringify(clipped(text));
  return (
    `[${quote(origin?.kind ?? "Error")},${quote(type)},${quote(message)},` +
    `${stringify(origin?.data ?? "null")},${quote(place)},[${quote(frames)}],` +
    `${stringify(origin?.key ?? "")}]`
  );
}

function nameOf(error) {
  return String((error.name === "Error" && error.constructor?.name) || error.name);
}

provide({ failure });
