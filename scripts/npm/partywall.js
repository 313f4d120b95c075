#!/usr/bin/env node
// The `partywall` command of the npm package. It runs the binary from this platform's package, and
// stands aside: the streams are the binary's own, and signals and the exit status pass through.
const { spawn } = require("node:child_process");
const { constants } = require("node:os");
const { optionalDependencies } = require("../package.json");

const COULD_NOT_RUN = 2;
const FORWARDED = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"];

function fail(message) {
  console.error(`error: ${message}`);
  process.exit(COULD_NOT_RUN);
}

function findBinary() {
  const platform = `${process.platform}-${process.arch}`;
  const name = `@partywall/cli-${platform}`;
  if (!(name in optionalDependencies)) {
    fail(`partywall has no binary for ${platform}: build it from source`);
  }
  let manifest;
  try {
    manifest = require(`${name}/package.json`);
  } catch {
    fail(
      `${name}, which holds the binary, is not installed: install partywall again with ` +
        "--include=optional. On Linux with musl, such as Alpine, build it from source",
    );
  }
  // npm itself tells glibc from musl, but not one version of it from another.
  const needed = manifest.partywall.glibc;
  process.report.excludeNetwork = true;
  const found = process.report.getReport().header.glibcVersionRuntime;
  if (!found || found.localeCompare(needed, "en", { numeric: true }) < 0) {
    fail(`the binary needs glibc ${needed}, and here is ${found ?? "none"}: build it from source`);
  }
  return require.resolve(`${name}/bin/partywall`);
}

const parent = process.ppid;
const binary = findBinary();
// The listeners come first, or an early signal would end this process and leave the binary running.
for (const signal of FORWARDED) {
  process.on(signal, () => child.kill(signal));
}
const child = spawn(binary, process.argv.slice(2), { stdio: "inherit" });
child.on("error", (error) => fail(`cannot run ${binary}: ${error.message}`));
child.on("exit", (status, signal) => {
  if (signal) {
    // End as the binary did. For a signal that Node ignores, a shell's status for it must do.
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
  }
  process.exit(status ?? 128 + constants.signals[signal]);
});

// npx passes SIGTERM to the `sh -c` that it started us with. Where that is dash, the shell ends and
// tells nobody, so its end has to stand for the signal.
const { npm_lifecycle_event: event, npm_lifecycle_script: script } = process.env;
if (event === "npx" && /^["']?partywall["']?$/.test(script)) {
  const watch = setInterval(() => {
    if (process.ppid !== parent) {
      clearInterval(watch);
      child.kill("SIGTERM");
    }
  }, 200);
}
