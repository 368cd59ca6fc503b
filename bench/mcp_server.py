"""An MCP server on stdio. Its argument names a JSON file with the result for each method."""

import json
import sys
from pathlib import Path

HANDSHAKE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "big", "version": "1"},
}


def main() -> None:
    results = {"initialize": HANDSHAKE, **json.loads(Path(sys.argv[1]).read_text())}
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        if request["method"] in results:
            reply["result"] = results[request["method"]]
        else:
            reply["error"] = {"code": -32601, "message": "no such method"}
        print(json.dumps(reply, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
