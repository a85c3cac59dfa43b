/** Fails if any modules under the given folders import each other in a circle, even for types alone. */

import fs from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";

import typescript from "typescript";

/** A module is named without its extension, since TypeScript imports `x.ts` as `x.js`. */
const nameOf = (path) => path.replace(/\.[jt]s$/, "");

const imports = new Map();
for (const folder of process.argv.slice(2)) {
  for (const file of fs.readdirSync(folder, { recursive: true }).filter((each) => /\.[jt]s$/.test(each))) {
    const path = join(folder, file);
    const { importedFiles } = typescript.preProcessFile(fs.readFileSync(path, "utf8"));
    const targets = importedFiles
      .filter(({ fileName }) => fileName.startsWith("."))
      .map(({ fileName }) => nameOf(join(dirname(path), fileName)));
    imports.set(nameOf(path), targets);
  }
}

const cleared = new Set();

function follow(name, trail) {
  if (trail.includes(name)) {
    process.stderr.write(`Import circle: ${[...trail.slice(trail.indexOf(name)), name].join(" -> ")}\n`);
    process.exitCode = 1;
  } else if (!cleared.has(name)) {
    for (const target of imports.get(name) ?? []) follow(target, [...trail, name]);
    cleared.add(name);
  }
}

for (const name of imports.keys()) follow(name, []);
