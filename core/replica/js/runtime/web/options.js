// An option that is ignored gives a wrong result without a word, so an unknown one is an error.

/** @param {string} method @param {unknown} options @param {string[]} known @returns {void} */
export function checkOptions(method, options, known) {
  if (options === undefined || options === null) return;
  if (typeof options !== "object") throw new TypeError(`${method} takes its options as an object.`);
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || known.includes(name)) continue;
    const offer = known.length > 0 ? `It has ${known.join(", ")}.` : "It has none.";
    throw new TypeError(`${method} has no option "${name}". ${offer}`);
  }
}
