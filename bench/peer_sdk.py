"""Reads a stand-in's stream with claude-agent-sdk, and prints how much text and how many tool results it got."""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, StreamEvent, UserMessage, query


async def main() -> None:
    characters = results = 0
    options = ClaudeAgentOptions(cli_path=sys.argv[1], include_partial_messages=True)
    async for message in query(prompt="Go.", options=options):
        if isinstance(message, StreamEvent):
            characters += len(message.event.get("delta", {}).get("text", ""))
        elif isinstance(message, UserMessage):
            results += 1
    print(characters, results)


asyncio.run(main())
