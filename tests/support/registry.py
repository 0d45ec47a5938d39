"""A stand-in for Confluent's Schema Registry, which cannot be installed from a package registry.

It follows the documented REST interface, and has Apache Avro's own checker judge compatibility. It prints two
ports: a plain one, and one with TLS under the certificate and key in the file that its argument names.
It takes only the user `reader` with the password `p@ss:word`, or the token `secret-token`.
`PUT /outage` makes it answer 503 until `DELETE /outage`.
"""

import base64
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from avro.schema import parse

Json = dict[str, Any]

CREDENTIALS = ["Basic " + base64.b64encode(b"reader:p@ss:word").decode(), "Bearer secret-token"]
NO_SUBJECT = (404, {"error_code": 40401, "message": "Subject not found."})
NO_VERSION = (404, {"error_code": 40402, "message": "Version not found."})
NO_SCHEMA = (404, {"error_code": 40403, "message": "Schema not found"})


class Registry:
    def __init__(self) -> None:
        self.schemas: list[Json] = []
        self.subjects: dict[str, list[int]] = {}
        self.modes: dict[str, str] = {}
        self.is_down = False

    def answer(self, method: str, path: list[str], body: Json) -> tuple[int, object]:
        match method, path:
            case _, ["outage"]:
                self.is_down = method == "PUT"
                return 200, {}
            case _ if self.is_down:
                return 503, {"error_code": 50302, "message": "Down"}
            case "GET", ["schemas", "ids", number]:
                return (200, self.schemas[int(number) - 1]) if 0 < int(number) <= len(self.schemas) else NO_SCHEMA
            case "PUT", ["config", subject]:
                self.modes[subject] = body["compatibility"]
                return 200, body
            case "POST", ["subjects", subject, "versions"]:
                return self.register(subject, body)
            case _, ["subjects", subject, *_] | ["compatibility", "subjects", subject, *_] if (
                subject not in self.subjects
            ):
                return NO_SUBJECT
            case "GET", ["subjects", subject, "versions"]:
                return 200, list(range(1, len(self.subjects[subject]) + 1))
            case "GET", ["subjects", subject, "versions", version]:
                count = len(self.subjects[subject])
                return self.version(subject, count if version == "latest" else int(version))
            case "POST", ["subjects", subject]:
                known = self.find(body)
                versions = self.subjects[subject]
                return self.version(subject, versions.index(known) + 1) if known in versions else NO_SCHEMA
            case "POST", ["compatibility", "subjects", subject, "versions", *_]:
                messages = self.incompatibilities(subject, body)
                return 200, {"is_compatible": not messages, "messages": messages}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def version(self, subject: str, version: int) -> tuple[int, Json]:
        if not 0 < version <= len(self.subjects[subject]):
            return NO_VERSION
        number = self.subjects[subject][version - 1]
        return 200, {"subject": subject, "version": version, "id": number, **self.schemas[number - 1]}

    def find(self, body: Json) -> int:
        """The id that the schema has, or would get."""
        known = [json.loads(stored["schema"]) for stored in [*self.schemas, body]]
        return known.index(known[-1]) + 1

    def register(self, subject: str, body: Json) -> tuple[int, Json]:
        number = self.find(body)
        if number not in self.subjects.get(subject, []):
            if messages := self.incompatibilities(subject, body):
                return 409, {"error_code": 409, "message": f"Schema is incompatible: {messages}"}
            if number > len(self.schemas):
                self.schemas.append({name: body[name] for name in ["schema", "references"] if body.get(name)})
            self.subjects.setdefault(subject, []).append(number)
        return 200, {"id": number}

    def incompatibilities(self, subject: str, body: Json) -> list[str]:
        """Only the modes BACKWARD, which is the default, and NONE are known."""
        if subject not in self.subjects or self.modes.get(subject) == "NONE":
            return []
        old = parse(self.schemas[self.subjects[subject][-1] - 1]["schema"])
        checker = ReaderWriterCompatibilityChecker()  # type: ignore[no-untyped-call]
        result = checker.get_compatibility(parse(body["schema"]), old)
        return [] if result.compatibility == SchemaCompatibilityType.compatible else sorted(result.messages)


class Handler(BaseHTTPRequestHandler):
    registry = Registry()

    def handle_any(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        path = [unquote(part) for part in urlsplit(self.path).path.split("/") if part]
        answer: object
        status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        if self.headers["Authorization"] in CREDENTIALS:
            status, answer = self.registry.answer(self.command, path, body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    plain, secure = (HTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    threading.Thread(target=secure.serve_forever, daemon=True).start()
    print(plain.server_port, secure.server_port, flush=True)
    plain.serve_forever()
