#!/usr/bin/env node
// A node:http server that stops with server.close(), and a WebSocket echo from the ws package.

import { appendFileSync, openSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocketServer } from "ws";

/** @import { IncomingMessage, ServerResponse } from "node:http" */

const ledger = process.env.LEDGER ? openSync(process.env.LEDGER, "a") : undefined;

/**
 * @param {URLSearchParams} query
 * @param {ServerResponse} response
 */
async function work(query, response) {
  if (query.has("ms")) {
    await sleep(Number(query.get("ms")));
  }
  if (ledger !== undefined && query.has("id")) {
    appendFileSync(ledger, `${query.get("id")}\n`);
  }
  response.end("done");
}

/** @param {ServerResponse} response */
function events(response) {
  response.writeHead(200, { "content-type": "text/event-stream" });
  const ticker = setInterval(() => response.write("data: tick\n\n"), 100);
  response.on("close", () => clearInterval(ticker));
}

/**
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 */
function route(request, response) {
  const [path, query] = (request.url ?? "").split("?");
  if (path === "/work") {
    request.resume().on("end", () => work(new URLSearchParams(query), response));
  } else if (path === "/events") {
    events(response);
  } else if (path === "/readyz" || path === "/livez") {
    response.end("ok");
  } else {
    response.writeHead(404).end();
  }
}

const server = createServer(route);
new WebSocketServer({ server, path: "/ws" }).on("connection", (socket) => {
  socket.on("error", console.error);
  socket.on("message", (message, binary) => socket.send(message, { binary }));
});

const address = process.env.LISTEN ?? "127.0.0.1:8080";
const colon = address.lastIndexOf(":");
server.listen(Number(address.slice(colon + 1)), address.slice(0, colon) || undefined);
process.on("SIGTERM", () => server.close());
