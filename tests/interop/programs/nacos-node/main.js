// A nacos-naming application that shows what it has been told of `orders`.
// Arguments: server, service, port, user, password.
const http = require("http");

// Or it would look its address up, and ask for pushes there.
require("address").ip = () => "127.0.0.1";
const { NacosNamingClient } = require("nacos-naming");

const [serverList, service, port, username, password] = process.argv.slice(2);
const self = { ip: "127.0.0.1", port: Number(port), metadata: { team: "blue" } };

async function main() {
  const naming = new NacosNamingClient({ logger: console, serverList, username, password });
  await naming.ready();
  await naming.registerInstance(service, self);
  let told = [];
  naming.subscribe("orders", (instances) => (told = instances));

  const routes = {
    "/instances/orders": () =>
      Object.fromEntries(told.map(({ ip, port, metadata }) => [ip, { host: ip, port, metadata }])),
    "/leave": () => naming.deregisterInstance(service, self).then(() => true),
  };
  http
    .createServer(async (request, response) => {
      response.setHeader("Content-Type", "application/json");
      response.end(JSON.stringify(await routes[request.url]()));
    })
    .listen(Number(port), "127.0.0.1");
}

main();
