"""The real Codex and Gemini CLI run against a scripted model, under the hooks that `init` wrote."""

import json

from support.agent_samples import data_of
from support.cli import eventually, keelmark, keelmark_json
from support.ledgers import check
from support.outside import tool
from support.rigs import codex, gemini

PATCH = "*** Begin Patch\n*** Update File: a.txt\n*** Move to: b.txt\n@@\n one\n-two\n+2\n*** End Patch"
SHELL_PATCH = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: z.txt\n+hi\n*** End Patch\nEOF"
WAITS_FOR_GO = "until [ -e go ]; do sleep 0.05; done; echo late"


def step(name, given, **more):
    return {"calls": [{"name": name, "input": given, **more}]}


def script(tool_name, given):
    return step("exec", f"text(await tools.{tool_name}({json.dumps(given)}));")


def settled(store):
    """Waits for the work that the last hook started. Nothing here runs `sync`."""
    [session] = store.sessions()
    eventually(lambda: (result := check(session)).complete or (result.gaps and len(result.caps) == 1))
    assert (check(session).gaps, check(session).grade) == ([], "D2")
    assert not (store.path / "errors.log").exists()
    return session


def test_codex_is_recorded_in_both_modes_once_its_hooks_are_trusted(store, home):
    client = tool(codex.CLIENT)
    codex.write_config(home)
    assert "run /hooks" in keelmark("init", "--agent", "codex", "--yes").stdout
    assert "run /hooks" in keelmark("status", status=1).stdout
    codex.trust_hooks(client, home)
    keelmark("status")
    typing = (
        'const shell = await tools.exec_command({cmd: "head -n 1", tty: true, yield_time_ms: 250});'
        'text(await tools.write_stdin({session_id: shell.session_id, chars: "typed\\n", yield_time_ms: 20000}));'
    )
    scripts = {
        "code": [
            script("exec_command", {"cmd": "cat a.txt; exit 3"}),
            script("exec_command", {"cmd": "seq 1 500", "max_output_tokens": 20}),
            script("exec_command", {"cmd": SHELL_PATCH}),
            script("apply_patch", PATCH),
            script("exec_command", {"cmd": WAITS_FOR_GO, "yield_time_ms": 250}),
            script("exec_command", {"cmd": "touch go"}),
            step("exec", typing),
            step(
                "spawn_agent",
                {"task_name": "child", "message": "[script:child]", "fork_turns": "none"},
                namespace="collaboration",
            ),
            step("wait_agent", {"timeout_ms": 60000}, namespace="collaboration"),
        ],
        "child": [script("exec_command", {"cmd": "echo child"})],
        "direct": [
            step("exec_command", {"cmd": "cat b.txt"}),
            step("exec_command", {"cmd": SHELL_PATCH}),
            step("update_plan", {"plan": []}),
        ],
    }
    runs = [
        {"prompt": "[script:code]"},
        {"prompt": "[script:direct]", "args": ["-m", "gpt-5.5", "resume", "{session}"]},
    ]
    done, model = codex.run_codex(client, {"files": {"a.txt": "one\n  two\n"}, "runs": runs, "scripts": scripts}, home)
    assert [run["exit"] for run in done] == [0, 0], done
    assert "run_hook" not in json.dumps(model.last_request)
    session = settled(store)
    outputs = json.dumps([result["output"] for result in data_of(session, "tool.result")])
    assert "child" in outputs and json.dumps("one\n2\n")[1:-1] in outputs
    assert {"chars": "typed\n"} in [call["input"] for call in data_of(session, "tool.call")]
    assert keelmark_json("sync")["unchanged"] == 1


def test_gemini_is_recorded_across_a_subagent_and_a_resume(store, home):
    client = tool(gemini.CLIENT)
    gemini.write_settings(home)
    keelmark("init", "--agent", "gemini", "--yes")
    keelmark("status")
    read = {"name": "read_file", "input": {"file_path": "a.txt"}}
    scripts = {
        "main": [
            {"text": "Reading.", "calls": [read, read, {"name": "read_file", "input": {"file_path": "absent"}}]},
            step("run_shell_command", {"command": "seq 1 30000; exit 3", "wait_for_previous": True}),
            step("replace", {"file_path": "deep.txt", "old_string": "one", "new_string": "1", "instruction": "x"}),
            step("write_file", {"file_path": "sub/new.txt", "content": "é\n"}),
            step("read_file", {"file_path": "sub/new.txt"}),
            step("read_file", {"file_path": "big.txt"}),
            step("grep_search", {"pattern": "one"}),
            step("glob", {"pattern": "**/*.txt"}),
            step("no_such_tool", {}),
            step("invoke_agent", {"agent_name": "generalist", "prompt": "[script:child]"}),
        ],
        "child": [{"calls": [read]}, step("complete_task", {"result": {"response": "Read."}})],
        "again": [{"calls": [read]}],
    }
    files = {
        "a.txt": "one\n",
        "sub/deep.txt": "one\n",
        "sub/GEMINI.md": "Be brief.\n",
        "big.txt": ("word " * 12 + "\n") * 1500,
    }
    runs = [{"prompt": "[script:main]"}, {"prompt": "[script:again] @a.txt", "args": ["--resume", "latest"]}]
    done, model = gemini.run_gemini(client, {"files": files, "runs": runs, "scripts": scripts}, home)
    assert [run.returncode for run in done] == [0, 0], done
    assert "run_hook" not in json.dumps(model.last_request)
    session = settled(store)
    assert len(data_of(session, "tool.call")) == len(data_of(session, "tool.result")) == 15
    assert [each["text"][:12] for each in data_of(session, "message") if each["role"] == "user"] == [
        "[script:main",
        "[script:agai",
    ]
    assert keelmark_json("sync")["unchanged"] == 1
