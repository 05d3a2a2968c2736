// Sends Node's fetch, http and https through the proxy. Before version 22, Node has no setting that does.
import http from "node:http";
import https from "node:https";
import net from "node:net";
import tls from "node:tls";

const proxy = process.env.http_proxy && new URL(process.env.http_proxy);

function open(options, secure, done) {
  const ready = (socket) => {
    if (!secure) return done(null, socket);
    const stream = tls.connect({ ...options, socket }, () => done(null, stream.off("error", done)));
    stream.once("error", done);
  };
  // The proxy is among these for the request below, and for libraries that read http_proxy themselves.
  if (options.socketPath || ["localhost", "127.0.0.1", proxy.hostname].includes(options.host)) {
    const socket = net.connect(options, () => ready(socket.off("error", done)));
    return void socket.once("error", done);
  }
  const path = `${options.host}:${options.port}`;
  const headers = { "proxy-authorization": `Basic ${btoa(`${proxy.username}:${proxy.password}`)}` };
  http
    .request({ agent: new http.Agent(), host: proxy.hostname, port: proxy.port, method: "CONNECT", path, headers })
    .once("connect", (response, socket) => {
      if (response.statusCode === 200) return ready(socket);
      socket.destroy();
      done(new Error(`${response.statusCode} ${response.statusMessage}`));
    })
    .once("error", done)
    .end();
}

if (proxy) {
  // On the prototypes, so that a library's own agents get it too.
  http.Agent.prototype.createConnection = (options, done) => void open(options, false, done);
  https.Agent.prototype.createConnection = (options, done) => void open(options, true, done);

  const fetch = globalThis.fetch;
  let dispatcher;
  globalThis.fetch = (resource, init) => {
    // Node loads fetch's client at its first use, and shows the class only through the default instance.
    new Headers();
    // From Node 26 on, the older symbol holds only a wrapper.
    const agent = globalThis[Symbol.for("undici.globalDispatcher.2")] ?? globalThis[Symbol.for("undici.globalDispatcher.1")];
    dispatcher ??= new agent.constructor({
      connect({ hostname: host, port, protocol }, done) {
        const secure = protocol === "https:";
        open({ host, port: port || (secure ? 443 : 80), servername: net.isIP(host) ? "" : host }, secure, done);
      },
    });
    return fetch(resource, { dispatcher, ...init });
  };
}
