// Types for a Troika app. They add to those of TypeScript's "webworker" library.
//
//     export default { async fetch(request, env) { ... } } satisfies Troika.App;

declare namespace Troika {
  /** What the main module exports as its default. Other handlers, such as `scheduled`, are refused. */
  interface App {
    /** One call is one transaction. Its writes happen only if it responds with a status below 500. */
    fetch(request: Request, env: Env, context: Context): Response | Promise<Response>;
  }

  /** Add your secrets to it: `declare namespace Troika { interface Env { API_KEY: string } }`. */
  interface Env {
    readonly kv: Keys;
    /** The path that the app is mounted at. `request.url` still has it. */
    readonly mount: string;
  }

  /** The app's own keys, of up to 1,024 bytes, with values of up to 1 MiB. */
  interface Keys {
    get(key: string, format?: "text"): Promise<string | null>;
    get<T = unknown>(key: string, format: "json"): Promise<T | null>;
    /** The value's UTF-8. */
    get(key: string, format: "arrayBuffer"): Promise<ArrayBuffer | null>;
    get(key: string, format: "stream"): Promise<ReadableStream<Uint8Array> | null>;
    put(key: string, value: string): Promise<void>;
    delete(key: string): Promise<void>;
    /** The keys with this prefix, in the order of their UTF-8. */
    list(prefix?: string, options?: { after?: string; limit?: number }): Promise<string[]>;
  }

  interface Context {
    /** The work is done before the response is sent, in the same transaction. */
    waitUntil(work: Promise<unknown>): void;
  }

  interface CookieOptions {
    /** "/" by default. */
    path?: string;
    domain?: string;
    /** In seconds. */
    maxAge?: number;
    expires?: Date;
    /** True by default. */
    httpOnly?: boolean;
    /** True by default. */
    secure?: boolean;
    /** "Lax" by default. */
    sameSite?: "Strict" | "Lax" | "None";
  }
}

interface Request {
  /** Decoded, by their names. */
  readonly cookies: ReadonlyMap<string, string>;
}

interface Response {
  /** Each call adds a Set-Cookie header. */
  readonly cookies: {
    set(name: string, value: string, options?: Troika.CookieOptions): void;
    delete(name: string, options?: Troika.CookieOptions): void;
  };
}

interface ResponseInit {
  /** "manual" says that the body is encoded already, as its Content-Encoding says. */
  encodeBody?: "automatic" | "manual";
}

interface SubtleCrypto {
  timingSafeEqual(one: BufferSource, other: BufferSource): boolean;
}
