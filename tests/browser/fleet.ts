// Nodes as local processes, each behind an nginx with the appliance's configuration.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { request } from "node:https";
import { connect } from "node:net";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

import { expect } from "@playwright/test";

import { FIRST_PORT, TROIKA } from "./environment.js";

const BASE_PORT = FIRST_PORT + 100;
/** The mock's collateral rates this platform version as up to date. */
const PLATFORM_SVN = 9;
const PORTS = { https: 0, console: 1, peer: 2, agent: 3, etcd: 4 };
const NGINX_CONF = fileURLToPath(new URL("../../appliance/nginx.conf", import.meta.url));
/** A build of `troika` whose SGX quotes and root of trust are mocked. */
export const MOCK_SGX = join(dirname(TROIKA), "troika-mock-sgx");

export interface HttpResponse {
  status: number;
  headers: Record<string, unknown>;
  body: Buffer;
}

export function fetchFrom(
  url: string,
  options: { method?: string; headers?: Record<string, string>; body?: string; cert?: Buffer; key?: Buffer } = {},
): Promise<HttpResponse> {
  return new Promise((resolve, reject) => {
    const call = request(url, { ...options, rejectUnauthorized: false }, (response) => {
      const chunks: Buffer[] = [];
      response.on("data", (chunk: Buffer) => chunks.push(chunk)).on("error", reject);
      response.on("end", () => {
        resolve({ status: response.statusCode ?? 0, headers: response.headers, body: Buffer.concat(chunks) });
      });
    });
    call.on("error", reject).end(options.body);
  });
}

async function isOpen(address: string): Promise<boolean> {
  const { hostname, port } = new URL(`https://${address}`);
  const socket = connect(Number(port), hostname);
  const isAnswered = await once(socket, "connect").then(Boolean, () => false);
  socket.destroy();
  return isAnswered;
}

/** Makes NAME.pem and NAME-key.pem. */
export function selfSigned(path: string, name: string): void {
  const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", `${path}-key.pem`];
  const subject = ["-subj", `/CN=${name}`, "-addext", `subjectAltName=DNS:${name}`, "-days", "90"];
  execFileSync("openssl", ["req", "-x509", ...key, ...subject, "-out", `${path}.pem`], { stdio: "ignore" });
}

export class Fleet {
  private readonly agents = new Map<number, ChildProcess>();
  private readonly proxies = new Map<number, ChildProcess>();

  constructor(
    private readonly dir: string,
    private readonly isMockSgx: boolean,
  ) {
    selfSigned(this.path("console"), "localhost");
    if (isMockSgx) writeFileSync(this.path("collateral.json"), execFileSync(MOCK_SGX, ["mock-collateral"]));
  }

  path(...names: string[]): string {
    return join(this.dir, ...names);
  }

  address(machine: number, port: keyof typeof PORTS): string {
    return `127.0.0.1:${String(BASE_PORT + 10 * machine + PORTS[port])}`;
  }

  url(machine: number, port: keyof typeof PORTS, path = ""): string {
    return `https://${this.address(machine, port)}${path}`;
  }

  code(machine: number): string {
    return readFileSync(this.path(String(machine), "claim-code"), "utf8");
  }

  /** Runs the `troika` command with cluster.json. */
  troika(...args: string[]): string {
    return execFileSync(TROIKA, ["--cluster", this.path("cluster.json"), ...args], { encoding: "utf8", stdio: "pipe" });
  }

  /** Starts machines 0 to 2, and makes them a cluster. Writes cluster.json and administrator-key.pem. */
  async createCluster(): Promise<void> {
    const machines = [0, 1, 2];
    await Promise.all(machines.map((machine) => this.add(machine)));
    const nodes = machines.map((machine) => `${this.address(machine, "console")},code=${this.code(machine).trim()}`);
    this.troika("cluster", "create", "--mode", "native", "--yes", ...nodes);
  }

  async getPage(machine: number, path: string): Promise<Buffer> {
    return (await fetchFrom(this.url(machine, "https", path))).body;
  }

  /** Creates a page with the owner's token. */
  async putPage(path: string, body: string): Promise<void> {
    const { token } = JSON.parse(readFileSync(this.path("cluster.json"), "utf8")) as { token: string };
    const put = { method: "PUT", headers: { Authorization: `Bearer ${token}` }, body };
    expect((await fetchFrom(this.url(0, "https", path), put)).status).toBe(201);
  }

  /** `measurement` is that of a mock enclave. */
  async add(machine: number, measurement = "a1".repeat(32)): Promise<void> {
    const file = (name: string): string => this.path(String(machine), name);
    mkdirSync(file(""));
    const line = (name: string, value: string): string => `${name} = ${JSON.stringify(value)}\n`;
    const sgx = `${line("mode", "sgx")}${line("program", MOCK_SGX)}[collateral]\n${line("file", this.path("collateral.json"))}`;
    const ports = (["https", "peer", "etcd"] as const).map((port) => line(port, this.address(machine, port))).join("");
    writeFileSync(
      file("node.toml"),
      `format = 1\n${ports}${line("console", this.address(machine, "agent"))}${this.isMockSgx ? sgx : ""}`,
    );
    const trusted = { measurement, signer: "51".repeat(32), product: 2, version: 1, is_debug: false };
    const replica = { ...trusted, measurement: "a2".repeat(32), product: 3 };
    const preparation = { ...trusted, measurement: "a3".repeat(32), product: 4 };
    const confirmation = { ...trusted, measurement: "a4".repeat(32), product: 5 };
    if (this.isMockSgx)
      writeFileSync(
        file("mock-sgx.json"),
        JSON.stringify({
          trusted,
          replica,
          preparation,
          confirmation,
          platform_svn: PLATFORM_SVN,
          borrows_quote: false,
        }),
      );

    const server = readFileSync(NGINX_CONF, "utf8")
      .replace("listen 8444", `listen ${this.address(machine, "console")}`)
      .replaceAll("127.0.0.1:8446", this.address(machine, "agent"))
      .replaceAll("/etc/troika", this.dir)
      .replace("/usr/share/troika/console", join(dirname(TROIKA), "console"));
    const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
      (kind) => `${kind}_temp_path ${file("nginx")};`,
    );
    writeFileSync(
      file("nginx.conf"),
      `daemon off; master_process off; pid ${file("nginx.pid")}; events {} http { ${temporary.join(" ")}\n${server} }`,
    );
    await this.start(machine);
  }

  async start(machine: number): Promise<void> {
    const dir = this.path(String(machine));
    const log = openSync(join(dir, "node.log"), "a");
    const run = (program: string, ...args: string[]): ChildProcess =>
      spawn(program, args, { stdio: ["ignore", log, log], detached: true });
    this.agents.set(machine, run(this.isMockSgx ? MOCK_SGX : TROIKA, "node", "--dir", dir));
    this.proxies.set(machine, run("nginx", "-e", "stderr", "-c", join(dir, "nginx.conf")));
    const status = (): Promise<number> =>
      fetchFrom(this.url(machine, "console", "/api/node")).then(
        ({ status }) => status,
        () => 0,
      );
    await expect.poll(status, { timeout: 60_000 }).toBe(200);
  }

  /** Kills every process of these machines, as a power failure would. */
  async kill(...machines: number[]): Promise<void> {
    const children = machines.flatMap((machine) => [this.agents.get(machine), this.proxies.get(machine)]);
    const endings = children.map((child) => {
      if (child?.pid === undefined || child.exitCode !== null || child.signalCode !== null) return Promise.resolve([]);
      process.kill(-child.pid, "SIGKILL");
      return once(child, "exit");
    });
    await Promise.all(endings);
    // A compartment's ports stay open for a moment after its agent has exited.
    for (const address of machines.flatMap((machine) => [
      this.address(machine, "https"),
      this.address(machine, "peer"),
    ])) {
      await expect.poll(() => isOpen(address)).toBe(false);
    }
  }

  async killAll(): Promise<void> {
    await this.kill(...this.agents.keys());
  }
}
