#!/usr/bin/env node
// Stands in for the native compiler, which Forge would have to download.
const fs = require("node:fs");

const answer = process.argv.includes("--version")
  ? `solc\nVersion: ${require("solc/package.json").version}+commit.00000000`
  : require("solc").compile(fs.readFileSync(0, "utf8"));
console.log(answer);
