/** Has the `keelmark` command add the heads of closed sessions, so that a burst of them shares one checkpoint. */

import { type ChildProcess, spawn } from "node:child_process";
import { basename } from "node:path";
import { clearTimeout, setTimeout } from "node:timers";

import { attempt } from "./files.js";

const BATCH_PAUSE_MS = 1000;
const MAX_BATCH = 1000;
const EXIT_PATIENCE_MS = 30_000;
const MAX_UNCLOSED = 10_000; // Sessions to sign at exit. Any more wait for `keelmark sync`.
const PASSED_ON = /^(HOME|PATH|XDG_|KEELMARK_|SSL_CERT_|HTTPS?_PROXY|NO_PROXY)/i; // None of the agent's keys.

export class Signer {
  static readonly #all = new Map<string, Signer>();
  readonly #unclosed = new Set<string>();
  readonly #due = new Set<string>();
  #running: Promise<void> | undefined;
  #pause: NodeJS.Timeout | undefined;
  #allSigned = true;

  private constructor(
    readonly store: string,
    private readonly command: string,
  ) {}

  /** Shared, so that a recorder for each request still signs in batches. */
  static of(store: string, command: string): Signer {
    if (!Signer.#all.size) {
      process.on("beforeExit", () => Signer.#all.forEach((signer) => signer.#start()));
      process.on("exit", () => Signer.#all.forEach((signer) => signer.#abandon()));
    }
    const key = `${command}\0${store}`;
    const signer = Signer.#all.get(key) ?? new Signer(store, command);
    Signer.#all.set(key, signer);
    return signer;
  }

  /** If the program never closes the session, it is signed at exit. */
  expect(folder: string): void {
    if (this.#unclosed.size < MAX_UNCLOSED) this.#unclosed.add(basename(folder));
  }

  closed(folder: string): void {
    this.#unclosed.delete(basename(folder));
    this.#due.add(basename(folder));
    if (!this.#pause) this.#start();
  }

  /** False if the command is not installed, or did not sign every session that has closed since the last call. */
  async flush(): Promise<boolean> {
    for (this.#start(); this.#running; this.#start()) await this.#running;
    const signed = this.#allSigned;
    this.#allSigned = true;
    return signed;
  }

  #start(): void {
    if (this.#running || !this.#due.size) return;
    clearTimeout(this.#pause);
    const child = this.#spawn();
    this.#running = new Promise<boolean>((resolve) => {
      if (!child) return resolve(false);
      const giveUp = setTimeout(() => (child.unref(), resolve(false)), EXIT_PATIENCE_MS).unref();
      const settle = (signed: boolean) => (clearTimeout(giveUp), resolve(signed));
      child.once("error", () => settle(false)).once("exit", (status) => settle(status === 0));
    }).then((signed) => {
      this.#allSigned &&= signed;
      this.#running = undefined;
      this.#pause = setTimeout(() => ((this.#pause = undefined), this.#start()), BATCH_PAUSE_MS).unref();
    });
  }

  /** The process is exiting now. The command goes on without it. */
  #abandon(): void {
    for (const name of this.#unclosed) this.#due.add(name);
    while (this.#due.size) this.#spawn()?.on("error", () => undefined);
  }

  #spawn(): ChildProcess | undefined {
    const names = [...this.#due].slice(0, MAX_BATCH);
    for (const name of names) this.#due.delete(name);
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => PASSED_ON.test(name)));
    const args = ["sign", "--store", this.store, "--", ...names];
    return attempt(() => spawn(this.command, args, { env, stdio: "ignore", detached: true }));
  }
}
