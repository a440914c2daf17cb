// Bundles each script that a worker can run into one file, and records its hash for `doctor`.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const options = {
  bundle: true,
  platform: "node",
  target: "node20",
  format: "cjs",
  outExtension: { ".js": ".cjs" },
};

// A running gateway may start a worker at any moment, so it must never see half a file.
function replace(path, contents) {
  writeFileSync(`${path}.${process.pid}`, contents);
  renameSync(`${path}.${process.pid}`, path);
}

if (process.argv.includes("--tests")) {
  const entryPoints = readdirSync("test").map((name) => `test/${name}`);
  buildSync({ ...options, entryPoints, outdir: "../build/node-tests" });
} else {
  const outdir = "../sandbox/dist";
  const entryPoints = ["src/bridge.ts", "src/probes.ts"].filter(existsSync);
  mkdirSync(outdir, { recursive: true });
  // Not minified: an auditor should be able to read what runs.
  for (const file of buildSync({ ...options, entryPoints, outdir, write: false }).outputFiles) {
    replace(file.path, file.contents);
    const hash = createHash("sha256").update(file.contents).digest("hex");
    replace(file.path.replace(/cjs$/, "sha256"), `${hash}\n`);
  }
}
