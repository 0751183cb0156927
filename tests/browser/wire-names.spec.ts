// How the console renames the API's fields. Needs no cluster or browser.

import { readFileSync } from "node:fs";

import { expect, test } from "@playwright/test";

import { fromWire, PLAIN_NAMES, toWire } from "../../console/src/api/wire-names.js";

test("no plain name is also the name of a field of the API", () => {
  const fields = new Set<string>();
  JSON.parse(readFileSync(new URL("../../console/openapi.json", import.meta.url), "utf8"), (name, value: unknown) => {
    if (name === "properties") for (const field of Object.keys(value as object)) fields.add(field);
    return value;
  });
  expect(fields).toContain("statutes");
  expect(Object.values(PLAIN_NAMES).filter((name) => fields.has(name))).toEqual([]);
});

test("fields are renamed at every depth, and values are not", () => {
  const wire = { statutes: { alarms: [{ trouble: "place", constructor: null }] } };
  const plain = { access_config: { alarms: [{ alarm_kind: "place", constructor: null }] } };
  expect(JSON.stringify(fromWire(wire))).toBe(JSON.stringify(plain));
  expect(JSON.stringify(toWire(plain))).toBe(JSON.stringify(wire));
});

test("the names of a site's headers are not changed", () => {
  const rules = { headers: { "/": { claims: "a", lineage: "b" } } };
  expect(toWire({ upload: { rules } })).toEqual({ filling: { rules } });
  expect(fromWire({ filling: { rules } })).toEqual({ upload: { rules } });
});
