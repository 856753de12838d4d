// What the tools run in a page.
({
  // An error that is worded for the model.
  refusal: (why) => new Error(`outboard: ${why}`),

  // Refs belong to one document at one address.
  markSeen() {
    window[Symbol.for("outboard.seen")] = location.href;
  },

  requireSeen() {
    if (window[Symbol.for("outboard.seen")] !== location.href) throw this.refusal("stale");
  },

  // Long enough for a click to have begun its navigation, or a framework to have drawn.
  pause: () => new Promise((resolve) => setTimeout(resolve, 100)),

  async describe(waitMs) {
    if (document.readyState !== "complete") {
      await new Promise((resolve) => {
        addEventListener("load", () => setTimeout(resolve));
        setTimeout(resolve, waitMs);
      });
    }
    return {
      url: location.href.slice(0, 2000),
      title: document.title.slice(0, 2000).toWellFormed(),
      status: performance.getEntriesByType("navigation")[0]?.responseStatus ?? 0,
      loading: document.readyState !== "complete",
      seen: window[Symbol.for("outboard.seen")] === location.href,
      top: Math.max(0, Math.round(scrollY)),
      shown: innerHeight,
      height: document.documentElement?.scrollHeight ?? 0,
    };
  },

  // agent-browser also takes selectors that are not CSS.
  countMatches(selector) {
    try {
      return { matches: document.querySelectorAll(selector).length };
    } catch {
      return {};
    }
  },

  // A window that a page has opened has no history to go back in.
  leavePopup() {
    if (!opener || history.length > 1) return;
    close();
    throw this.refusal("left");
  },

  // Takes an expression, statements that end in one, or the body of an async function.
  async evaluate(source, timeoutMs) {
    const AsyncFunction = (async () => {}).constructor;
    // biome-ignore lint/security/noGlobalEval: running the model's script is this tool's job
    const inGlobalScope = globalThis.eval;
    const compile = () => {
      try {
        return AsyncFunction(`return (${source.trimEnd().replace(/;$/, "")}\n)`);
      } catch {}
      try {
        inGlobalScope(`throw 0;${source}`);
      } catch (thrown) {
        if (thrown === 0) return () => inGlobalScope(source);
      }
      return AsyncFunction(source);
    };
    const late = new Promise((_, reject) => {
      const why = `The script's promise had not settled after ${timeoutMs / 1000} s.`;
      setTimeout(reject, timeoutMs, this.refusal(why));
    });
    // Only an Error's text gets back to the caller.
    const value = await Promise.race([(async () => compile()())(), late]).catch((thrown) => {
      throw thrown instanceof Error ? thrown : new Error(JSON.stringify(thrown));
    });
    const plain = (_, item) => {
      if (item instanceof Node) return item.outerHTML ?? item.textContent;
      if (typeof item === "bigint" || item instanceof Error) return String(item);
      const isList = [Map, Set, NodeList, HTMLCollection].some((kind) => item instanceof kind);
      return isList ? [...item] : item;
    };
    const top = plain("", value);
    const text = typeof top === "object" ? JSON.stringify(top, plain) : String(top);
    return { text: text.slice(0, 40000).toWellFormed(), length: text.length };
  },

  // A page's security policy may forbid fetching even a data URL.
  decode(url) {
    const [, type, base64, data] = /^data:([^,]*?)(;base64)?,([^#]*)/is.exec(url);
    const text = data.replace(/%([0-9a-f]{2})/gi, (_, hex) =>
      String.fromCharCode(Number.parseInt(hex, 16)),
    );
    const bytes = Uint8Array.from(base64 ? atob(text) : text, (char) => char.charCodeAt(0));
    return new Response(bytes, { headers: { "content-type": type } });
  },

  // `address` is null in a tab that shows the image itself.
  async fetchImage(address, timeoutMs) {
    const MOST_BYTES = 16 << 20;
    const url = address === null ? location.href : URL.parse(address, document.baseURI)?.href;
    if (!/^(https?|data|blob):/.test(url)) {
      throw this.refusal(
        "That is no http, https, data or blob URL, nor one relative to an open page.",
      );
    }
    const signal = AbortSignal.timeout(timeoutMs);
    const parts = [];
    let response;
    try {
      response = url.startsWith("data:")
        ? this.decode(url)
        : await fetch(url, { credentials: "include", signal });
      for (let size = 0, reader = response.body?.getReader(); reader && response.ok; ) {
        const { done, value } = await reader.read();
        if (done) break;
        size += value.length;
        if (size > MOST_BYTES) {
          await reader.cancel();
          throw this.refusal("The file is over 16 MiB. Look for a smaller version of it.");
        }
        parts.push(value);
      }
    } catch (error) {
      if (signal.aborted)
        throw this.refusal(`The image had not arrived after ${timeoutMs / 1000} s.`);
      if (error.message.startsWith("outboard: ")) throw error;
      // The page may not read another site's files, but a tab of their own may.
      if (address !== null && url.startsWith("http")) return { elsewhere: url };
      throw this.refusal(
        "The page could not read that URL. Its security policy may forbid that, and a blob URL " +
          "works only on the page that made it. Use browser_screenshot.",
      );
    }
    if (!response.ok)
      throw this.refusal(`The server answered HTTP ${response.status}, not with an image.`);

    const type = response.headers.get("content-type")?.split(";")[0] ?? "";
    let file = new Blob(parts, { type });
    let shrunk;
    const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
    if (!/^(\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP)/s.test(start)) {
      // SVG, AVIF and the like, which the browser can draw and a model cannot read.
      const image = document.createElementNS("http://www.w3.org/1999/xhtml", "img");
      image.src = URL.createObjectURL(file);
      await image.decode().catch(() => {
        const what = `${type.slice(0, 80) || "a file"} of ${file.size} bytes`;
        throw this.refusal(`That URL gives ${what}, not an image. For a page, use browser_open.`);
      });
      const scale = Math.min(1, 2000 / Math.max(image.width, image.height));
      const [width, height] = [image.width, image.height].map(
        (side) => Math.ceil(side * scale) || 1,
      );
      if (scale < 1) shrunk = `${image.width}x${image.height} to ${width}x${height}`;
      const canvas = new OffscreenCanvas(width, height);
      canvas.getContext("2d").drawImage(image, 0, 0, width, height);
      file = await canvas.convertToBlob();
    }
    const reader = new FileReader();
    await new Promise((resolve) => {
      reader.onloadend = resolve;
      reader.readAsDataURL(file);
    });
    return { base64: reader.result.slice(reader.result.lastIndexOf(",") + 1), shrunk };
  },
});
