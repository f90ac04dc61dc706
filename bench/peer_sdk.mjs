// Reads a stand-in's stream with the Node SDK, and prints how much text and how many tool results it got.

import { query } from "../target/peers/node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs";

let [characters, results] = [0, 0];
const options = { pathToClaudeCodeExecutable: process.argv[2], includePartialMessages: true };
for await (const message of query({ prompt: "Go.", options })) {
  if (message.type === "stream_event") characters += message.event.delta?.text?.length ?? 0;
  else if (message.type === "user") results++;
}
console.log(characters, results);
