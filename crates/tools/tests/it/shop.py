"""A small shop, for the browser's tests. It serves on the sandbox's own loopback, so its port is free."""

import html
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

HOME = """<title>Shop</title><h1>Welcome</h1>
<form method=post action=/order><label>Name <input name=name></label>
<select name=size aria-label=Size><option>Small<option>Large</select><button>Send</button></form>
<a href=/about>About</a> <a href=/about target=_blank>Aside</a> <a href=/notes.txt download>Notes</a>
<button onclick="document.title = confirm('Really?') ? 'Gone' : 'Kept'">Delete</button>
<button onclick="alert('Saved')">Save</button> <button onclick="window.open('/popup')">Pop</button>
<canvas width=120 height=80></canvas>
<script>
const stock = {apples: 6 * 7};
document.querySelector("canvas").getContext("2d").fillRect(10, 10, 50, 50);
setTimeout(() => document.body.append("Fresh today"), 300);
</script>"""

PAGES = {
    "/": HOME,
    "/about": "<title>About</title><h1>Since 1999</h1><button onclick='document.title=1'>Send</button>",
    "/popup": "<title>Popup</title><button onclick=\"confirm('Leave?')\">Ask</button>",
    "/asks": "<title>Asks</title><script>prompt('Who?')</script>Loaded",
    "/long": "<title>Long</title>" + "".join(f"<p><a href=/{n}>Item number {n} of many</a>" for n in range(1000)),
    "/strict": "<title>Strict</title><meta http-equiv=Content-Security-Policy content=\"default-src 'none'\">",
}

released = threading.Event()


def png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes((width + 1) * height))) + chunk(b"IEND", b"")
    )


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/never":
            threading.Event().wait()
        elif self.path == "/receipt.png" and "member=yes" in self.headers.get("Cookie", ""):
            self.answer(200, "image/png", png(33, 21))
        elif self.path == "/receipt.png":
            self.answer(403, "text/plain", b"Members only")
        elif self.path == "/held.png" and "Origin" not in self.headers:
            open("/tmp/held", "w").close()
            released.wait()
            self.answer(200, "image/png", png(1, 1))
        elif self.path == "/release":
            released.set()
            self.answer(200, "text/plain", b"")
        elif self.path == "/logo.svg":
            self.answer(200, "image/svg+xml", b'<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"/>')
        elif self.path == "/huge.png":
            self.answer(200, "image/png", png(1, 1) + bytes(17 << 20))
        elif self.path == "/notes.txt":
            self.answer(200, "text/plain", self.headers.get("Cookie", "").encode())
        else:
            self.answer(200 if self.path in PAGES else 404, "text/html", PAGES.get(self.path, "Missing").encode())

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        order = html.escape(f"{form['size'][0]} for {form.get('name', ['nobody'])[0]}")
        self.answer(200, "text/html; charset=utf-8", f"<title>Thanks</title><h1>{order}</h1>".encode(), member=True)

    def answer(self, status, kind, body, member=False):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if member:
            self.send_header("Set-Cookie", "member=yes; HttpOnly")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 8000), Shop)
open("/tmp/serving", "w").close()
server.serve_forever()
