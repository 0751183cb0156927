// The one way out of the interpreter. src/exchange.rs and src/natives/ are its other side.

/** @typedef {string | Uint8Array} Data */
/** @typedef {[name: string, value: string]} Pair */
/**
 * @typedef {{
 *   request(): [method: string, url: string, body: Uint8Array | null, mount: string, secrets: Pair[]],
 *   header(name: string): string | null,
 *   headers(): Pair[],
 *   get(key: unknown): string | null,
 *   put(key: unknown, value: unknown): null,
 *   delete(key: unknown): null,
 *   list(prefix: unknown, after: unknown, limit: unknown): string[],
 *   random(): number,
 *   "random bytes"(length: number): Uint8Array,
 *   log(severity: "info" | "warning" | "error", text: string): null,
 *   loaded(unsupportedHandlers: string): null,
 *   respond(status: number, head: string, body: Data | null, isEncoded: 0 | 1): null,
 *   refused(why: string): null,
 *   threw(what: string): null,
 *   encode(text: string): Uint8Array,
 *   decode(label: string, bytes: Uint8Array, isFatal?: 0 | 1): string,
 *   encoding(label: string): string | null,
 *   "parse url"(url: string, base?: string): string[] | null,
 *   "change url"(url: string, part: string, value: string): string[],
 *   "parse query"(query: Data): Pair[],
 *   "escape for query"(text: string): string,
 *   "parse multipart"(type: string, body: Data): [string, Uint8Array, string | null, string | null][],
 *   digest(hash: string, data: Uint8Array): Uint8Array,
 *   hmac(hash: string, key: Uint8Array, data: Uint8Array): Uint8Array,
 *   pbkdf2(hash: string, password: Uint8Array, salt: Uint8Array, iterations: number, bytes: number): Uint8Array,
 * }} Calls
 */
/** @typedef {<N extends keyof Calls>(name: N, ...values: Parameters<Calls[N]>) => ReturnType<Calls[N]>} Host */

export const host = /** @type {Host} */ (Reflect.get(globalThis, "host"));
Reflect.deleteProperty(globalThis, "host");
