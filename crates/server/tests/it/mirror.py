"""Answers each request with that request, and after an upgrade echoes whatever comes."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Mirror(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["upgrade"] == "websocket":
            self.send_response(101)
            self.send_header("connection", "upgrade")
            self.send_header("upgrade", "websocket")
            self.send_header("sec-websocket-accept", self.headers["sec-websocket-key"])
            self.end_headers()
            while received := self.rfile.read1():
                self.wfile.write(received)
            return
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.send_response(418)
        self.send_header("connection", "close")
        self.send_header("set-cookie", "seen=1")
        self.end_headers()
        self.wfile.write(f"{self.requestline}\n{self.headers}".encode() + body)
        if self.path == "/held":
            self.wfile.write(sys.stdin.readline().encode())

    do_PUT = do_GET


server = ThreadingHTTPServer(("127.0.0.1", 8000), Mirror)
print("listening", flush=True)
server.serve_forever()
