// Changing a running cluster's nodes and secrets. Each such change begins a new term.

import { isFinal, kindOf } from "../api/errors";
import { type Steward, votes } from "../api/steward";
import { directoryOf, enlist, type Recruit } from "./recruits";
import { SETTLE_MS, until } from "./until";

const BEGINNING_MS = 60_000;

export const NEW_TERM =
  "Every node starts again with a new secret, so connections are closed and service pauses for a node's start.";

interface Reshaping {
  add?: Recruit[];
  remove?: string[];
  /** The SHA-256 of a new owner's token. */
  ownerToken?: string;
}

/** Returns once every node votes. */
export async function reshape(steward: Steward, change: Reshaping, tell: (progress: string) => void): Promise<void> {
  const { add = [], remove = [], ownerToken = null } = change;
  let seen = await steward.consult();
  const { term, nodes: before, settings, statutes } = seen.cluster;
  // A new node takes the id of one that leaves, so that the others keep theirs if they can.
  const newcomers = add.map(({ key }) => key);
  const nodes = [...before.flatMap((key) => (remove.includes(key) ? newcomers.splice(0, 1) : [key])), ...newcomers];

  if (add.length > 0) {
    tell("Introducing the new nodes…");
    const members = Object.entries(statutes.addresses.value).filter(([key]) => before.includes(key));
    const directory = { ...Object.fromEntries(members), ...directoryOf(add) };
    await enlist(steward, add, seen.agent.info.lineage ?? "", directory);
    await steward.proclaim([seen], { "set-addresses": directory });
    seen = await steward.look(seen.agent.key, true);
  }

  tell(`Beginning term ${term + 1}…`);
  const action = { reshape: { term: term + 1, nodes, pillars: settings.pillars, owner_token: ownerToken } };
  // The node may start again before its answer is out.
  await seen.agent.send(await steward.sign(seen.cluster, action)).catch((error: unknown) => {
    if (isFinal(error) || kindOf(error) === "outdated") throw error;
    steward.shun(seen.agent, error);
  });
  const hasBegun = async (): Promise<boolean> => (await steward.survey()).some((one) => one && one.node.term > term);
  await until(hasBegun, BEGINNING_MS, "The term has not begun. Look at the nodes, and try again.");

  // Another order for this term may have been carried out instead.
  const { known } = steward;
  if (known?.nodes.join() !== nodes.join() || (ownerToken !== null && known.owner_token !== ownerToken)) {
    throw new Error("Another change began the term, and this one was not made. Look at the nodes, and try again.");
  }

  tell(`Term ${term + 1} has begun. The nodes start again, and new ones fetch the data…`);
  const allVote = async (): Promise<boolean> =>
    (await steward.survey()).every((one) => one && one.node.term > term && votes(one));
  await until(allVote, SETTLE_MS, "The term has begun, but not every node votes yet. The overview says why.");
}
