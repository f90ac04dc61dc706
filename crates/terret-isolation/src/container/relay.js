// Listens on the container's loopback interface, and prints the port. Then every connection's bytes pass over stdio,
// in frames of its number and a length. An empty frame ends a connection.
const sockets = new Map();
let latest = 0;

function send(number, bytes) {
  const head = Buffer.alloc(8);
  head.writeUInt32BE(number, 0);
  head.writeUInt32BE(bytes.length, 4);
  process.stdout.write(Buffer.concat([head, bytes]));
}

const server = require("net").createServer({ noDelay: true }, (socket) => {
  const number = ++latest;
  sockets.set(number, socket);
  socket.on("data", (bytes) => send(number, bytes));
  socket.on("error", () => socket.destroy());
  socket.on("close", () => {
    sockets.delete(number);
    send(number, Buffer.alloc(0));
  });
});

server.listen(Number(process.argv[1]), "127.0.0.1", () => {
  const port = Buffer.alloc(2);
  port.writeUInt16BE(server.address().port);
  process.stdout.write(port);
});

let unread = Buffer.alloc(0);
process.stdin.on("end", () => process.exit());
process.stdin.on("data", (bytes) => {
  unread = Buffer.concat([unread, bytes]);
  while (unread.length >= 8 && unread.length >= 8 + unread.readUInt32BE(4)) {
    const socket = sockets.get(unread.readUInt32BE(0));
    const end = 8 + unread.readUInt32BE(4);
    if (end === 8) socket?.end();
    else socket?.write(unread.subarray(8, end));
    unread = unread.subarray(end);
  }
});
