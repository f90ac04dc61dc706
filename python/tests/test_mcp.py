"""Both MCP transports, through the protocol's official client."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


def over_stdio(world, *flags):
    server = StdioServerParameters(command=world.command, args=["mcp", *flags], env=world.env, cwd=world.work)
    return Client(stdio_client(server))


@asynccontextmanager
async def over_http(world):
    url, token = world.spawn(world.command, "serve", "--port", "0").stdout.readline().strip().split("/#token=")
    async with httpx2.AsyncClient(trust_env=False, timeout=120) as http:
        assert (await http.post(f"{url}/mcp", json={})).status_code == 401
        http.headers["Authorization"] = f"Bearer {token}"
        async with Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client:
            yield client


async def call(client, tool, progress=None, **arguments):
    reply = await client.call_tool(tool, arguments, progress_callback=progress)
    assert not reply.is_error, reply
    return json.loads(reply.content[0].text)


async def test_a_real_cli_over_stdio_with_progress_and_a_follow_up(world, vendor):
    script = world.script("run = 'sleep 1'", "say = 'First.'", "say = 'Second.'")
    notes = []

    async def note(progress, total, message):
        notes.append(message)

    async with over_stdio(world, "--allow", "shell", "--rehearse", str(script)) as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"list_vendors", "start_run", "wait_run", "follow_up", "cancel_run"}
        assert vendor in str(await call(client, "list_vendors"))
        run = await call(client, "start_run", vendor=vendor, prompt="Do the task.")
        assert (await call(client, "wait_run", note, **run))["final_text"] == "First." and notes
        again = await call(client, "follow_up", prompt="Go on.", **run)
        assert (await call(client, "wait_run", **again))["finish_reason"] == "completed"


async def test_stdio_grants_no_more_than_its_flags(world):
    async with over_stdio(world, "--rehearse", str(world.script("say = 'Done.'"))) as client:
        for key, value in {"access": "full", "workdir": str(world.root), "env": {"A": "b"}}.items():
            reply = await client.call_tool("start_run", {"vendor": "claude", "prompt": "Go.", key: value})
            assert reply.is_error and key in reply.content[0].text
    assert world.endings() == []


async def test_waiting_and_cancelling_over_http(world):
    request = {**world.stand_in('read -r line; echo "$line"; [ "$line" = quick ] || exec sleep 600'), "access": "full"}
    async with over_http(world) as client:
        quick = await call(client, "start_run", **{**request, "prompt": "quick"})
        assert (await call(client, "wait_run", **quick))["final_text"].strip() == "quick"
        slow = await call(client, "start_run", **request)
        assert (await call(client, "wait_run", seconds=1, **slow))["status"] == "running"
        await call(client, "cancel_run", **slow)
        assert (await call(client, "wait_run", **slow))["finish_reason"] == "cancelled"
