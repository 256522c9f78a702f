// Uses a server through an official TypeScript client: node mcp_client.mjs 1|2 URL TOKEN, or 1|2 COMMAND ARGS...
const [major, target, ...rest] = process.argv.slice(2);
const modules =
  major === "1"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const asked = [];
const progress = [];
const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } };
const client = new sdk.Client({ name: "test", version: "1" }, options);
client.setRequestHandler(major === "1" ? sdk.ElicitRequestSchema : "elicitation/create", ({ params }) => {
  asked.push(params.message);
  return { action: "accept", content: {} };
});
const requestInit = { headers: { authorization: `Bearer ${rest[0]}` } };
await client.connect(
  target.startsWith("http:")
    ? new sdk.StreamableHTTPClientTransport(new URL(target), { requestInit })
    : new sdk.StdioClientTransport({ command: target, args: rest }),
);
const { tools } = await client.listTools();
const request = { name: tools[0].name, arguments: { task: "Refund order 7" } };
const watching = { onprogress: ({ message }) => message && progress.push(message) };
const result = await (major === "1" ? client.callTool(request, undefined, watching) : client.callTool(request, watching));
const protocol = client.getNegotiatedProtocolVersion?.();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), text: result.content[0].text, asked, progress, protocol }));
await client.close();
