"""Checks messages against the schema that the reference generates at test time."""

import functools
import json
import os
import subprocess

import jsonschema_rs

from tests.support.programs import CODEX, offline

_BUNDLE = "urn:protocol"
# The schema ties a method to its params. Its result has the same name with "Response", or this.
RESULTS = {
    "externalAgentConfig/import/readHistories": "ExternalAgentConfigImportHistoriesReadResponse",
    "config/value/write": "ConfigWriteResponse",
    "config/batchWrite": "ConfigWriteResponse",
    "configRequirements/read": "ConfigRequirementsReadResponse",
    "account/logout": "LogoutAccountResponse",
    "config/mcpServer/reload": "McpServerRefreshResponse",
}


class Schema:
    def __init__(self, folder, codex=CODEX):
        def run(*arguments):
            env = {"HOME": str(folder), "CODEX_HOME": str(folder), "PATH": os.environ["PATH"]}
            command = offline(codex, *arguments)
            return subprocess.run(command, env=env, check=True, capture_output=True, text=True)

        self.version = run("--version").stdout.split()[-1]
        run("app-server", "generate-json-schema", "--experimental", "--out", folder)
        bundle = json.loads((folder / "codex_app_server_protocol.schemas.json").read_text())
        self.definitions = bundle["definitions"]
        self.requests = self._params_by_method("ClientRequest")
        self._sent = self._params_by_method("ServerNotification")
        self._sent |= self._params_by_method("ServerRequest")

    def _params_by_method(self, union):
        return {
            variant["properties"]["method"]["enum"][0]: variant["properties"].get("params", {})
            for variant in self.definitions[union]["oneOf"]
        }

    @functools.cached_property
    def _registry(self):
        bundle = {"definitions": self.definitions}
        return jsonschema_rs.Registry([(_BUNDLE, bundle)], draft=jsonschema_rs.Draft7)

    @functools.cache  # noqa: B019 (one schema lives for the whole run)
    def _validator(self, reference):
        return jsonschema_rs.Draft7Validator({"$ref": _BUNDLE + reference}, registry=self._registry)

    def _problems(self, method, reference, value):
        validator = self._validator(reference)
        if validator.is_valid(value):
            return []
        error = next(validator.iter_errors(value))
        return [f"{method}: {error.instance_path}: {error.message[:1000]}"]

    def problems_in_message(self, message):
        """Of a notification or a request from the server."""
        method = message["method"]
        if method not in self._sent:
            return [f"{method} is not in the protocol"]
        return self._problems(method, self._sent[method]["$ref"], message["params"])

    def problems_in_result(self, method, result):
        if method not in self.requests:
            return []  # a test's own method
        if method in RESULTS:
            reference = f"#/definitions/v2/{RESULTS[method]}"
        else:
            params = self.requests[method]
            reference = params.get("anyOf", [params])[0]["$ref"].replace("Params", "Response")
        return self._problems(method, reference, result)
