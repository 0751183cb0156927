// The board's page. All that it shows comes from the app at /board.

/** @typedef {{id: string, author: string, text: string, time: number, cheers: string[]}} Note */

const POLL_MS = 1000;
const READS_SHOWN = 24;
const ATTEMPTS = 5;

/** @type {string | null} */
let me = null;
let shown = "";
let latestRead = 0;

/** @param {string} selector @param {ParentNode} root @returns {HTMLElement} */
function element(selector, root = document) {
  return /** @type {HTMLElement} */ (root.querySelector(selector));
}

/** @param {"fast" | "ordered" | "failed"} kind @param {string} who @param {string} way @returns {void} */
function showRead(kind, who, way) {
  element(".answer").dataset.kind = kind;
  element("#node").textContent = who;
  element("#way").textContent = way;
  const history = element("#history");
  history.append(Object.assign(document.createElement("i"), { className: kind }));
  if (history.children.length > READS_SHOWN) history.firstElementChild?.remove();
}

/** @returns {Promise<void>} */
async function refresh() {
  const [read, began] = [++latestRead, performance.now()];
  const response = await fetch("/board/notes").catch(() => null);
  const took = `${(performance.now() - began).toFixed(0)} ms`;
  const notes = response?.ok ? await response.text().catch(() => null) : null;
  if (read !== latestRead) return;
  if (response === null || notes === null) {
    const why = response ? await response.text() : "Open the board through another node.";
    showRead("failed", "This node does not answer.", why);
    return;
  }
  const isFast = response.headers.get("cache-status") === "troika; hit";
  const way = isFast ? `A fast read, in ${took}.` : `An ordered read, in ${took}.`;
  showRead(isFast ? "fast" : "ordered", `Node ${response.headers.get("troika-node") ?? ""} answered.`, way);
  if (shown !== notes) element("#notes").replaceChildren(.../** @type {Note[]} */ (JSON.parse(notes)).map(render));
  shown = notes;
}

/** @param {Note} note @returns {Node} */
function render({ id, author, text, time, cheers }) {
  const item = document.importNode(/** @type {HTMLTemplateElement} */ (element("#note")).content, true);
  const hue = [...author].reduce((sum, letter) => (sum * 31 + (letter.codePointAt(0) ?? 0)) % 360, 7);
  element(".avatar", item).style.setProperty("--hue", String(hue));
  element(".avatar", item).textContent = [...author][0] ?? "";
  element(".author", item).textContent = author;
  element("time", item).textContent = new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  element(".text", item).textContent = text;
  const cheer = element(".cheer", item);
  cheer.textContent = `♥ ${String(cheers.length)}`;
  cheer.ariaLabel = `Cheers: ${String(cheers.length)}`;
  cheer.ariaPressed = String(me !== null && cheers.includes(me));
  cheer.title = cheers.join(", ");
  cheer.onclick = () => send("POST", `cheers/${id}`);
  element(".remove", item).hidden = author !== me;
  element(".remove", item).onclick = () => send("DELETE", `notes/${id}`);
  return item;
}

/**
 * After a 503 the outcome is unknown. With the same key, a second attempt cannot post twice.
 * @param {string} method @param {string} route @param {BodyInit} [body] @returns {Promise<Response | null>}
 */
async function send(method, route, body) {
  const request = { method, body, headers: { "Idempotency-Key": crypto.randomUUID() } };
  let response = null;
  for (let attempt = 0; attempt < ATTEMPTS && (response?.status ?? 503) === 503; attempt++) {
    if (attempt > 0) await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    response = await fetch(`/board/${route}`, request).catch(() => null);
  }
  element("#problem").textContent = response?.ok ? "" : ((await response?.text()) ?? "This node does not answer.");
  if (response?.ok) await refresh();
  return response;
}

/** @returns {Promise<void>} */
async function refreshAccount() {
  const response = await fetch("/board/me").catch(() => null);
  me = response?.ok ? /** @type {{name: string | null}} */ (await response.json()).name : null;
  element("#me").textContent = me;
  element("#sign-in").hidden = me !== null;
  element("#compose").hidden = me === null;
  shown = "";
}

/** @param {string} selector @param {string} route @returns {void} */
function connect(selector, route) {
  const form = /** @type {HTMLFormElement} */ (element(selector));
  form.onsubmit = async (event) => {
    event.preventDefault();
    const button = /** @type {HTMLButtonElement} */ (element(".primary", form));
    const fields = Array.from(new FormData(form), ([name, value]) => [name, String(value)]);
    button.disabled = true;
    const response = await send("POST", route, new URLSearchParams(fields));
    button.disabled = false;
    if (element("#problem").textContent.includes("invitation")) element("#invitation").hidden = false;
    if (response?.ok) form.reset();
    await refreshAccount();
  };
}

connect("#sign-in", "sign-in");
connect("#compose", "notes");
element("#sign-out").onclick = () => send("POST", "sign-out").then(refreshAccount);
await refreshAccount();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
