use outboard_sandbox::State;
use outboard_tools::{Access, Group, Toolbox};
use serde_json::json;

use crate::helpers::{assert_has, fails, succeeds, with_sandbox};

#[test]
fn definitions_are_small_and_use_only_keywords_that_every_provider_takes() {
    let definitions = Toolbox::all().definitions();
    assert!(serde_json::to_string(&Toolbox::default().definitions()).unwrap().len() < 4500);
    assert!(serde_json::to_string(&definitions).unwrap().len() < 8500);
    for definition in definitions {
        let schema = definition.input_schema.as_object().unwrap();
        assert!(
            schema.keys().all(|key| ["type", "properties", "required"].contains(&key.as_str()))
        );
        for property in schema["properties"].as_object().unwrap().values() {
            assert!(
                property
                    .as_object()
                    .unwrap()
                    .keys()
                    .all(|key| key == "type" || key == "description")
            );
        }
    }
    let edit = Toolbox::all().get("edit_file").unwrap().definition().input_schema;
    assert_eq!(edit["required"], json!(["path", "old", "new"]));
    assert_eq!(edit["properties"]["all"]["type"], "boolean");
}

#[test]
fn the_order_of_groups_does_not_change_the_definitions() {
    let shuffled =
        Toolbox::of(&["files".parse().unwrap(), Group::Shell, Group::Files]).definitions();
    let names: Vec<_> = shuffled.iter().map(|definition| definition.name.as_str()).collect();
    assert_eq!(names, ["exec", "read_file", "write_file", "edit_file", "grep", "glob"]);
}

#[test]
fn every_tool_that_can_run_or_change_something_is_marked_as_writing() {
    let tools = Toolbox::default();
    let writers = tools.iter().filter(|tool| tool.access() == Access::Writes);
    let covered_by: Vec<_> = writers.map(|tool| (tool.name(), tool.approval_follows())).collect();
    let expected = [
        ("exec", None),
        ("write_file", None),
        ("edit_file", Some("write_file")),
        ("spawn", Some("exec")),
        ("process_input", Some("exec")),
        ("process_stop", None),
    ];
    assert_eq!(covered_by, expected);
}

#[tokio::test]
async fn bad_input_says_what_to_change_and_starts_no_sandbox() {
    with_sandbox(async |sandbox| {
        for (name, input, expected) in [
            ("exec", json!({}), "`command` is missing. Call it again with {command: string, timeout_seconds?: integer"),
            ("exec", json!("ls"), "must be a JSON object, not the string \"ls\""),
            ("exec", json!({"cmd": "ls"}), "no field `cmd` (did you mean `command`?)"),
            ("exec", json!({"command": "ls", "timeout": 5}), "did you mean `timeout_seconds`?"),
            ("exec", json!({"command": ["ls"]}), "`command` must be a string, not an array of 1 item"),
            ("exec", json!({"command": ""}), "`command` is empty"),
            ("exec", json!({"command": "ls", "timeout_seconds": 120_000}), "from 1 to 86400, not 120000"),
            ("read_file", json!({"file_path": "a"}), "did you mean `path`?"),
            ("read_file", json!({"path": "a\0b"}), "`path` contains a NUL"),
            ("read_file", json!({"path": "a", "offset": "3 lines"}), "not the string \"3 lines\""),
            ("read_file", json!({"path": "a", "limit": "0"}), "from 1 to"),
            ("read_file", json!({"path": "a", "limit": "-1"}), "must be a whole number"),
            ("read_file", json!({"path": "a", "limit": 1.5}), "must be a whole number"),
            ("edit_file", json!({"path": "a", "old_string": "x", "new": "y"}), "did you mean `old`?"),
            ("edit_file", json!({"path": "a", "old": "x", "new": "y", "all": "yes"}), "must be true or false"),
            ("port_url", json!({"port": 65_536}), "from 1 to 65535"),
            ("write_file", json!({"path": "a", "content": "", "x".repeat(100_000): 1}), "there is no field `xxx"),
            ("browser_open", json!({"url": "file:///etc/passwd"}), "is no http or https URL"),
            ("browser_click", json!({"ref": "--help"}), "is no ref"),
            ("Read", json!({"path": "a"}), "Did you mean `read_file`?"),
        ] {
            let checked = Toolbox::all().check(name, &input).unwrap_err().text;
            assert_has(&checked, expected);
            assert_eq!(fails(sandbox, name, input).await, checked);
        }
        assert_eq!(succeeds(sandbox, "process_list", json!({})).await, "[No background processes]");
        assert_has(&fails(sandbox, "process_output", json!({"id": "p1"})).await, "process_list shows");
        assert_eq!(sandbox.info().await.unwrap().state, State::None);
    })
    .await;
}

#[test]
fn the_ways_models_leave_a_field_out_or_write_a_number_are_accepted() {
    let tools = Toolbox::all();
    tools.check("exec", &json!({"command": "ls", "cwd": "", "timeout_seconds": null})).unwrap();
    tools.check("read_file", &json!({"path": "a", "offset": 0, "limit": 10.0})).unwrap();
}

#[tokio::test]
async fn numbers_and_booleans_count_when_they_are_in_quotes() {
    with_sandbox(async |sandbox| {
        sandbox.write_file("f", "a\na\nb\n").await.unwrap();
        let slow = json!({"command": "sleep 600", "timeout_seconds": "1"});
        assert_has(&fails(sandbox, "exec", slow).await, "Timed out after 1 s");
        let edit = |all| json!({"path": "f", "old": "a", "new": "c", "all": all});
        assert_has(&fails(sandbox, "edit_file", edit("false")).await, "2 times");
        assert_has(&succeeds(sandbox, "edit_file", edit("True")).await, "2 places");
        let read = json!({"path": "f", "offset": " 2", "limit": "1.0"});
        assert_has(&succeeds(sandbox, "read_file", read).await, "2\tc\n[Lines 2-2 of 3.");
    })
    .await;
}
