// Preloaded into server-everything, which would listen on every interface: takes a free loopback port, and prints it.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
const print = console.log;
console.log = () => {};
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => print(String(this.address().port)));
};
