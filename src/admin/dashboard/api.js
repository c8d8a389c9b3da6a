// Calls to the admin API. URLs are relative, so that the page also works under a proxy's path.

const PATIENCE_MS = 5000;
const DOWNLOAD_PATIENCE_MS = 120_000;

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("tidegate-token"),
  /** @param {string} text */
  set: (text) => sessionStorage.setItem("tidegate-token", text),
  forget: () => sessionStorage.removeItem("tidegate-token"),
};

/** @type {(method: string, path: string, patience: number, body?: object | null, version?: string) => Promise<Response>} */
async function send(method, path, patience, body, version) {
  // A header holds bytes, one to a character.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get() ?? ""));
  const response = await fetch(`api/${path}`, {
    method,
    headers: { ...(bytes && { Authorization: `Bearer ${bytes}` }), ...(version && { "If-Match": `"${version}"` }) },
    body: body ? JSON.stringify(body) : null,
    signal: AbortSignal.timeout(patience),
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `The admin port answered ${response.status}.`);
}

/** With `version`, the gateway refuses the call if the override is no longer at that version.
 * @type {(method: string, path: string, body?: object | null, version?: string) => Promise<any>} */
export async function call(method, path, body, version) {
  return (await send(method, path, PATIENCE_MS, body, version)).json();
}

/** A plain link could not carry the token. @type {(path: string, fileName: string) => Promise<void>} */
export async function download(path, fileName) {
  const href = URL.createObjectURL(await (await send("GET", path, DOWNLOAD_PATIENCE_MS)).blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_PATIENCE_MS);
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "The gateway did not answer. The change may or may not be made.";
}

/** @type {(kind: string, name: string) => string} */
export function pathOf(kind, name) {
  return `${kind}/${encodeURIComponent(name)}`;
}
