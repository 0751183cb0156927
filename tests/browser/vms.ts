// Three appliances under `troika vm`, each with its serial port.

import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { expect } from "@playwright/test";

/** The output folder of tests/appliance/prepare. */
export const PREPARED = fileURLToPath(new URL("../../target/appliance", import.meta.url));
export const BOOT_MS = 900_000;
export const ALL = [0, 1, 2];
const PORTS = { https: 8443, console: 8444 };

export async function run(program: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args)).stdout;
}

/** Machines count from 0, as node ids do. `troika vm` counts from 1. */
export class Vms {
  readonly dir = mkdtempSync(join(tmpdir(), "troika-vms-"));

  path(...names: string[]): string {
    return join(this.dir, ...names);
  }

  file(machine: number, ...names: string[]): string {
    return this.path(`vm-${String(machine + 1)}`, ...names);
  }

  address(machine: number, port: keyof typeof PORTS): string {
    return `127.84.0.${String(machine + 1)}:${String(PORTS[port])}`;
  }

  url(machine: number, port: keyof typeof PORTS, path = ""): string {
    return `https://${this.address(machine, port)}${path}`;
  }

  troika(...args: string[]): Promise<string> {
    return run(join(PREPARED, "troika"), "--cluster", this.path("cluster.json"), ...args);
  }

  /** The second boots by UEFI, and the others by BIOS. */
  async powerOn(...machines: number[]): Promise<void> {
    for (const machine of machines) {
      const flags = ["--image", join(PREPARED, "image.qcow2"), "--emulate", "--no-wait"];
      await this.vm("up", String(machine + 1), ...flags, ...(machine === 1 ? ["--uefi"] : []));
    }
  }

  async powerOff(...machines: number[]): Promise<void> {
    await this.vm("down", ...machines.map((machine) => String(machine + 1)));
  }

  vm(...args: string[]): Promise<string> {
    return this.troika("vm", "--dir", this.dir, ...args);
  }

  seed(machine: number, name: string, text: string): void {
    mkdirSync(this.file(machine, "seed"), { recursive: true });
    writeFileSync(this.file(machine, "seed", name), text);
  }

  /** The machine's serial output since it was powered on. */
  screen(machine: number): string {
    return readFileSync(this.file(machine, "serial.log"), "utf8").replaceAll("\r", "");
  }

  /** The latest value of the screen's row with this name, including its continuation lines. */
  row(machine: number, name: string): string {
    const rows = this.screen(machine).matchAll(new RegExp(`^  ${name} +(.*(?:\\n {14}.*)*)`, "gm"));
    return [...rows].at(-1)?.[1] ?? "";
  }

  code(machine: number): string {
    return this.row(machine, "Claim code");
  }

  /** Types each line on the serial port, and waits for the expected output. */
  async typeOnSerial(machine: number, exchanges: [typed: string, awaited: string][]): Promise<void> {
    let output = "";
    const port = connect(this.file(machine, "serial")).on("data", (bytes) => (output += String(bytes)));
    await once(port, "connect");
    for (const [typed, awaited] of exchanges) {
      output = "";
      port.write(`${typed}\r`);
      await expect.poll(() => output).toContain(awaited);
    }
    // QEMU logs a byte twice when a listener blocks it, so the screen is redrawn with no listener.
    const before = this.screen(machine).length;
    port.write("\r", () => port.destroy());
    await expect.poll(() => this.screen(machine).slice(before)).toMatch(/^Troika [^]*press Enter/m);
  }

  async end(): Promise<void> {
    await this.powerOff(...ALL);
    if (!process.env.TROIKA_KEEP_VMS) rmSync(this.dir, { recursive: true, force: true });
  }
}
