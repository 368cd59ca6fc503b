import pytest

from turngate.cli.question_text import question_text
from turngate.protocol.questions import CommandApproval, FileChangeApproval


@pytest.mark.parametrize(
    ("more", "title"),
    [
        ({}, "Run this command in /a\\nb?"),
        ({"networkApprovalContext": {"host": "a.test"}}, "Let this command reach a.test?"),
        ({"kind": "writeStdin"}, "Type this into a running command?"),
    ],
)
def test_a_question_says_what_a_yes_allows_and_marks_each_line_of_the_models(more, title):
    params = {"cwd": "/a\nb", "command": "ls\n\nrm x", "reason": "one\ntwo", **more}
    assert question_text(CommandApproval.method, params, []).splitlines() == [
        *("Reason:", "  | one", "  | two"),
        *(title, "  | ls", "  | ", "  | rm x"),
    ]


def test_a_files_name_cannot_pass_for_another_file_of_the_patch():
    change = {"path": "a:\nAdd b", "kind": {"type": "delete"}, "diff": "old\n"}
    shown = question_text(FileChangeApproval.method, {}, [change])
    assert shown == "Apply these changes?\n  | Delete a:\\nAdd b:\n  | old"
