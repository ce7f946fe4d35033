// Implements `URL` and `URLSearchParams`. Ada, which is Node's parser too, reads and changes URLs.

const { TypeError, defineProperty, host, isObject, iterator, load, parse, put } = shared;
const { stringify, tagged, toWellFormed } = shared;

const SETTABLE = [
  "protocol", "username", "password", "host", "hostname", "port", "pathname", "search", "hash",
];

const textOf = (value) => toWellFormed(`${value}`);

// The two classes keep each other up to date through these, which reach their private fields.
let paramsOf;
let readQuery;

/** Returns the parts of a URL, or null if it is not valid. */
function partsOf(url, base) {
  return parse(host("url", stringify([textOf(url), base === undefined ? null : textOf(base)])));
}

function validParts(url, base) {
  const parts = partsOf(url, base);
  if (parts !== null) return parts;
  const error = new TypeError("Invalid URL");
  put(error, "code", "ERR_INVALID_URL");
  put(error, "input", textOf(url));
  throw error;
}

class URL {
  #parts;
  #params = null;
  // A changed query is written only when the URL is next used, so that many changes stay cheap.
  #isStale = false;

  constructor(url, base = undefined) {
    this.#parts = validParts(url, base);
  }

  static canParse(url, base = undefined) {
    return partsOf(url, base) !== null;
  }

  static parse(url, base = undefined) {
    return partsOf(url, base) === null ? null : new URL(url, base);
  }

  get href() {
    return this.#current().href;
  }

  set href(url) {
    this.#parts = validParts(url);
    this.#isStale = false;
    this.#updateParams();
  }

  get origin() {
    return this.#parts.origin;
  }

  get searchParams() {
    return (this.#params ??= paramsOf(this.#parts.search, () => (this.#isStale = true)));
  }

  toString() {
    return this.href;
  }

  toJSON() {
    return this.href;
  }

  #current() {
    if (this.#isStale) {
      this.#isStale = false;
      this.#change("search", `${this.#params}`);
    }
    return this.#parts;
  }

  #change(name, text) {
    this.#parts = parse(host("changed_url", stringify([this.#current().href, name, text])));
  }

  #updateParams() {
    if (this.#params !== null) readQuery(this.#params, this.#parts.search);
  }

  static {
    for (const name of SETTABLE) {
      defineProperty(this.prototype, name, {
        get() {
          return this.#current()[name];
        },
        set(value) {
          this.#change(name, textOf(value));
          if (name === "search") this.#updateParams();
        },
        enumerable: true,
        configurable: true,
      });
    }
  }
}

function decoded(text) {
  const bytes = (run) => load("encoding").decodeHex(run.replaceAll("%", ""));
  return text.replaceAll("+", " ").replace(/(?:%[\da-f]{2})+/gi, bytes);
}

function encoded(text) {
  const escaped = (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`;
  return encodeURIComponent(text).replace(/[!'()~]/g, escaped).replaceAll("%20", "+");
}

function pairsInQuery(query) {
  const fields = (query[0] === "?" ? query.slice(1) : query).split("&");
  return fields.filter(Boolean).map((field) => {
    const at = `${field}=`.indexOf("=");
    return [decoded(field.slice(0, at)), decoded(field.slice(at + 1))];
  });
}

function pairOf(given) {
  const pair = isObject(given) ? [...given] : [];
  if (pair.length !== 2) throw new TypeError("each query pair must be [name, value]");
  return pair.map(textOf);
}

function matching(name, value = undefined) {
  const wanted = [textOf(name), value === undefined ? null : textOf(value)];
  return (pair) => pair[0] === wanted[0] && (wanted[1] === null || pair[1] === wanted[1]);
}

function requireBoth(given) {
  if (given.length < 2) throw new TypeError("a query pair needs a name and a value");
}

class URLSearchParams {
  #pairs;
  #onChange = null;

  constructor(init = "") {
    if (!isObject(init)) this.#pairs = pairsInQuery(textOf(init));
    else this.#pairs = [...(init[iterator] ? init : Object.entries(init))].map(pairOf);
  }

  get size() {
    return this.#pairs.length;
  }

  append(name, value) {
    requireBoth(arguments);
    this.#pairs.push([textOf(name), textOf(value)]);
    this.#onChange?.();
  }

  delete(name, value = undefined) {
    const matches = matching(name, value);
    this.#pairs = this.#pairs.filter((pair) => !matches(pair));
    this.#onChange?.();
  }

  get(name) {
    return this.#pairs.find(matching(name))?.[1] ?? null;
  }

  getAll(name) {
    return this.#pairs.filter(matching(name)).map((pair) => pair[1]);
  }

  has(name, value = undefined) {
    return this.#pairs.some(matching(name, value));
  }

  set(name, value) {
    requireBoth(arguments);
    const matches = matching(name);
    const first = this.#pairs.find(matches);
    if (first === undefined) return this.append(name, value);
    first[1] = textOf(value);
    this.#pairs = this.#pairs.filter((pair) => pair === first || !matches(pair));
    this.#onChange?.();
  }

  sort() {
    this.#pairs.sort((a, b) => (a[0] > b[0]) - (a[0] < b[0]));
    this.#onChange?.();
  }

  forEach(callback, self = undefined) {
    for (const [name, value] of this.entries()) callback.call(self, value, name, this);
  }

  *entries() {
    for (let i = 0; i < this.#pairs.length; i++) yield [...this.#pairs[i]];
  }

  *keys() {
    for (const pair of this.entries()) yield pair[0];
  }

  *values() {
    for (const pair of this.entries()) yield pair[1];
  }

  [iterator]() {
    return this.entries();
  }

  toString() {
    return this.#pairs.map((pair) => pair.map(encoded).join("=")).join("&");
  }

  static {
    readQuery = (params, query) => (params.#pairs = pairsInQuery(query));
    paramsOf = (query, onChange) => {
      const params = new URLSearchParams(query);
      params.#onChange = onChange;
      return params;
    };
  }
}

provide({ URL: tagged(URL), URLSearchParams: tagged(URLSearchParams) });
