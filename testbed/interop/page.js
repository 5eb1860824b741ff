// Logs what becomes of a WebSocket and an EventSource. The page's fragment is the testbed's address.
const address = location.hash.slice(1);

const socket = new WebSocket(`ws://${address}/ws`);
socket.onopen = () => socket.send("hello");
socket.onmessage = (event) => console.log(`WebSocket echoed ${event.data}`);
socket.onclose = (event) => console.log(`WebSocket closed code=${event.code} clean=${event.wasClean}`);

let connections = 0;
const events = new EventSource(`http://${address}/events`);
events.onopen = () => connections++;
events.onmessage = (event) => console.log(`EventSource connection ${connections} got ${event.data}`);
