"""One local server that answers as GDC, Google Drive, Kaggle and Zenodo do, with faults on demand."""

import base64
import hashlib
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from cleanslide.data.downloads import transfer


def md5(content):
    return hashlib.md5(content).hexdigest()


class Hosts(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.gdc = {}  # By id: a name and content.
        self.drive = {}  # By name.
        self.zenodo = {}  # By record, and then by name.
        self.kaggle = b""
        self.faults = defaultdict(list)  # By the last part of a file's address: what its next requests meet.
        self.sent = []  # For each request of a file: that name, and the range asked for.


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body, kind="application/json", length=None, **headers):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        try:
            self.wfile.write(body)
        except ConnectionError:
            self.close_connection = True

    def send_file(self, name, content, **headers):
        faults, asked = self.server.faults[name], self.headers["Range"]
        fault = faults.pop(0) if faults else ""
        self.server.sent.append((name, asked))
        if isinstance(fault, int):
            return self.answer(fault, {"message": "Not available"})
        start = int(asked[6:-1]) if asked and "whole" not in fault else 0
        if start:
            start = 0 if "misplaced" in fault else start
            headers["Content_Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        body = bytes(len(content))[start:] if "damaged" in fault else content[start:]
        status, sent = 206 if "Content_Range" in headers else 200, body[: len(body) // 2] if "cut" in fault else body
        return self.answer(status, sent, "application/octet-stream", len(body), **headers)

    def do_GET(self):
        hosts, address = self.server, urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        match address.path.strip("/").split("/"):
            case ["api.gdc.cancer.gov", "data", key] if key in hosts.gdc:
                self.send_file(key, hosts.gdc[key][1])
            case ["api.gdc.cancer.gov", "files"]:
                wanted = json.loads(query["filters"])["content"]["value"]
                hits = [{"file_id": key, "md5sum": md5(c)} for key, (name, c) in hosts.gdc.items() if name == wanted]
                self.answer(200, {"data": {"hits": hits}})
            case ["drive.google.com", "embeddedfolderview"]:
                link = '<a href="https://drive.google.com/file/d/{}/view">{}</a>'
                links = "".join(link.format(md5(name.encode()), name) for name in hosts.drive)
                self.answer(200, f"<html><head><title>Masks</title></head>{links}</html>".encode(), "text/html")
            case ["drive.google.com", "uc"]:
                (name,) = (name for name in hosts.drive if md5(name.encode()) == query["id"])
                self.send_file(name, hosts.drive[name], Content_Disposition=f'attachment; filename="{name}"')
            case ["zenodo.org", "api", "records", record] if record in hosts.zenodo:
                link = f"https://zenodo.org/api/records/{record}/files/{{}}/content"
                files = [
                    {"key": name, "size": len(c), "checksum": f"md5:{md5(c)}", "links": {"self": link.format(name)}}
                    for name, c in hosts.zenodo[record].items()
                ]
                self.answer(200, {"files": files, "metadata": {"license": {"id": "cc-by-4.0"}}})
            case ["zenodo.org", "api", "records", record, "files", name, "content"]:
                self.send_file(name, hosts.zenodo[record][name])
            case ["storage.googleapis.com", name]:
                sum_ = base64.b64encode(hashlib.md5(hosts.kaggle).digest()).decode()
                self.send_file(name, hosts.kaggle, x_goog_hash=f"crc32c=AAAAAA==,md5={sum_}")
            case _:
                self.answer(404, {"message": "Not found"})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer token":
            self.answer(401, {"code": 401, "message": "Unauthenticated"})
        elif self.path.endswith("/GetDataset"):
            self.answer(200, {"currentVersionNumber": 3, "totalBytes": len(self.server.kaggle), "licenseName": "Other"})
        else:
            self.answer(302, b"", "text/plain", Location="https://storage.googleapis.com/archive.zip?signature=secret")


@pytest.fixture
def hosts(monkeypatch):
    """Every request that the libraries make goes to the local server, with its host as the path's first part."""
    server, send = Hosts(), requests.adapters.HTTPAdapter.send

    def rerouted(adapter, request, **options):
        local = request.copy()
        local.url = f"http://127.0.0.1:{server.server_port}/{request.url.split('://')[1]}"
        try:
            response = send(adapter, local, **options | {"proxies": {}})
        except requests.RequestException as error:
            error.request = request
            raise
        response.url, response.request = request.url, request
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", rerouted)
    monkeypatch.setattr(transfer, "PAUSE_S", 0)
    monkeypatch.setenv("KAGGLE_API_TOKEN", "token")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
