// As much of ReadableStream as it takes to make and read a body.

import { Unavailable } from "./unavailable.js";

/** @typedef {{enqueue(chunk: unknown): void, close(): void, error(reason: unknown): void, desiredSize: number}} Controller */
/** @typedef {{start?(controller: Controller): unknown, pull?(controller: Controller): unknown, cancel?(reason: unknown): unknown}} Source */
/** @typedef {{read(): Promise<{done: boolean, value: unknown}>, releaseLock(): void, cancel(reason?: unknown): Promise<void>, closed: never}} Reader */

/** @type {(stream: ReadableStream) => boolean} */
export let isDisturbed;

export class ReadableStream {
  /** @type {unknown[]} */
  #chunks = [];
  /** @type {{reason: unknown} | "closed" | undefined} */
  #end;
  /** @type {(() => void)[]} */
  #sleepers = [];
  #isLocked = false;
  #isDisturbed = false;
  #source;
  /** @type {Controller} */
  #controller;
  /** @type {unknown} */
  #started;

  static {
    isDisturbed = (stream) => stream.#isDisturbed;
  }

  /** @param {Source} source */
  constructor(source = {}) {
    this.#source = source;
    this.#controller = {
      desiredSize: 1,
      enqueue: (chunk) => {
        if (this.#end) throw new TypeError("The stream has ended.");
        this.#chunks.push(chunk);
        this.#wake();
      },
      close: () => this.#finish("closed"),
      error: (reason) => this.#finish({ reason }),
    };
    this.#started = source.start?.(this.#controller);
  }

  /** @returns {boolean} */
  get locked() {
    return this.#isLocked;
  }

  /** @param {{mode?: unknown}} [options] @returns {Reader} */
  getReader(options) {
    if (options?.mode !== undefined) throw new Unavailable("A BYOB reader", "a stream has only the default reader");
    if (this.#isLocked) throw new TypeError("The stream has a reader already.");
    this.#isLocked = true;
    return {
      read: () => this.#read(),
      releaseLock: () => void (this.#isLocked = false),
      cancel: (reason) => this.cancel(reason),
      /** @returns {never} */
      get closed() {
        throw new Unavailable("reader.closed", "read() says when a stream is done");
      },
    };
  }

  /** @param {unknown} [reason] @returns {Promise<void>} */
  async cancel(reason) {
    this.#chunks = [];
    this.#isDisturbed = true;
    this.#finish("closed");
    await this.#source.cancel?.(reason);
  }

  /** @returns {[ReadableStream, ReadableStream]} */
  tee() {
    const all = Array.fromAsync(this);
    /** @type {Source} */
    const source = {
      async start(controller) {
        for (const chunk of await all) controller.enqueue(chunk);
        controller.close();
      },
    };
    return [new ReadableStream(source), new ReadableStream(source)];
  }

  /** @returns {never} */
  pipeThrough() {
    return this.pipeTo();
  }

  /** @returns {never} */
  pipeTo() {
    throw new Unavailable("Piping", "a body is sent whole, once the replicas have agreed on it");
  }

  /** @returns {AsyncGenerator<unknown>} */
  async *[Symbol.asyncIterator]() {
    const reader = this.getReader();
    for (let next; !(next = await reader.read()).done;) yield next.value;
    reader.releaseLock();
  }

  /** @returns {Promise<{done: boolean, value: unknown}>} */
  async #read() {
    this.#isDisturbed = true;
    await this.#started;
    while (this.#chunks.length === 0 && !this.#end) {
      /** @type {Promise<void>} */
      const woken = new Promise((wake) => this.#sleepers.push(wake));
      await this.#source.pull?.(this.#controller);
      await woken;
    }
    if (typeof this.#end === "object") throw this.#end.reason;
    return { done: this.#chunks.length === 0, value: this.#chunks.shift() };
  }

  /** @param {{reason: unknown} | "closed"} end @returns {void} */
  #finish(end) {
    this.#end ??= end;
    this.#wake();
  }

  /** @returns {void} */
  #wake() {
    for (const wake of this.#sleepers.splice(0)) wake();
  }
}

/** @param {Uint8Array} bytes @returns {ReadableStream} */
export function streamOf(bytes) {
  return new ReadableStream({
    start(controller) {
      if (bytes.length > 0) controller.enqueue(bytes.slice());
      controller.close();
    },
  });
}
