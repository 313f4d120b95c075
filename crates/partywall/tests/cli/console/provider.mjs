// Runs oidc-provider on a free port, and prints its issuer.
// Arguments: the package's folder, and its clients as JSON.
import { createServer } from "node:http";
import { pathToFileURL } from "node:url";

const [folder, clients] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(`${folder}/lib/index.js`));

function provider(issuer) {
  const made = new Provider(issuer, { clients: JSON.parse(clients) });
  // Okta is stricter than the standard here.
  made.use(async (context, next) => {
    await next();
    if (context.oidc?.route === "token" && context.get("authorization") && context.oidc.body.client_id) {
      context.status = 400;
      context.body = { error: "invalid_request", error_description: "Cannot supply multiple client credentials." };
    }
  });
  return made.callback();
}

const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  server.on("request", provider(issuer));
  console.log(`issuer is ${issuer}`);
});
