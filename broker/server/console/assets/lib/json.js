// JSON whose 64-bit integers, such as ids in headers, keep their digits where the browser allows it.

/** @type {((digits: string) => unknown) | undefined} */
const verbatim = Reflect.get(JSON, "rawJSON");

/** @param {string} _key @param {unknown} value @param {{source?: string}} [context] */
function keepDigits(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && verbatim && context?.source ? verbatim(context.source) : value;
}

/** @param {string} text */
export function parse(text) {
  return JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);
}

/** The JSON object in a form's field, which may be empty. @param {string | undefined} text @param {string} label @returns {Table} */
export function parseTable(text, label) {
  if (!text?.trim()) return {};
  try {
    if (text.trim().startsWith("{")) return parse(text);
  } catch {
    // The message below says more than the parser's.
  }
  throw new Error(`${label} must be a JSON object, such as {"name": "value"}.`);
}

/** Digits from a number field, where leading zeros are allowed. @param {string} text @returns {unknown} */
export function parseInteger(text) {
  return /^-?\d+$/.test(text) ? parse(BigInt(text).toString()) : Number(text);
}
