// The console's retry deadline, on a mock clock that each attempt advances.

import { mock } from "node:test";

import { expect, test } from "@playwright/test";

import { retry } from "../../console/src/cluster/retry.js";

const UPLOAD_MS = 600_000;

function uploadThatFails(times: number): () => Promise<string> {
  return () => {
    mock.timers.tick(UPLOAD_MS);
    return times-- > 0 ? Promise.reject(new Error("lost")) : Promise.resolve("sent");
  };
}

test("an upload that takes longer than the retry timeout and then fails is retried once", async () => {
  mock.timers.enable({ apis: ["Date"] });
  try {
    expect(await retry(uploadThatFails(1))).toBe("sent");
    await expect(retry(uploadThatFails(2))).rejects.toThrow("lost");
  } finally {
    mock.timers.reset();
  }
});
