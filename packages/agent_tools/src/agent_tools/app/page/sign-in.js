// Signing in to an MCP server. It happens in a tab of its own, which goes to the server's site and comes back.
import { newKey, request } from "./api.js";
import { $, el, showProblem } from "./dom.js";

const ITEM = "agent-core.sign-in";

export const signInLink = (group) => el("a", { href: `#${new URLSearchParams({ "sign-in": group })}`, target: "_blank" }, "Sign in");

/** Takes the step that the page's address asks for, if any. */
export async function continueSignIn() {
  const asked = new URLSearchParams(location.hash.slice(1));
  if (!asked.has("sign-in") && !asked.has("signed-in")) return;
  history.replaceState(null, "", "#");
  const step = asked.has("sign-in") ? leave(asked.get("sign-in")) : finish(asked.get("signed-in"));
  await step.catch((error) => showProblem(error.message));
}

async function leave(group) {
  const begun = { group, session: newKey() };
  sessionStorage.setItem(ITEM, JSON.stringify(begun));
  const { url } = await request("POST", "api/sign-in", begun);
  if (!/^https?:/i.test(url)) throw new Error("The MCP server's address for signing in is not a web page.");
  location.assign(url);
}

async function finish(callback) {
  const begun = JSON.parse(sessionStorage.getItem(ITEM));
  if (!begun) throw new Error("This sign-in began in another tab. Start again under Tools.");
  await request("POST", "api/sign-in", { ...begun, callback });
  $("open-tools").click();
}
