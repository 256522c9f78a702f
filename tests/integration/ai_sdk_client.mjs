// The class behind useChat, driven by a list of steps. It prints the messages after each, once nothing is under way.
import * as ai from "ai";

const { url, token, steps } = JSON.parse(process.argv[2]);
const state = {
  status: "ready",
  messages: [],
  pushMessage: (message) => (state.messages = [...state.messages, message]),
  popMessage: () => (state.messages = state.messages.slice(0, -1)),
  replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
  snapshot: structuredClone,
};
const headers = { Authorization: `Bearer ${token}` };
const transport = new ai.DefaultChatTransport({ api: url, headers });
const chat = new (class extends ai.AbstractChat {})({ id: "chat", state, transport });
const toolsIn = (wanted) => chat.lastMessage.parts.filter((part) => part.state === wanted);

async function answerIf(isComplete) {
  if (!isComplete({ messages: chat.messages })) throw new Error("The client would not send its answers by itself.");
  await chat.sendMessage();
}

const ACTIONS = {
  send: (message) => chat.sendMessage(message),
  edit: (text) => chat.sendMessage({ text, messageId: chat.messages[0].id }),
  regenerate: () => chat.regenerate(),
  async load() {
    chat.messages = await ai.validateUIMessages({ messages: await (await fetch(`${url}?id=chat`, { headers })).json() });
  },
  async decide(answer) {
    for (const { approval } of toolsIn("approval-requested")) await chat.addToolApprovalResponse({ id: approval.id, ...answer });
    await answerIf(ai.lastAssistantMessageIsCompleteWithApprovalResponses);
  },
  async supply(output) {
    for (const { toolCallId } of toolsIn("input-available")) await chat.addToolOutput({ toolCallId, output });
    await answerIf(ai.lastAssistantMessageIsCompleteWithToolCalls);
  },
  async stop(text) {
    const sent = chat.sendMessage({ text });
    while (!chat.messages[1]?.parts.some((part) => part.text)) await new Promise((resolve) => setTimeout(resolve, 20));
    await chat.stop();
    await sent;
  },
};

const seen = [];
for (const [action, argument] of steps) {
  await ACTIONS[action](argument);
  seen.push({ messages: structuredClone(chat.messages), error: chat.error?.message });
}
await ai.validateUIMessages({ messages: chat.messages.filter(({ parts }) => parts.length) });
console.log(JSON.stringify(seen));
