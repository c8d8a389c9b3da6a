// An OpenID provider for tests. Arguments: the folder that holds node_modules, the port, and the client's redirect URL.
// Its sign-in page takes any user name.

import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";

const [modules, port, redirectUrl] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  cookies: { keys: ["a key for the test's cookies"] },
  clients: [
    {
      client_id: "shop",
      client_secret: "the-secret",
      grant_types: ["authorization_code", "client_credentials"],
      redirect_uris: [redirectUrl],
    },
  ],
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups"] },
  conformIdTokenClaims: false,
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({ sub: name, email: `${name}@example.com`, email_verified: true, groups: ["staff", "admins"] }),
  }),
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: () => ({ scope: "orders.read orders.write", accessTokenFormat: "jwt" }),
    },
  },
});
provider.listen(Number(port), "127.0.0.1");
