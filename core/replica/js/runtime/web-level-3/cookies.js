// `request.cookies` and `response.cookies`. Values are percent-encoded, so any text is safe in one.

/** @typedef {import("./headers.js").Headers} Headers */
/** @typedef {{path?: string, domain?: string, maxAge?: number, expires?: Date, httpOnly?: boolean, sameSite?: string}} Options */

const NAME = /^[!#$%&'*+\-.^_`|~\w]+$/;

/** The first of a name wins: a browser sends the most specific first. @param {Headers} headers @returns {Map<string, string>} */
export function readCookies(headers) {
  /** @type {Map<string, string>} */
  const cookies = new Map();
  for (const pair of (headers.get("cookie") ?? "").split(";")) {
    const equals = pair.indexOf("=");
    const name = pair.slice(0, equals).trim();
    if (equals > 0 && !cookies.has(name)) cookies.set(name, decode(pair.slice(equals + 1).trim()));
  }
  return cookies;
}

/** @param {string} value @returns {string} */
function decode(value) {
  const bare = value.length > 1 && value.startsWith('"') && value.endsWith('"') ? value.slice(1, -1) : value;
  try {
    return decodeURIComponent(bare);
  } catch {
    return bare;
  }
}

export class ResponseCookies {
  #headers;

  /** @param {Headers} headers */
  constructor(headers) {
    this.#headers = headers;
  }

  /** @param {string} name @param {string} value @param {Options} options @returns {void} */
  set(name, value, { path = "/", domain, maxAge, expires, httpOnly = true, sameSite = "Lax" } = {}) {
    const parts = [
      `${name}=${encodeURIComponent(String(value).toWellFormed())}`,
      `Path=${path}`,
      domain !== undefined && `Domain=${domain}`,
      maxAge !== undefined && `Max-Age=${String(Math.floor(maxAge))}`,
      expires !== undefined && `Expires=${expires.toUTCString()}`,
      httpOnly && "HttpOnly",
      "Secure",
      `SameSite=${sameSite}`,
    ].filter((part) => typeof part === "string");
    if (!NAME.test(name) || parts.some((part) => part.includes(";"))) {
      throw new TypeError(`The cookie "${name}" has a character in its name or options that it cannot have.`);
    }
    this.#headers.append("set-cookie", parts.join("; "));
  }

  /** @param {string} name @param {Options} options @returns {void} */
  delete(name, options = {}) {
    this.set(name, "", { ...options, maxAge: 0 });
  }
}
