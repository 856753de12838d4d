//! A path means the file that a person would take it to mean.

use serde_json::json;

use crate::helpers::{assert_has, fails, succeeds, with_each_kind, with_sandbox};

#[tokio::test]
async fn a_tilde_is_the_home_folder() {
    with_each_kind(async |sandbox| {
        let home = sandbox.home().await.unwrap();
        let file = format!("{home}/cfg/.toolrc");
        let expected =
            succeeds(sandbox, "write_file", json!({"path": "~/cfg/.toolrc", "content": "a"})).await;
        assert_eq!(expected, format!("Created {file} (1 byte)."));
        succeeds(
            sandbox,
            "edit_file",
            json!({"path": "$HOME/cfg/.toolrc", "old": "a", "new": "pin"}),
        )
        .await;
        for (name, input, part) in [
            ("read_file", json!({"path": "~/cfg/.toolrc"}), "1\tpin"),
            ("read_file", json!({"path": "~"}), "cfg/"),
            ("grep", json!({"pattern": "pin", "path": "~/cfg"}), &file),
            ("grep", json!({"pattern": "pin", "glob": "~/cfg/.*"}), &file),
            ("glob", json!({"pattern": "~/*/.toolrc"}), &file),
            ("exec", json!({"command": "cat cfg/.toolrc", "cwd": "~"}), "pin"),
        ] {
            assert_has(&succeeds(sandbox, name, input).await, part);
        }
        assert_eq!(sandbox.list_dir(".").await.unwrap().items, []);
        for path in ["./~/x", "~$lock.docx"] {
            succeeds(sandbox, "write_file", json!({"path": path, "content": ""})).await;
            sandbox.stat(path).await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn a_name_is_found_however_its_accents_are_stored_and_gets_no_twin() {
    with_each_kind(async |sandbox| {
        let (composed, decomposed) = ("café/menú.txt", "cafe\u{301}/menu\u{301}.txt");
        for (stored, typed) in [(decomposed, composed), (composed, decomposed)] {
            let (folder, name) = typed.split_once('/').unwrap();
            sandbox.write_file(stored, "a").await.unwrap();
            assert_eq!(succeeds(sandbox, "read_file", json!({"path": typed})).await, "1\ta\n");
            assert_has(
                &succeeds(sandbox, "write_file", json!({"path": typed, "content": "b"})).await,
                "Replaced",
            );
            succeeds(sandbox, "edit_file", json!({"path": typed, "old": "b", "new": stored})).await;
            succeeds(
                sandbox,
                "write_file",
                json!({"path": format!("{folder}/new"), "content": ""}),
            )
            .await;
            for pattern in [typed, name, "men?.txt"] {
                assert_eq!(
                    succeeds(sandbox, "glob", json!({"pattern": pattern})).await,
                    format!("{stored}\n")
                );
            }
            for input in
                [json!({"pattern": name, "path": folder}), json!({"pattern": "menú", "glob": name})]
            {
                assert_eq!(
                    succeeds(sandbox, "grep", input).await,
                    format!("{stored}:1:{stored}\n")
                );
            }
            assert_eq!(sandbox.glob("*").await.unwrap().items.len(), 2);
            sandbox.remove_all(folder).await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn twins_that_are_there_stay_apart() {
    with_sandbox(async |sandbox| {
        sandbox.exec("echo one >\u{e9}; echo two >e\u{301}").await.unwrap().check().unwrap();
        for (path, text) in [("\u{e9}", "1\tone\n"), ("e\u{301}", "1\ttwo\n")] {
            assert_eq!(succeeds(sandbox, "read_file", json!({"path": path})).await, text);
        }
    })
    .await;
}

#[tokio::test]
async fn a_name_that_is_not_utf_8_is_shown_in_a_form_that_leads_back_to_it() {
    with_sandbox(async |sandbox| {
        sandbox
            .exec(r"mkdir $'\xff'; echo pin >$'\xff/caf\xe9.txt'")
            .await
            .unwrap()
            .check()
            .unwrap();
        let path = r"\xff/caf\xe9.txt";
        for (name, input, part) in [
            ("glob", json!({"pattern": "*.txt"}), path),
            ("glob", json!({"pattern": path}), path),
            ("grep", json!({"pattern": "pin"}), path),
            ("read_file", json!({"path": r"\xff"}), r"caf\xe9.txt (4 bytes)"),
            ("read_file", json!({"path": path}), "1\tpin"),
            ("edit_file", json!({"path": path, "old": "pin", "new": "a"}), "Edited"),
            ("write_file", json!({"path": path, "content": "b"}), "Replaced"),
        ] {
            assert_has(&succeeds(sandbox, name, input).await, part);
        }
        assert_eq!(sandbox.exec("cat */*").await.unwrap().stdout, "b");
    })
    .await;
}

#[tokio::test]
async fn a_missing_file_gets_a_similar_name_as_a_suggestion() {
    with_each_kind(async |sandbox| {
        sandbox.write_file("docs/Shot 9.41\u{202f}AM.txt", "").await.unwrap();
        let near = fails(sandbox, "read_file", json!({"path": "docs/shot 9.41 AM.txt"})).await;
        assert!(near.ends_with(r#"Did you mean "docs/Shot 9.41\u{202f}AM.txt"?"#), "{near}");
        let far = fails(sandbox, "read_file", json!({"path": "docs/other.txt"})).await;
        assert!(far.ends_with("No such file or directory"), "{far}");
    })
    .await;
}
