// Implements `localeCompare` with Unicode's root order, which English and several other languages
// use unchanged. Texts are compared by their letters first, then by their accents, and then by
// their case. The tables are fixed, so the order never depends on the machine.

const { String, TypeError, exec, keys } = shared;

// A capital letter stands for all the characters of one of the `UNLISTED` groups. They keep the
// order of their code points.
const ORDER =
  "\t\n\v\f\r\x85\u2028\u2029 _-‐–—・,、;:!¡?¿.。·'‹›\"«»()[]{}「」『』【】§¶@*/\\&#%‰†‡•′P" +
  "`^°©®←→↑↓+±÷×<=>¬|¦~−⁄√∞≤≥S々ー¤¢$£¥C0123456789" +
  "abɓcdɗeǝəɛfƒghʻiıjkƙlmnŋoɔpqĸrstŧuvwxyzʒþʼLG" +
  "аәбвгғдђеєжҗзѕиійјкқлљмнңњоөпрстћуүұфхҳһцчҷџшщъыьэюяYOJKH";
const UNLISTED = {
  __proto__: null,
  P: /\p{P}/u, C: /\p{Sc}/u, S: /\p{S}/u, L: /\p{sc=Latin}/u, G: /\p{sc=Greek}/u,
  Y: /\p{sc=Cyrillic}/u, J: /\p{sc=Hangul}/u, K: /\p{sc=Hiragana}/u, H: /\p{sc=Han}/u, O: /./su,
};
const ACCENTS =
  "\u0332\u0313\u0314\u0301\u0300\u0306\u0302\u030c\u030a\u0342\u0308\u030b\u0303\u0307\u0338" +
  "\u0327\u0328\u0304\u0335\u0305\u0309\u030f\u0310\u0311\u031b\u0323\u0324\u0325\u0326";
// These sort as other letters with an accent, though Unicode does not decompose them. U+036F serves
// as an accent that follows the usual ones.
const ACCENTED = {
  __proto__: null,
  ß: "s\u036fs", æ: "a\u036fe", œ: "o\u036fe", ð: "d\u036f", ґ: "г\u036f",
  ø: "o\u0338", đ: "d\u0335", ħ: "h\u0335", ł: "l\u0335",
};
// These are other forms of a character, as a capital is.
const VARIANTS = {
  __proto__: null,
  "‘": "'", "’": "'", "‚": "'", "“": '"', "”": '"', "„": '"',
  ς: "σ", ך: "כ", ם: "מ", ן: "נ", ף: "פ", ץ: "צ",
};
const IGNORED = /(?![\t-\r\x85])[\p{Cc}\p{Cf}\p{Variation_Selector}]/u;
const ACCENT = /[\p{sc=Inherited}\u0591-\u05c7]/u;
const SHORT_I = /([иИ])\u0306/g; // This is a letter of its own, so it is put together again.
const ROOT_LOCALES = /^(?!fr-CA)(?:ca|de|en|fr|ga|id|it|ms|nl|pt|sw|und)(?:-[a-z\d]{2,4})*$/i;

const CODE_POINTS = 0x110000;
const weightOf = (listed) => (ORDER.indexOf(listed) + 1) * CODE_POINTS;
const ZERO = weightOf("0");
const FIRST_SYMBOL = weightOf("`");
// A form is a set of these bits.
const LOWER = 0;
const VARIANT = 1;
const UPPER = 2;

// For each character met so far, a list of weights such as { letter, accent, form }. An accent has
// the letter 0.
const known = { __proto__: null };

function weightsOf(character) {
  return (known[character] ??= weigh(character));
}

function weigh(character) {
  if (exec(IGNORED, character)) return [];
  const code = character.codePointAt(0);
  if (exec(ACCENT, character)) {
    return [{ letter: 0, accent: ACCENTS.indexOf(character) + 1 || code, form: LOWER }];
  }
  if (!ORDER.includes(character) || character in UNLISTED) {
    const lower = character.toLowerCase();
    if (lower !== character) return respelled(lower, UPPER);
    if (character in ACCENTED) return respelled(ACCENTED[character], LOWER);
    const plain = VARIANTS[character] ?? plainForm(character, code);
    if (plain !== character) return respelled(plain, VARIANT);
    const group = keys(UNLISTED).find((name) => exec(UNLISTED[name], character));
    return [{ letter: weightOf(group) + code, accent: 0, form: LOWER }];
  }
  return [{ letter: weightOf(character), accent: 0, form: LOWER }];
}

function plainForm(character, code) {
  if (code >= 0x30a1 && code <= 0x30f6) return String.fromCodePoint(code - 0x60); // katakana
  const plain = character.normalize("NFKD");
  // The plain form of a spacing accent starts with a space, but it sorts as a symbol.
  return plain.length > 1 && plain[0] === " " ? character : plain;
}

function respelled(text, form) {
  return [...text].flatMap(weightsOf).map((each) => ({ ...each, form: each.form | form }));
}

/** Returns the three lists of numbers that are compared in turn. */
function keyOf(text, { numeric, ignorePunctuation, upperFirst }) {
  const letters = [];
  const accents = [];
  const forms = [];
  let lengthAt = -1; // In a number, this is the place in `letters` that counts its digits.
  const decomposed = text.normalize("NFD").replace(SHORT_I, (each) => each.normalize());
  for (const character of decomposed) {
    if (numeric && character >= "0" && character <= "9") {
      if (lengthAt < 0) {
        lengthAt = letters.push(ZERO, 0) - 1;
        accents.push(0);
        forms.push(upperFirst ? UPPER : LOWER);
      }
      if (character !== "0" || letters[lengthAt] > 0) {
        letters[lengthAt]++;
        letters.push(+character);
      }
      continue;
    }
    lengthAt = -1;
    for (const { letter, accent, form } of weightsOf(character)) {
      if (ignorePunctuation && letter > 0 && letter < FIRST_SYMBOL) continue;
      if (letter > 0) letters.push(letter);
      accents.push(accent);
      if (letter > 0) forms.push(upperFirst ? form ^ UPPER : form);
    }
  }
  return { letters, accents, forms };
}

function compareLists(left, right) {
  for (let i = 0; i < left.length && i < right.length; i++) {
    if (left[i] !== right[i]) return left[i] < right[i] ? -1 : 1;
  }
  return Math.sign(left.length - right.length);
}

/** Compares the first letters that differ, if both are plain ASCII. Otherwise it returns 0. */
function compareAscii(left, right, numeric) {
  for (let i = 0; i < left.length && i < right.length; i++) {
    const a = left[i];
    const b = right[i];
    if (a < " " || a > "~" || b < " " || b > "~") return 0;
    if (numeric && a >= "0" && a <= "9") return 0;
    if (a === b) continue;
    const difference = weightsOf(a)[0].letter - weightsOf(b)[0].letter;
    if (difference !== 0) return difference < 0 ? -1 : 1;
  }
  return 0;
}

function choice(options, name, values) {
  const value = options[name] === undefined ? values[0] : `${options[name]}`;
  if (!values.includes(value)) throw new RangeError(`${name} is one of ${values.join(", ")}`);
  return value;
}

function checkLocale(locales) {
  const locale = typeof locales === "string" ? locales : locales[0];
  if (locale === undefined || exec(ROOT_LOCALES, locale)) return;
  const fix = 'leave it out or give "en", or sort in a capability';
  throw new RangeError(`localeCompare has no rules for the locale "${locale}"; ${fix}`);
}

const DEFAULTS = { __proto__: null, sensitivity: "variant" };

function settingsOf(options) {
  return {
    numeric: !!options.numeric,
    ignorePunctuation: !!options.ignorePunctuation,
    upperFirst: choice(options, "caseFirst", ["false", "lower", "upper"]) === "upper",
    sensitivity: choice(options, "sensitivity", ["variant", "base", "accent", "case"]),
  };
}

function compare(self, other, locales, options) {
  if (self === undefined || self === null) throw new TypeError("localeCompare needs a string");
  const left = `${self}`;
  const right = `${other}`;
  if (locales !== undefined) checkLocale(locales);
  const settings = options === undefined ? DEFAULTS : settingsOf(options);
  if (left === right) return 0;
  const quick = settings.ignorePunctuation ? 0 : compareAscii(left, right, settings.numeric);
  return quick || compareKeys(keyOf(left, settings), keyOf(right, settings), settings.sensitivity);
}

function compareKeys(left, right, sensitivity) {
  const byLetter = compareLists(left.letters, right.letters);
  if (byLetter !== 0 || sensitivity === "base") return byLetter;
  if (sensitivity === "case") {
    const cases = (key) => key.forms.map((form) => form & UPPER);
    return compareLists(cases(left), cases(right));
  }
  const byAccent = compareLists(left.accents, right.accents);
  if (byAccent !== 0 || sensitivity === "accent") return byAccent;
  return compareLists(left.forms, right.forms);
}

provide({ compare });
