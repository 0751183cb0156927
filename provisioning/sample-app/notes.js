// The notes. Their ids count down, so a list of the keys has the latest first.

import { field } from "./accounts.js";

/** @typedef {{id: string, author: string, text: string, time: number, cheers: string[]}} Note */

const FIRST_ID = 999_999_999;
const ID = /^\d{1,9}$/;

/**
 * This reads no header, no time and no random number, so all visitors share one cached reply.
 * @param {Troika.Env} env @returns {Promise<(Note | null)[]>}
 */
export async function latestNotes(env) {
  const keys = await env.kv.list("note/", { limit: 30 });
  return Promise.all(keys.map((key) => find(key.slice("note/".length), env)));
}

/** @param {string} author @param {FormData} form @param {Troika.Env} env @returns {Promise<Response>} */
export async function addNote(author, form, env) {
  const text = field(form, "text").trim();
  if (text.length === 0 || text.length > 280) return new Response("A note has 1 to 280 characters.", { status: 400 });
  const count = Number(await env.kv.get("notes")) + 1;
  await env.kv.put("notes", String(count));
  return save({ id: String(FIRST_ID - count), author, text, time: Date.now(), cheers: [] }, env);
}

/** Toggles the cheer of `name`. @param {string} name @param {string} id @param {Troika.Env} env @returns {Promise<Response>} */
export async function cheer(name, id, env) {
  const note = await find(id, env);
  if (note === null) return new Response("That note is gone.", { status: 404 });
  const others = note.cheers.filter((other) => other !== name);
  return save({ ...note, cheers: note.cheers.includes(name) ? others : [...others, name] }, env);
}

/** @param {string} name @param {string} id @param {Troika.Env} env @returns {Promise<Response>} */
export async function removeNote(name, id, env) {
  if ((await find(id, env))?.author !== name)
    return new Response("You can delete only your own notes.", { status: 403 });
  await env.kv.delete(`note/${id}`);
  return new Response(null, { status: 204 });
}

/** @param {string} id @param {Troika.Env} env @returns {Promise<Note | null>} */
async function find(id, env) {
  return ID.test(id) ? env.kv.get(`note/${id}`, "json") : null;
}

/** @param {Note} note @param {Troika.Env} env @returns {Promise<Response>} */
async function save(note, env) {
  await env.kv.put(`note/${note.id}`, JSON.stringify(note));
  return Response.json(note);
}
