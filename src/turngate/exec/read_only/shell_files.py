"""Finds the files that a shell script sources, runs or reads, without running it. It blocks."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from turngate.exec import disk
from turngate.exec.disk import read_settings, until_changed
from turngate.exec.looks import look
from turngate.exec.tree_index import project_index
from turngate.regex import lazy_regex
from turngate.user_home import expand_home

# In quotes with a variable, a space belongs to the name unless another path or command follows.
_QUOTED = r"""(?:"[^"\n$]*+"|'[^'\n]*+'|"(?:[^"\s;&|()]|[ ](?![$~/]))*+")"""
_SUBSTITUTION = r"\$\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*+\))*+\))*+\)"
_WORD = rf"(?:{_SUBSTITUTION}|{_QUOTED}|\\ |[^\s;&|()<>])++"
_STATEMENT = lazy_regex(
    rf"(?<![^\s;&|({{])(?:\#.*|(?:source|\\?\.)[ \t]++(?P<file>{_WORD})"
    rf"|cd[ \t]++(?P<folder>{_WORD})|(?P<array>f?path)\+?=\((?P<items>[^()]*+)\)"
    rf"|(?P<name>\w++)=(?P<value>{_WORD})|for[ \t]++(?P<loop>\w++)[ \t]++in(?P<list>[^;\n]*+))"
)
_READ = lazy_regex(
    r"(?:\$\([ \t]*+(?:(?:/\S*/)?cat[ \t]|<)|\bread [\w -]{1,80}<)"
    r"""[ \t]*+((?:"[^"\n]++"|'[^'\n]++'|\\ |[^\s;&|()<>`])++)"""
)
_RUN = lazy_regex(
    r"(?:^|(?<!>)[;&|(`]|\b(?:if|then|else|do|exec|command|nohup|(?:ba|z)?sh|python3?|node)[ \t])"
    rf"""[ \t]*+(?:\w++=[^\s"'$]*+[ \t]++)*+(?=["']?(?:[~/]|\$[\w{{]))({_WORD})""",
    re.MULTILINE,
)
_NO_COMMAND = lazy_regex(r"\w=\([^()]*+\)|\\\n")
_NO_PROGRAM = lazy_regex(r"\*|^/(?:usr|etc|dev)/")
"""A pattern of a `case`, or what lies where no command writes."""
_READ_EACH = r"\| *+while ++(?:IFS=\S*+ ++)?read(?: ++-\w++| ++'')*+ ++(\w++)"
_RESPELLINGS = {
    r"[\0\1\ufeff]": "",
    r"`([^`\n]*+)`": r"$(\1)",
    r"\$BASH_SOURCE\b": "${0}",
    r"(?<=\$\{)(?:BASH_SOURCE(?:\[0\])?|\(%\):-%[Nx]|\$\{\(%\):-%[Nx]\})": "0",
    r"""(?<!\S):[ \t]++"?\$\{(\w++):?=((?:[^{}\n]|\{\w++\})*+)\}"?""": r"\1=\2",
    r"""\b(\w++)=("?)\$\{?\1\}?:(?![-=])""": r"\1=\2",  # a variable keeps all its values anyway
    r"\bset ++path *+= *+\(": "path=(",
    r"\bset(?: ++-[\w-]++)*+ ++(?:PATH|fish_user_paths) ++([^;()\n]*+)": r"path=(\1)",
    r"\bset(?:env)?(?: ++-[\w-]++)*+ ++(\w++) ++": r"\1=",
    r"\bfor ++(\w++) ++\(((?:[^()\n]|\([^()\n]*+\))*+)\)": r"for \1 in \2;",
    r"\bfish_add_path(?: ++-[\w-]++)*+ ++(.*)": r"path=(\1)",
    rf"\b((?:find|ls) [^|;\n]{{1,400}}+)(?:\| *+sort[\w -]*+)?{_READ_EACH}": r"for \2 in $(\1);",
    rf"(?<= in )\$\(find(?: ++-[HLP])? ++({_WORD})[^()\n]*+\)": r"\1/*",
    r"(?<= in )\$\(ls(?: ++-\w++)*+ ++([^()|*\s]*+\*[^()|\s]*+)[^()\n]*+\)": r"\1",
}
"""Other ways, in any shell, to write a substitution, the script's path, an assignment or a loop."""
_FISH_PATHS = lazy_regex(r"^SETUVAR (?:--\w++ )*+fish_user_paths:(.*)", re.MULTILINE)
"""Where fish keeps the folders that were given to `fish_add_path` at its prompt."""
_OWN_PATH = lazy_regex(r"\$0|\$\{0(?::?-[^{}]*+)?\}")
_PATH_COMMAND = lazy_regex(
    r"\$\( *+(?:builtin |command )?(dirname|realpath|readlink|cd)(?: ++-[\w-]*+)*+ ++"
    r"([^()&;|>]*?)(?: *+(?:(?<= )\d>|[&;|>])[^()]*+| *+)\)"
)
_MODIFIED = lazy_regex(r"\$\{(\w++)(%/\*?|(?::[aAPh])++)\}")
_UP = "/\0"
"""Takes the last name off a path. Unlike `/..`, it does so after a file or a link too."""
_OUTPUT = "\1"
"""Stands for what a program prints."""
_LAST_NAME = lazy_regex(f"/[^/\0{_OUTPUT}]++/*{_UP}")
_ZSH_FILES = (".zprofile", ".zshrc", ".zlogin", ".zlogout")
_EXPANSION = lazy_regex(r"\$(?:(\w+)|\{(\w+)(?::?[-=]((?:[^{}]|\{\w+\})*))?\}|\([^()]*\))")
_BRACES = lazy_regex(r"(?<!\$)\{([^{}]*,[^{}]*)\}")
_PATH_START = r"(~|\$HOME|\$\{HOME\}|(?!/usr/|/etc/|/dev/))"
_FULL_PATH = lazy_regex(rf"(?<![\w.$}}/~-]){_PATH_START}(/(?:[\w./@+-]|\\ )++)")
_QUOTED_PATH = lazy_regex(rf"""["']{_PATH_START}(/[\w./@+ -]++)(?=["'])""")
_NOT_RUN = lazy_regex(r"^[ \t]*+(?:#|alias ).*", re.MULTILINE)
SCRIPT_NAME = lazy_regex(r"\.(?:py|[cm]?[jt]s|(?:ba|z)?sh|rb|pl|php|lua|jar)$")
_VERBS = (".", "<", ":", "!")
"""Stand for the fields of `Uses`."""
_MOST_FILES = 200
_MOST_VALUES = 32

Variables = dict[str, list[str]]


class Uses(NamedTuple):
    """The paths that some scripts use, directly or not and under whatever condition.

    They need not exist. A pattern is given as it is, and as each file that fits it.
    """

    sourced: list[str]
    read: list[str]
    """The files that they take a value from, as in `TOKEN=$(cat file)`."""
    searched: list[str]
    """The folders in which they make the shell look for programs and functions."""
    invoked: list[str]
    """What stands as a command."""
    named: Variables
    """The full paths that they put in each upper-case variable. The server may lack these."""


def uses(
    scripts: Iterable[str], environ: Mapping[str, str], home: str, projects: Sequence[str] = ()
) -> Uses:
    """What some scripts use. A script whose folder only a program tells is sought in `projects`."""
    variables: Variables = {"HOME": [home]}
    found = dict.fromkeys(_uses(scripts, variables, environ, projects))
    sourced, read, searched, run = ([path for v, path in found if v == verb] for verb in _VERBS)
    invoked = [path for path in run if "*" not in path and not disk.isdir(path)]
    named = {
        name: paths
        for name, values in variables.items()
        if name.isupper() and (paths := [*filter(os.path.isabs, _settled(values))])
    }
    return Uses(sourced, read, searched, invoked, named)


def scripts_run(scripts: Iterable[str], home: str) -> list[str]:
    """The programs that these shell scripts name by a full path, directly or not."""
    found = list(scripts)
    given = len(found)
    for file in itertools.islice(found, given + _MOST_FILES):
        found += [each for each in _existing(_full_paths(file), home) if each not in found]
    return found[given:]


def scripts_in(command: str, home: str) -> list[str]:
    """The programs that a command line names by a full path."""
    return _existing(_paths_in(command), home)


def _existing(paths: Iterable[str], home: str) -> list[str]:
    return list(filter(_is_program, (expand_home(path, home) for path in paths)))


@until_changed
def _is_program(path: str) -> bool:
    return disk.isfile(path) and bool(
        SCRIPT_NAME.search(path) or read_settings(path).startswith(("#!", "\x7fELF"))
    )


@until_changed
def _full_paths(script: str) -> list[str]:
    """The paths in a file, unless it is in another language than the shell's."""
    text = read_settings(script)
    if text.startswith("#!"):
        is_shell = "sh" in text.partition("\n")[0].rpartition("/")[2]
    else:
        is_shell = "\0" not in text and (script.endswith("sh") or not SCRIPT_NAME.search(script))
    return _paths_in(text) if is_shell else []


def _paths_in(text: str) -> list[str]:
    text = _NOT_RUN.sub("", text)
    found = _FULL_PATH.findall(re.sub("[\"']", "", text)) + _QUOTED_PATH.findall(text)
    found = [(home, _unquoted(path)) for home, path in found]
    return [*dict.fromkeys(f"~{path}" if home else path for home, path in found)][:_MOST_FILES]


def _uses(
    scripts: Iterable[str],
    variables: Variables,
    environ: Mapping[str, str],
    projects: Sequence[str],
) -> Iterator[tuple[str, str]]:
    """Each path that is used, after one of `_VERBS`. What is assigned goes into `variables`."""
    files = list(scripts)
    for file in itertools.islice(files, _MOST_FILES):
        for name, word in _statements(disk.realpath(file)):
            values = _values(word, variables, environ)
            if name not in _VERBS:
                known = variables.get(name, [environ[name]] if name in environ else [])
                variables[name] = list(dict.fromkeys([*known, *values]))[:_MOST_VALUES]
                continue
            folders = variables.get("cd", []) if name == "." else []
            written = [each for each in values if not each.startswith(_OUTPUT)]
            values += [os.path.join(folder, each) for folder in folders for each in written]
            told = [each for each in values if _OUTPUT in each] if name in (".", "!") else []
            values = [*_settled(values, whole_name=name == ".")]
            values += [path for each in told for path in _with_same_end(each, projects)]
            for path in filter(os.path.isabs, dict.fromkeys(values)):
                fitting = _glob(path) if "*" in path else [path]
                if name == ".":
                    files += [each for each in fitting if each not in files[:_MOST_FILES]]
                yield from ((name, each) for each in (path, *fitting))


def _with_same_end(path: str, projects: Sequence[str]) -> list[str]:
    """The projects' files or patterns that a path may mean, going by what follows an `_OUTPUT`."""
    end = os.path.normpath("/" + path.rpartition(_OUTPUT)[2].partition("/")[2])
    known = end.partition("*")[0].rpartition("/")[0] if "*" in end else end
    if not (name := os.path.basename(known)):
        return []
    found = (each for project in projects for each in project_index(project).named(name))
    fitting = (each + end.removeprefix(known) for each in found if each.endswith(known))
    return [each for each in fitting if (_glob(each) if "*" in end else disk.isfile(each))]


@look
def _glob(pattern: str) -> list[str]:
    return glob.glob(pattern)


def expand(word: str, variables: Variables, environ: Mapping[str, str]) -> list[str]:
    """The values that a word may have. `*` stands for an unknown part of its last name."""
    return [*_settled(_values(word, variables, environ))]


def _settled(values: list[str], whole_name: bool = False) -> Iterator[str]:
    """The values whose folder is known, with `*` for an `_OUTPUT` in a part of the last name."""
    for value in values:
        folder, _, name = value.rpartition("/")
        if _OUTPUT not in folder and (whole_name or name != _OUTPUT):
            yield value.replace(_OUTPUT, "*")


def _values(word: str, variables: Variables, environ: Mapping[str, str]) -> list[str]:
    """As `expand`, but with each `_OUTPUT` left in."""
    word = expand_home(word, "${HOME}")
    values = [""]
    done = 0
    for use in _EXPANSION.finditer(word):
        name = use[1] or use[2] or ""
        known = variables.get(name) or ([environ[name]] if environ.get(name) else [])
        known = [*known, *(_values(use[3], variables, environ) if use[3] else ())]
        known = known if name else [_OUTPUT]
        if not known and ("/" in word[use.end() :] or use[0] == word.rpartition("/")[2]):
            return []
        between = word[done : use.start()]
        values = [start + between + each for start in values for each in known or "*"]
        del values[_MOST_VALUES:]
        done = use.end()
    return [_gone_up(start + word[done:]) for start in values]


def _gone_up(path: str) -> str:
    while _UP in path and (shorter := _LAST_NAME.sub("", path)) != path:
        path = shorter
    return path.replace(_UP, "/..")


@until_changed
def _statements(real_path: str) -> list[tuple[str, str]]:
    """Each variable or `cd` with a word that it is given, and each path as in `_uses`."""
    found = []
    text = read_settings(real_path)
    for spelling, plain in _RESPELLINGS.items():
        text = re.sub(spelling, plain, text)
    for each in _STATEMENT.finditer(text):
        name = each["name"] or each["loop"] or ("cd" if each["folder"] else ".")
        given = each["file"] or each["value"] or each["list"] or each["folder"] or each["items"]
        words = re.findall(_WORD, given or "")
        if name == "PATH" or each["array"]:
            parts = (part for word in words for part in word.split(":"))
            # What the shell inherits is the server's own `PATH`, which programs.py sorts out.
            found += [(":", part) for part in parts if "/" in part]
        else:
            found += [(name, each) for word in words for each in _alternatives(word)]
        if name == "ZDOTDIR":  # zsh goes on with the files there
            found += [(".", f"$ZDOTDIR/{file}") for file in _ZSH_FILES]
    for escaped in _FISH_PATHS.findall(text):
        folders = escaped.encode(errors="replace").decode("unicode_escape", "replace")
        found += [(":", folder) for folder in folders.split("\x1e")]
    found += [("<", word) for word in _READ.findall(text)]
    commands = _RUN.findall(_NO_COMMAND.sub(" ", _NOT_RUN.sub("", text)))
    found += [("!", word) for word in dict.fromkeys(commands) if not _NO_PROGRAM.search(word)]
    return [(name, _as_path(_unquoted(word), real_path)) for name, word in found]


def _as_path(word: str, script: str) -> str:
    """A word of a script, with `$0`, `$(dirname x)`, `${x%/*}` and the like worked out."""

    def modified(use: re.Match[str]) -> str:
        return f"${{{use[1]}}}" + _UP * (use[2].count("h") + use[2].count("*"))

    word = _MODIFIED.sub(modified, word)
    while use := _PATH_COMMAND.search(word):  # the innermost first
        path = use[2] + _UP * (use[1] == "dirname")
        word = word[: use.start()] + path + word[use.end() :]
    return _OWN_PATH.sub(lambda _: script, word)


def _unquoted(word: str) -> str:
    return re.sub(r"""["']|\\(?= )""", "", word)


def _alternatives(word: str) -> list[str]:
    """The words that one with `{a,b}` in it stands for."""
    if not (braces := _BRACES.search(word)):
        return [word]
    return [word[: braces.start()] + each + word[braces.end() :] for each in braces[1].split(",")]
