// Runs before each page's own scripts.
{
  // A real dialog stops the page, and with it every tool. The console outlives a navigation.
  const log = console.debug;
  for (const [type, answer] of [["alert"], ["confirm", false], ["prompt", null]]) {
    window[type] = (message = "") => {
      log(`outboard-dialog ${type} ${String(message).slice(0, 300).toWellFormed()}`);
      return answer;
    };
  }
  // Links stay in their tab, so that going back returns from them.
  const stay = (event) => {
    const link = event.composedPath().find((node) => node.matches?.("a, form"));
    if (link?.target === "_blank") link.target = "_top";
  };
  addEventListener("click", stay, true);
  addEventListener("submit", stay, true);
}
