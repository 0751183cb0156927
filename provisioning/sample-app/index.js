// A board of notes that anyone may read, and that people who have signed in may write on.

import { signedInName, signIn, signOut } from "./accounts.js";
import { addNote, cheer, latestNotes, removeNote } from "./notes.js";

/** @type {Troika.App} */
export default {
  async fetch(request, env) {
    const path = new URL(request.url).pathname.slice(env.mount.length);
    const route = `${request.method} ${path}`;
    if (route === "GET /notes") return Response.json(await latestNotes(env));
    if (route === "POST /sign-in") return signIn(await request.formData(), env);
    if (route === "POST /sign-out") return signOut(request, env);

    const name = await signedInName(request, env);
    if (route === "GET /me") return Response.json({ name });
    if (name === null) return new Response("Sign in first.", { status: 401 });

    const [, collection, id = ""] = path.split("/");
    if (route === "POST /notes") return addNote(name, await request.formData(), env);
    if (request.method === "POST" && collection === "cheers") return cheer(name, id, env);
    if (request.method === "DELETE" && collection === "notes") return removeNote(name, id, env);
    return new Response("The board has no such route.", { status: 404 });
  },
};
