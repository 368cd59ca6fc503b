from tests.clients.protocol_page import COMMAND, PAGE, render


def test_the_protocol_page_is_current():
    assert PAGE.read_text() == render(), f"docs/protocol.md is stale: run `{COMMAND}`"


def test_the_page_lists_a_reason_that_is_given_by_keyword():
    assert "`portNotForwarded`" in render()
