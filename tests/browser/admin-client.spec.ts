// How the console's admin client chooses nodes and retries, against three fake nodes.

import { expect, test } from "@playwright/test";

import { AdminClient } from "../../console/src/api/admin-client.js";
import { fetchLimited } from "../../console/src/api/agent.js";
import { CommandRefusedError } from "../../console/src/api/errors.js";
import type { AppraisedAgent } from "../../console/src/api/server.js";
import type { Action, Appraisal, Command, Outcome, SignedCommand } from "../../console/src/api/types.js";
import { random } from "../../console/src/crypto/bytes.js";
import { Signer } from "../../console/src/crypto/keys.js";

const KEYS = ["a", "b", "c"];

function addressesOf(key: string): { console: string; peer: string; url: string } {
  return { console: key, peer: key, url: key };
}

/** A node's console address is its key. A policy with a `version_min` above 0 refuses node "a". */
class FakeNode {
  readonly cluster = {
    id: "cluster",
    term: 0,
    serial: 5,
    nodes: KEYS,
    access_config: {
      policy: { serial: 0, value: { version_min: 0 } },
      addresses: { serial: 0, value: Object.fromEntries([...KEYS, "d"].map((key) => [key, addressesOf(key)])) },
    },
  };
  readonly received: SignedCommand[] = [];
  readonly info;
  dropsCommands = false;
  /** It refuses this many requests for a voted status. */
  missedQuorums = 0;

  constructor(readonly key: string) {
    this.info = { membership: "member", cluster: "cluster", key };
  }

  async signAndSend(_: Signer, { status }: { status: { fresh: boolean } }): Promise<unknown> {
    // Node "a" always answers first.
    if (this.key !== "a") await new Promise((resolve) => setTimeout(resolve, 50));
    if (status.fresh && this.missedQuorums-- > 0) throw new CommandRefusedError("unavailable", "no quorum");
    return { status: { node: { node: this.key }, cluster: structuredClone(this.cluster) } };
  }

  send(command: SignedCommand): Promise<Outcome> {
    this.received.push(command);
    return this.dropsCommands ? Promise.reject(new Error("timed out")) : Promise.resolve("done");
  }
}

/** The client has already fetched every node's status once. Node "d" is not a member yet. */
async function connect(): Promise<{ admin: AdminClient; nodes: [FakeNode, FakeNode, FakeNode, FakeNode] }> {
  const nodes = [...KEYS, "d"].map((key) => new FakeNode(key)) as [FakeNode, FakeNode, FakeNode, FakeNode];
  const admin = new AdminClient(await Signer.of(random(32)));
  admin.server.appraise = (info, policy) => {
    const isRefused = policy.version_min > 0 && (info as unknown) === nodes[0].info;
    return Promise.resolve({ refusal: isRefused ? "too old" : null } as Appraisal);
  };
  admin.server.connectVerified = (console) => {
    const agent = nodes.find(({ key }) => key === (console ?? "a"));
    return Promise.resolve({ agent, appraisal: { refusal: null } } as unknown as AppraisedAgent);
  };
  await admin.getAllStatuses();
  return { admin, nodes };
}

test("a node that drops a command is avoided, and another node gets the same signed command", async () => {
  const { admin, nodes } = await connect();
  const [a, b, c] = nodes;
  a.dropsCommands = true;
  await admin.change("backup");
  expect(a.received).toHaveLength(1);
  expect([...b.received, ...c.received]).toEqual(a.received);
  expect((await admin.getVotedStatus()).agent.key).not.toBe("a");

  b.missedQuorums = c.missedQuorums = Infinity;
  expect((await admin.getVotedStatus()).agent.key).toBe("a");
});

test("a command waits for a view change to end", async () => {
  const { admin, nodes } = await connect();
  for (const node of nodes) node.missedQuorums = 2;
  expect((await admin.change("backup")).outcome).toBe("done");
});

test("a secret is not sent to a node that a new policy refuses", async () => {
  const { admin, nodes } = await connect();
  for (const { cluster } of nodes) cluster.access_config.policy = { serial: 5, value: { version_min: 1 } };
  expect((await admin.change("backup", true)).agent.key).not.toBe("a");
  expect(nodes[0].received).toEqual([]);
});

test("the statuses are those of the new members after a reconfiguration", async () => {
  const { admin, nodes } = await connect();
  for (const { cluster } of nodes) Object.assign(cluster, { term: 1, nodes: ["a", "d", "c"] });
  expect((await admin.getAllStatuses()).map((report) => report?.agent.key)).toEqual(["a", "d", "c"]);
});

test("an address is changed in the newest address list, which only one node may have", async () => {
  const { admin, nodes } = await connect();
  const [a, b] = nodes;
  a.cluster.serial = 6;
  b.cluster.access_config.addresses.serial = 5;
  b.cluster.access_config.addresses.value.b = addressesOf("moved earlier");
  await admin.setAddresses("c", addressesOf("moved now"));
  const { value } = b.cluster.access_config.addresses;
  const action: Action = { "set-addresses": { ...value, c: addressesOf("moved now") } };
  expect(a.received.map(({ text }) => JSON.parse(text) as Command)).toEqual([
    { cluster: "cluster", serial: 7, action },
  ]);
});

test("addresses that every node already has are not sent", async () => {
  const { admin, nodes } = await connect();
  await admin.setAddresses("c", addressesOf("c"));
  expect(nodes.flatMap(({ received }) => received)).toEqual([]);
});

test("a response is limited to 8 MiB", async () => {
  const read = async (bytes: number): Promise<string> =>
    (await fetchLimited(new Request(`data:,${"a".repeat(bytes)}`))).text();
  expect((await read(8 << 20)).length).toBe(8 << 20);
  await expect(read((8 << 20) + 1)).rejects.toThrow("too large");
});
