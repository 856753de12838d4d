use serde_json::json;

use crate::helpers::{assert_has, call, fails, succeeds, with_sandbox, word_after};

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    with_sandbox(async |sandbox| {
        let utf16 = |order: fn(u16) -> [u8; 2]| {
            "\u{feff}café\r\n\tb\r\n".encode_utf16().flat_map(order).collect()
        };
        let saved: [Vec<u8>; 7] = [
            "café\n\tb\n".into(),
            "café\n\tb".into(),
            "\u{feff}café\r\n\tb\r\n".into(),
            b"caf\xe9\n\tb\n".into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            "caf\u{e9}\n\tb\n".encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for content in saved {
            sandbox.write_file("file", content).await.unwrap();
            let text = succeeds(sandbox, "read_file", json!({"path": "file"})).await;
            assert_eq!(text.split("[Read as ").next(), Some("1\tcafé\n2\t\tb\n"));
            let found = succeeds(sandbox, "grep", json!({"pattern": "^café$"})).await;
            assert!(found.contains("file") && found.contains("café"), "{found}");
        }
    })
    .await;
}

#[tokio::test]
async fn following_the_offsets_reads_every_line_once() {
    with_sandbox(async |sandbox| {
        let lines: Vec<_> =
            (1..=5000).map(|number| format!("{number} {}", "界\x01".repeat(number % 20))).collect();
        sandbox.write_file("long", lines.join("\n")).await.unwrap();
        let (mut read, mut offset) = (Vec::new(), Some(1));
        while let Some(first) = offset {
            let text =
                succeeds(sandbox, "read_file", json!({"path": "long", "offset": first})).await;
            read.extend(
                text.lines().filter_map(|line| Some(line.split_once('\t')?.1.replace('␁', "\x01"))),
            );
            offset = text
                .contains("of 5000. To go on")
                .then(|| word_after(&text, "offset ").parse::<u32>().unwrap());
        }
        assert!(read == lines);

        let window =
            succeeds(sandbox, "read_file", json!({"path": "long", "offset": 20, "limit": 1})).await;
        assert_eq!(window, "20\t20 \n[Lines 20-20 of 5000. To go on, use offset 21.]");
        assert_has(
            &fails(sandbox, "read_file", json!({"path": "long", "offset": 5001})).await,
            "has 5000 lines",
        );
    })
    .await;
}

#[tokio::test]
async fn a_huge_line_does_not_crowd_out_the_others() {
    with_sandbox(async |sandbox| {
        sandbox.write_file("minified", format!("{}\nafter\n", "界".repeat(100_000))).await.unwrap();
        let text = succeeds(sandbox, "read_file", json!({"path": "minified"})).await;
        assert_has(&text, "界[… 298002 more bytes]\n2\tafter\n[Long lines are cut.");
        let alone = succeeds(sandbox, "read_file", json!({"path": "minified", "limit": 1})).await;
        assert!(alone.len() > 30_000 && alone.contains("[The line is cut."));
    })
    .await;
}

#[tokio::test]
async fn what_is_not_plain_text_is_shown_or_explained() {
    with_sandbox(async |sandbox| {
        let read = async |path| call(sandbox, "read_file", json!({"path": path})).await;
        let png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01".to_vec();
        sandbox.write_file("folder/picture.dat", &png).await.unwrap();
        let make = "cd folder; : >empty; printf '\\377\\0' >data; mkdir sub; ln -s sub link; mkfifo pipe
            cp picture.dat ../huge; truncate -s 40M ../huge";
        sandbox.exec(make).await.unwrap().check().unwrap();

        let picture = read("folder/picture.dat").await;
        assert_eq!((picture.text.as_str(), picture.images), ("[PNG image, 24 bytes]", vec![png]));
        assert_eq!(read("folder/empty").await.text, "[The file is empty]");
        let listing = "data (2 bytes)\nempty (0 bytes)\nlink (link)\npicture.dat (24 bytes)\npipe (special file)\nsub/\n";
        assert_eq!(read("folder").await.text, format!("{listing}[This is a folder with 6 items.]"));
        for (path, expected) in [
            ("folder/data", "a binary file of 2 bytes"),
            ("huge", "Make a smaller copy"),
            ("folder/pipe", "folder/pipe"),
            ("missing", "No such file"),
        ] {
            let output = read(path).await;
            assert!(output.is_error && output.images.is_empty(), "{path}");
            assert_has(&output.text, expected);
        }
    })
    .await;
}

#[tokio::test]
async fn writes_say_what_they_did_and_take_any_path() {
    with_sandbox(async |sandbox| {
        let input = json!({"path": "-new folder/it's\na file", "content": "é"});
        assert_eq!(
            succeeds(sandbox, "write_file", input.clone()).await,
            r#"Created "-new folder/it's\na file" (2 bytes)."#
        );
        assert_has(&succeeds(sandbox, "write_file", input).await, "Replaced");
        assert_eq!(sandbox.read_text("-new folder/it's\na file").await.unwrap(), "é");
        assert_has(
            &fails(sandbox, "write_file", json!({"path": "/usr/x", "content": ""})).await,
            "/usr/x",
        );
    })
    .await;
}

#[tokio::test]
async fn edits_keep_line_ends_and_the_byte_order_mark() {
    with_sandbox(async |sandbox| {
        for (before, all, after, expected) in [
            ("\u{feff}a\r\nb\r\n", false, "\u{feff}x\r\ny\r\n", "Edited file at line 1."),
            ("\u{feff}a\r\nb\r\n", true, "\u{feff}x\r\ny\r\n", "Edited file at line 1."),
            (
                "top\na\r\nb\r\na\nb\n",
                true,
                "top\nx\r\ny\r\nx\ny\n",
                "Edited file in 2 places, the first at line 2.",
            ),
        ] {
            sandbox.write_file("file", before).await.unwrap();
            let input = json!({"path": "file", "old": "a\nb", "new": "x\ny", "all": all});
            assert_eq!(succeeds(sandbox, "edit_file", input).await, expected);
            assert_eq!(sandbox.read_file("file").await.unwrap(), after.as_bytes());
        }
        assert_has(
            &fails(sandbox, "edit_file", json!({"path": "file", "old": "x", "new": "z"})).await,
            "2 times",
        );
        assert_has(
            &fails(sandbox, "edit_file", json!({"path": "file", "old": "q", "new": "z"})).await,
            "not found",
        );
    })
    .await;
}

#[tokio::test]
async fn searches_list_what_they_find_and_say_when_there_is_more_or_nothing() {
    with_sandbox(async |sandbox| {
        let make = "mkdir src many; echo 'fn Main' >src/a.rs; echo main >b.py; cd many; for i in {1..600}; do echo n >$i; done";
        sandbox.exec(make).await.unwrap().check().unwrap();
        for (name, input, text) in [
            ("grep", json!({"pattern": "(?i)main"}), "b.py:1:main\nsrc/a.rs:1:fn Main\n"),
            ("grep", json!({"pattern": "ain", "glob": "*.rs"}), "src/a.rs:1:fn Main\n"),
            ("grep", json!({"pattern": "ain", "path": "b.py"}), "b.py:1:main\n"),
            ("grep", json!({"pattern": "absent"}), "[No matches]"),
            ("glob", json!({"pattern": "*.rs"}), "src/a.rs\n"),
            ("glob", json!({"pattern": "*.go"}), "[No files match]"),
        ] {
            assert_eq!(succeeds(sandbox, name, input).await, text);
        }
        assert_has(&succeeds(sandbox, "grep", json!({"pattern": "^n"})).await, "[The search stopped after 200 results.");
        assert_has(&succeeds(sandbox, "glob", json!({"pattern": "many/*"})).await, "stopped after 500 results.");
        assert_has(&fails(sandbox, "grep", json!({"pattern": "f("})).await, "pattern");
    })
    .await;
}
