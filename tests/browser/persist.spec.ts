// The console's patience with a slow node, on a clock that the attempts move.

import { mock } from "node:test";

import { expect, test } from "@playwright/test";

import { persist } from "../../console/src/cluster/until.js";

const UPLOAD_MS = 600_000;

function uploadThatFails(times: number): () => Promise<string> {
  return () => {
    mock.timers.tick(UPLOAD_MS);
    return times-- > 0 ? Promise.reject(new Error("lost")) : Promise.resolve("sent");
  };
}

test("an upload that outlasts the patience and then fails is tried once more", async () => {
  mock.timers.enable({ apis: ["Date"] });
  try {
    expect(await persist(uploadThatFails(1))).toBe("sent");
    await expect(persist(uploadThatFails(2))).rejects.toThrow("lost");
  } finally {
    mock.timers.reset();
  }
});
