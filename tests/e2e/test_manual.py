"""--help, the manual page and the completions, in the programs that read them."""

import os
import re
import shutil
import subprocess

import pytest
from harness import GPUTRACE, skip_or_fail

BASH = """
source <("$GPUTRACE" completions bash)
read -ra COMP_WORDS <<<"$LINE."
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
COMP_WORDS[-1]=${COMP_WORDS[-1]%.}
_gputrace
printf '%s\\n' "${COMPREPLY[@]}"
"""
FISH = '"$GPUTRACE" completions fish | source; complete -C "$LINE"'
# zsh completes only at a prompt, so this types at one and prints the line that results.
ZSH = """
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'autoload compinit; compinit -u; source <($GPUTRACE completions zsh)'
zpty -w shell 'gputrace() { print "ran:" "$@" ":ran" }'
zpty -w shell "$LINE"$'\\t'
zpty -r shell output '*ran: * :ran*'
print -r -- ${${output##*ran: }% :ran*}
"""


def run(*command, **options):
    if not shutil.which(command[0]):
        skip_or_fail(f"{command[0]} is not installed")
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def helps():
    top = run(GPUTRACE, "--help")
    commands = re.findall(r"^  ([a-z]+) ", top.split("Subcommands:")[1].split("\n\n")[0], re.M)
    assert {"snapshot", "diagnose", "agent"} <= set(commands)
    return {"": top} | {command: run(GPUTRACE, command, "--help") for command in commands}


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))


def test_every_command_has_examples_that_use_its_own_options(helps):
    for command, text in helps.items():
        options, examples = text.split("Examples:")
        assert f"gputrace {command}".strip() in examples
        for used, rest in re.findall(r"gputrace ([a-z]*)([^|\n]*)", examples):
            assert flags(rest) <= flags(helps[used].split("Examples:")[0])
        assert "--help" in options


def test_the_manual_page_renders_and_has_every_option(helps):
    env = {**os.environ, "MANWIDTH": "120", "LC_ALL": "C.UTF-8"}
    page = run(
        "groff",
        "-man",
        "-ww",
        "-Tutf8",
        "-P-cbou",
        "-rLL=120n",
        input=run(GPUTRACE, "man"),
        env=env,
    )
    for command, text in helps.items():
        assert f"gputrace {command}" in page
        assert flags(text) <= flags(page)


@pytest.mark.parametrize(
    "shell, script", [("bash", BASH), ("fish", FISH), ("zsh", ZSH)], ids=["bash", "fish", "zsh"]
)
def test_completes_commands_options_and_files(shell, script, tmp_path):
    (tmp_path / "saved-report.json").touch()
    for line, expected in [
        ("gputrace snap", "snapshot"),
        ("gputrace --stuck-", "--stuck-after"),
        ("gputrace agent --state-d", "--state-dir"),
        ("gputrace completions z", "zsh"),
        ("gputrace diagnose saved", "saved-report.json"),
        ("gputrace snapshot -o saved", "saved-report.json"),
    ]:
        path = f"{GPUTRACE.parent}:{os.environ['PATH']}"
        env = {"PATH": path, "HOME": tmp_path, "TERM": "xterm", "GPUTRACE": GPUTRACE, "LINE": line}
        offered = run(shell, "-c", script, env=env, cwd=tmp_path)
        assert expected in offered.replace("=", " ").split(), line
