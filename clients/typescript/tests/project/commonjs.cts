import { Outboard, OutboardError } from "outboard-sdk";

async function main(): Promise<void> {
  await using outboard = new Outboard();
  console.log((await outboard.health()).version);
  await outboard.getSession("ses_0").catch((error) => console.log(error instanceof OutboardError));
}

main();
