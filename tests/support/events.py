"""What must hold for the events of any client that was subscribed from a turn's start."""

from collections import defaultdict


def assert_well_formed(messages, finished=True):
    """Each turn and item ends once, items before their turn, and deltas add up to their text."""
    turns, items, texts = set(), {}, defaultdict(str)
    for message in messages:
        params = message.get("params")
        match message.get("method"):
            case "turn/started":
                assert params["turn"]["id"] not in turns
                turns.add(params["turn"]["id"])
            case "item/started":
                assert params["item"]["id"] not in items
                items[params["item"]["id"]] = params
            case "item/agentMessage/delta" if params["turnId"] in turns:
                assert params["itemId"] in items
                texts[params["itemId"]] += params["delta"]
            case "item/completed" if params["turnId"] in turns or params["item"]["id"] in items:
                item = items.pop(params["item"]["id"])["item"] | params["item"]
                assert item.get("status") != "inProgress"
                if item["type"] == "agentMessage" and item["id"] in texts:
                    assert texts.pop(item["id"]) == item["text"]
            case "turn/completed":
                turns.discard(params["turn"]["id"])
                left = [
                    each["item"]
                    for each in items.values()
                    if each["turnId"] == params["turn"]["id"]
                ]
                assert [item for item in left if item["type"] != "commandExecution"] == []
    if finished:
        assert (turns, items) == (set(), {})


def outline(messages):
    """Events in short: `+kind` and `-kind` for items, `S:type` for status, else the method."""
    names = []
    for message in messages:
        method, params = message.get("method", "reply"), message.get("params")
        if method in ("item/started", "item/completed"):
            method = ("+" if method == "item/started" else "-") + params["item"]["type"]
        elif method == "thread/status/changed":
            status = params["status"]
            method = "S:" + "".join(status.get("activeFlags") or [status["type"]])
        if names[-1:] != [method] or "elta" not in method:
            names.append(method)
    return names


def texts(turns):
    """What was said in each turn of a history."""
    return [
        [
            item["content"][0]["text"] if item["type"] == "userMessage" else item["text"]
            for item in turn["items"]
            if item["type"] in ("userMessage", "agentMessage")
        ]
        for turn in turns
    ]
