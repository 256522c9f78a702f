// Preloaded into Node servers that would otherwise listen on every interface.
const net = require("node:net");
const listen = net.Server.prototype.listen;

net.Server.prototype.listen = function (port, ...rest) {
  // Given a host, Node looks it up first and binds a tick later. Callers that read address() at once would break.
  const dns = require("node:dns");
  const lookup = dns.lookup;
  dns.lookup = (host, options, done) =>
    done ? done(null, ...(options.all ? [[{ address: host, family: 4 }]] : [host, 4])) : options(null, host, 4);
  try {
    return listen.call(this, Number(port), "127.0.0.1", ...rest.filter((item) => typeof item === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
