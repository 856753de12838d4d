// A client with nothing of ours: only the types that openapi-typescript makes from the document.

import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

const client = createClient<paths>({
  baseUrl: process.argv[2],
  headers: { authorization: `Bearer ${process.env.OUTBOARD_TOKEN}` },
});

const { data: session, error } = await client.POST("/v1/sessions", {
  body: { message: process.argv[3], metadata: { made_by: "generated" } },
});
if (!session) throw new Error(error.error.message);

const listed = await client.GET("/v1/sessions", {
  params: { query: { metadata: ["made_by=generated"] } },
});
console.log(listed.data?.data.map(({ metadata }) => metadata.made_by).join());

for (let after = 0, isOver = false; !isOver; ) {
  const { data: page } = await client.GET("/v1/sessions/{id}/events", {
    params: { path: { id: session.id }, query: { after, wait: 30 } },
  });
  if (!page) throw new Error("no events");
  for (const event of page.data) {
    after = event.seq;
    if (event.type === "agent.message") console.log(event.text);
    if (event.type === "turn.ended") console.log(event.reason);
    isOver ||= event.type === "turn.ended";
  }
}
