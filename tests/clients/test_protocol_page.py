from tests.clients.protocol_page import COMMAND, PAGE, render
from turngate.methods import FAMILIES
from turngate.rpc.registry import Registry


def test_the_protocol_page_is_current(schema):
    assert PAGE.read_text() == render(schema), f"docs/protocol.md is stale: run `{COMMAND}`"


def test_a_method_is_the_protocols_or_has_our_prefix(schema):
    names = {method.name for method in Registry(FAMILIES)} - schema.requests.keys()
    assert [name for name in names if not name.startswith("turngate/")] == []
