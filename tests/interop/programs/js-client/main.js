// An eureka-js-client application that shows what it has discovered. Arguments: URL, id, port.
const http = require("http");
const path = require("path");
const { Eureka } = require("eureka-js-client");

const [url, id, port] = process.argv.slice(2);
const eureka = new Eureka({
  instance: {
    instanceId: id,
    app: "caller",
    vipAddress: "caller",
    hostName: "127.0.0.1",
    ipAddr: "127.0.0.1",
    port: { $: Number(port), "@enabled": true },
    dataCenterInfo: {
      "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo",
      name: "MyOwn",
    },
    leaseInfo: { renewalIntervalInSecs: 1, durationInSecs: 5 },
    metadata: { team: "blue" },
  },
  eureka: {
    serviceUrls: { default: [`${url}/apps/`] },
    heartbeatInterval: 1000,
    registryFetchInterval: 1000,
  },
});

function show(request, response) {
  const found = {};
  for (const each of eureka.getInstancesByAppId(path.basename(request.url))) {
    found[each.instanceId] = { host: each.hostName, port: each.port.$, metadata: each.metadata };
  }
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify(found));
}

eureka.start((error) => {
  if (error) throw error;
  http.createServer(show).listen(Number(port), "127.0.0.1");
});
process.on("SIGTERM", () => eureka.stop((error) => process.exit(error ? 1 : 0)));
