// Accounts and sessions. The first sign-in with a name creates its account.

/** @typedef {{salt: string, hash: string}} Account */

const NAME = /^[\p{L}\p{N}][\p{L}\p{M}\p{N} .'-]{0,29}$/u;
const MONTH_SECONDS = 30 * 24 * 60 * 60;
const encoder = new TextEncoder();

/** @param {Request} request @param {Troika.Env} env @returns {Promise<string | null>} */
export async function signedInName(request, env) {
  return env.kv.get(await sessionKey(request.cookies.get("session") ?? ""));
}

/** @param {FormData} form @param {Troika.Env & {INVITATION?: string}} env @returns {Promise<Response>} */
export async function signIn(form, env) {
  const name = field(form, "name").trim().normalize();
  const password = field(form, "password");
  if (!NAME.test(name) || password.length < 8) {
    return new Response("A name has up to 30 letters and digits, and a password at least 8.", { status: 400 });
  }
  const key = `account/${name.toLowerCase()}`;
  /** @type {(Account & {name: string}) | null} */
  const account = await env.kv.get(key, "json");
  const salt = account?.salt ?? crypto.randomUUID();
  const hash = await hashOf(password, salt);
  if (account === null) {
    if (env.INVITATION !== undefined && field(form, "invitation") !== env.INVITATION) {
      return new Response("A new account needs the invitation.", { status: 403 });
    }
    // No other request runs between the get and this put, so two people never get one name.
    await env.kv.put(key, JSON.stringify({ name, salt, hash }));
    console.log("new account:", name);
  } else if (account.hash !== hash) {
    return new Response("That name is taken, and this is not its password.", { status: 403 });
  }

  const session = crypto.randomUUID();
  await env.kv.put(await sessionKey(session), account?.name ?? name);
  const response = new Response(null, { status: 204 });
  response.cookies.set("session", session, { path: env.mount, maxAge: MONTH_SECONDS });
  return response;
}

/** @param {Request} request @param {Troika.Env} env @returns {Promise<Response>} */
export async function signOut(request, env) {
  await env.kv.delete(await sessionKey(request.cookies.get("session") ?? ""));
  const response = new Response(null, { status: 204 });
  response.cookies.delete("session", { path: env.mount });
  return response;
}

/** @param {FormData} form @param {string} name @returns {string} */
export function field(form, name) {
  const value = form.get(name);
  return typeof value === "string" ? value : "";
}

/** Hashed, so a leaked backup reveals no session. @param {string} session @returns {Promise<string>} */
async function sessionKey(session) {
  return `session/${base64(await crypto.subtle.digest("SHA-256", encoder.encode(session)))}`;
}

/** @param {string} password @param {string} salt @returns {Promise<string>} */
async function hashOf(password, salt) {
  const key = await crypto.subtle.importKey("raw", encoder.encode(password), "PBKDF2", false, ["deriveBits"]);
  const settings = { name: "PBKDF2", hash: "SHA-256", salt: encoder.encode(salt), iterations: 100_000 };
  return base64(await crypto.subtle.deriveBits(settings, key, 256));
}

/** @param {ArrayBuffer} buffer @returns {string} */
function base64(buffer) {
  return btoa(String.fromCharCode(...new Uint8Array(buffer)));
}
