// Describes the error that ends a run, for the host.

const { String, clipped, isError, load, slice, stackOf, stringify } = shared;

const MOST_ERRORS = 16;
const LONGEST_ERROR = 1000;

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
    `${stringify(origin?.key ?? "")},[],"{}",${quote(chainOf(value))}]`
  );
}

/** Describes an error's causes and members, with their stacks. It is empty if it has none. */
function chainOf(value) {
  const errors = [value];
  let text = "";
  try {
    for (let n = 0; n < errors.length && n < MOST_ERRORS; n++) {
      const error = errors[n];
      if (!isError(error)) continue;
      const add = (lead, related) => {
        for (let seen = 0; seen < errors.length; seen++) if (errors[seen] === related) return;
        if (errors.length >= MOST_ERRORS) return;
        errors[errors.length] = related;
        text += `\n\n${lead}: ${described(related)}`;
      };
      if (error.cause !== undefined) add("Caused by", error.cause);
      const members = error.name === "AggregateError" ? error.errors : [];
      for (let m = 0; m < members.length && m < MOST_ERRORS; m++) {
        add(`Member ${m + 1} of ${members.length}`, members[m]);
      }
    }
    return text && described(value) + text;
  } catch {
    return text; // A getter of the program threw.
  }
}

function described(value) {
  const text = isError(value) ? stackOf(value, value) : load("inspect").format([value]);
  return text.length > LONGEST_ERROR ? `${slice(text, 0, LONGEST_ERROR)}...` : text;
}

function nameOf(error) {
  return String((error.name === "Error" && error.constructor?.name) || error.name);
}

provide({ failure });
