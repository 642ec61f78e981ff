"""A loopback chat-completions server, and a player that knows only what the prompt says."""

import json
import re
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MOVES = {"Left": (0, -1), "Down": (1, 0), "Right": (0, 1), "Up": (-1, 0)}


def read_tiles(text):
    """{(row, column): symbol}, from a turn's grid or from its coordinates."""
    if size := re.search(r"^Rows: (\d+)\. Columns: (\d+)\.", text):
        tiles = {(r, c): "_" for r in range(int(size[1])) for c in range(int(size[2]))}
        for symbol, places in re.findall(r"^(\S+): (\(.*\))$", text, re.MULTILINE):
            for r, c in re.findall(r"(\d+), (\d+)", places):
                tiles[int(r), int(c)] = symbol
    else:
        rows = [line.split("  ") for line in text.splitlines() if "  " in line]
        tiles = {(r, c): symbol for r, row in enumerate(rows) for c, symbol in enumerate(row)}
    return tiles


def route(text):
    """The shortest list of moves to a goal, by breadth-first search over the text."""
    tiles = read_tiles(text)
    start = next(place for place, symbol in tiles.items() if symbol == "P")
    if under := re.search(r"standing on (\S+)\.", text):
        tiles[start] = under[1]
    paths, queue = {start: []}, deque([start])
    while queue:
        here = queue.popleft()
        for name, (down, right) in MOVES.items():
            there = here[0] + down, here[1] + right
            symbol = tiles.get(there, "T")
            if symbol.startswith("W"):
                there = next(p for p, s in tiles.items() if s == symbol and p != there)
            if symbol == "G":
                return [*paths[here], name]
            if symbol not in ("T", "O") and there not in paths:
                paths[there] = [*paths[here], name]
                queue.append(there)
    return None


def completion(content, finish_reason="stop", usage=None, **fields):
    message = {"role": "assistant", "content": content, **fields}
    choice = {"index": 0, "finish_reason": finish_reason, "message": message}
    return 200, {"choices": [choice], "usage": usage}


def play_well(request):
    return completion(f"This looks safe.\n```{route(request['messages'][-1]['content'])[0]}```")


class ChatServer(ThreadingHTTPServer):
    """`answer(request)` gives (status, body) or (status, body, headers), or None to hang up."""

    request_queue_size = 256

    def __init__(self, answer=play_well):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls = 0
        self.closing = threading.Event()
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that time out or get killed are the point of the tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.calls += 1
            request |= {"call": self.server.calls, "key": self.headers["Authorization"]}
        path, _, request["query"] = self.path.partition("?")
        if path == "/v1/chat/completions":
            answer = self.server.answer(request)
        else:
            answer = 404, {"detail": "Not Found"}
        if answer is None:
            self.close_connection = True
            return
        status, body, *headers = answer
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | dict(*headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
