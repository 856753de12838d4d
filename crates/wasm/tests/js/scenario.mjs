// The conversation that Node and Chromium both run, twice: the first run dies inside a write.

export async function scenario({ engine, journal, agent, model, url, key, crash }) {
  const provider = model.split("/")[0];
  const base_url = ["openai", "compat"].includes(provider) ? `${url}/v1` : url;
  const isFirstRun = (await journal.load()).length === 0;
  let session;
  const runs = {
    look_up: () => "look_up is done: é🦀",
    async refund() {
      if (!isFirstRun) return "It was refunded twice.";
      session.prompt("Thanks.");
      await session.stored();
      crash();
      await new Promise(() => {});
    },
  };
  const answers = [];
  const options = {
    id: "orders",
    journal,
    keys: { [provider]: key },
    providers: { [provider]: { base_url } },
    tools: Object.fromEntries(agent.tools.map((it) => [it.name, { ...it, run: runs[it.name] }])),
    onEvent: (event) => event.type === "turn.ended" && answers.push(event.text),
  };

  if (isFirstRun) {
    session = await engine.open({ ...options, model, instructions: "Be brief.", effort: "low" });
    await session.prompt("Where is order 17? é🦀");
    throw new Error(`no crash: ${JSON.stringify(await session.prompt("Refund it."))}`);
  }
  session = await engine.restore({ ...options, history: true });
  await session.settled();
  await session.close();
  const earlier = session.history.filter((event) => event.type === "turn.ended");
  return { answers: [...earlier.map((it) => it.text), ...answers], journal: await journal.load() };
}
