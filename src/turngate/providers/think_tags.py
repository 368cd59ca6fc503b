"""Thinking that a model writes into its text, between tags, where no server has parsed it out."""

import re

from turngate.regex import lazy_regex

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<reasoning>": "</reasoning>",
    "<|channel>thought": "<channel|>",
    "◁think▷": "◁/think▷",
}
_OPENING = lazy_regex("|".join(map(re.escape, TAGS)))
_ANY_TAG = lazy_regex("|".join(map(re.escape, [*TAGS, *TAGS.values()])))
_MOST_HELD = 64


class ThinkTags:
    """Tells thinking from the answer in one message, however the tags are split over fragments.

    Only a tag that comes before all of the answer opens thinking. A later one is a quotation.
    """

    def __init__(self) -> None:
        self.in_answer = False
        """Whether the answer has begun. From then on, fragments need not be fed."""
        self.opening: str | None = None
        """The tag that opened the latest thinking."""
        self.is_open = False
        self._held = ""

    def feed(self, fragment: str, *, last: bool = False) -> tuple[str, str]:
        """The thinking and the answer that are certain by now."""
        text = self._held + fragment
        self._held = ""
        thinking = ""
        while True:
            if self.opening and self.is_open:
                closing = TAGS[self.opening]
                before, closed, text = text.partition(closing)
                if not closed:
                    start = before.rfind(closing[0], -len(closing))
                    if not last and start >= 0 and closing.startswith(before[start:]):
                        self._held = before[start:]
                    return thinking + before.removesuffix(self._held), ""
                thinking += before
                self.is_open = False
            bare = text.lstrip()
            if not (found := _OPENING.match(bare)):
                break
            self.opening = found[0]
            self.is_open = True
            text = bare[found.end() :]
        answer = bare if self.opening else text
        if not last and len(answer) < _MOST_HELD and any(tag.startswith(bare) for tag in TAGS):
            self._held = answer
            return thinking, ""
        self.in_answer = True
        return thinking, answer


def split_at_lone_closing(text: str) -> tuple[str, str]:
    """The thinking and the answer, where a chat template has written the opening tag itself."""
    # Both are much quicker than the pattern, and the search for one character is quickest.
    has_closing = any(tag[0] in text and tag in text for tag in TAGS.values())
    found = _ANY_TAG.search(text) if has_closing else None
    if not found or found[0] in TAGS:
        return "", text
    before = text[: found.start()]
    line = before.rpartition("\n")[2]
    in_quotes = before.count("```") % 2 or line.count("`") % 2 or line.count('"') % 2
    if in_quotes or line.endswith((" ", "'", "(", "*", "“", "|")):
        return "", text
    return before, text[found.end() :].lstrip()
