// Addresses are relative, so that the app works wherever it is mounted.

export const pathOf = (id) => `api/conversations/${encodeURIComponent(id)}`;

// With a token, the server wants a key beside its cookie, since other ports get the cookie too. They cannot read this.
const KEY_HEADER = "x-page-key";
const KEY_ITEM = `agent-core.key.${location.pathname}`;

/** The first request. It trades any token in the address for the key, and takes the token out of the history. */
export async function signIn() {
  const address = new URL(location);
  try {
    const { answer, headers } = await exchange("GET", "api/config", null, address.searchParams.get("token") ?? undefined);
    if (headers.has(KEY_HEADER)) localStorage.setItem(KEY_ITEM, headers.get(KEY_HEADER));
    return answer;
  } finally {
    address.searchParams.delete("token");
    history.replaceState(null, "", address);
  }
}

/** The address of an image, a download or a stream. The browser asks for those without headers of ours. */
export function addressOf(path, query) {
  const key = localStorage.getItem(KEY_ITEM);
  return `${path}?${new URLSearchParams(key ? { ...query, key } : query)}`;
}

export const request = async (method, path, body) => (await exchange(method, path, body)).answer;

/** A random name, for a conversation, a sign-in or a request that must count once. `randomUUID` would need HTTPS. */
export const newKey = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** The first pages of the conversations, or of those that hold some words, and whether there are more. */
export async function listConversations(pages, words) {
  const items = [];
  let query = words ? `?${new URLSearchParams({ q: words, limit: 30 })}` : "";
  for (let page = 0; page < pages && query !== undefined; page++) {
    const { answer, headers } = await exchange("GET", `api/conversations${query}`);
    items.push(...answer);
    query = headers.get("link")?.match(/<(\?.*?)>/)?.[1];
  }
  return { items, words, more: query !== undefined };
}

async function exchange(method, path, body, key = localStorage.getItem(KEY_ITEM)) {
  const headers = { ...(key && { [KEY_HEADER]: key }), ...(body && { "content-type": "application/json" }) };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, then try again.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return { answer, headers: response.headers };
  const message = answer?.error ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** The conversation after a JSON Patch of the server's, which sets its fields and its last messages. */
function patched(conversation, steps) {
  const next = { ...conversation, messages: [...conversation.messages] };
  for (const { path, value } of steps) {
    const [, field, index] = path.split("/");
    if (index === undefined) next[field] = value;
    else if (index === "-") next.messages.push(value);
    else next.messages[index] = value;
  }
  return next;
}

/** Follows a conversation's events until the returned function is called. Each connection begins with a snapshot. */
export function follow(id, { onEvent, onLost, onRefused }) {
  let source, timer, ended, conversation;

  function receive(event) {
    if (event.type === "STATE_DELTA") event = { type: "STATE_SNAPSHOT", snapshot: patched(conversation, event.delta) };
    if (event.type === "STATE_SNAPSHOT") conversation = event.snapshot;
    onEvent(event);
  }

  function disconnect() {
    source?.close();
    clearTimeout(timer);
  }

  function connect() {
    disconnect();
    // A browser allows six connections to a server, so tabs in the background give theirs up.
    if (ended || document.hidden) return;
    source = new EventSource(addressOf(`${pathOf(id)}/events`, { markdown: 1, deltas: 1 }));
    source.onmessage = (message) => receive(JSON.parse(message.data));
    source.onerror = async () => {
      disconnect();
      const error = await request("GET", pathOf(id)).then(() => null, (error) => error);
      if (ended) return;
      if (error?.status < 500) return onRefused(error);
      if (error) onLost();
      timer = setTimeout(connect, 1000);
    };
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  return () => {
    ended = true;
    document.removeEventListener("visibilitychange", connect);
    disconnect();
  };
}
