// Drives an official TypeScript client. The argument is JSON: {sdk: 1 or 2, transport, target, calls, oauth}.
const { sdk, transport, target, calls, oauth } = JSON.parse(process.argv[2]);

const old = (name) => require(`@modelcontextprotocol/sdk/client/${name}.js`);
const { Client, StdioClientTransport, StreamableHTTPClientTransport, SSEClientTransport } =
  sdk === 1
    ? { ...old("index"), ...old("stdio"), ...old("streamableHttp"), ...old("sse") }
    : { ...require("@modelcontextprotocol/client"), ...require("@modelcontextprotocol/client/stdio") };

// Goes as far as the point where a browser would open.
const authProvider = oauth && {
  redirectUrl: "http://127.0.0.1/callback",
  clientMetadata: {},
  clientInformation: () => ({ client_id: "test" }),
  tokens: () => undefined,
  saveCodeVerifier: () => {},
  redirectToAuthorization: () => {
    console.log(JSON.stringify({ failed: "", signIn: true }));
    process.exit(0);
  },
};

async function main() {
  const client = new Client(
    { name: "test", version: "1" },
    { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } },
  );
  if (sdk === 2) client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { ok: true } }));
  const Remote = transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  await client.connect(
    transport === "stdio"
      ? new StdioClientTransport({ command: target[0], args: target.slice(1) })
      : new Remote(new URL(target), { authProvider }),
  );
  await client.listTools();
  const results = [];
  for (const [name, input] of calls) results.push(await client.callTool({ name, arguments: input }));
  await client.close();
  return results.map((result) => [result.content[0].text, result.isError === true]);
}

main().then(
  (results) => console.log(JSON.stringify(results)),
  (error) => console.log(JSON.stringify({ failed: error.message, signIn: false })),
);
