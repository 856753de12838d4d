//! The file tools keep a file's form, or refuse.

use encoding_rs::{BIG5, EUC_JP, EUC_KR, GBK, KOI8_U, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};
use serde_json::json;

use crate::helpers::{assert_has, fails, succeeds, with_each_kind};

#[tokio::test]
async fn legacy_encodings_are_read_searched_edited_and_written_as_what_they_are() {
    with_each_kind(async |sandbox| {
        for (encoding, text, added) in [
            (SHIFT_JIS, "表示の設定", "機能"),
            (EUC_JP, "設定ファイルを読み込む", "機能"),
            (EUC_KR, "설정 파일을 읽습니다", "한국어"),
            (GBK, "读取配置文件", "中文"),
            (BIG5, "這個函式會讀取設定檔", "功能"),
            (WINDOWS_1251, "Привет, мир", "ещё"),
            (KOI8_U, "Настройки программы", "ещё"),
            (WINDOWS_1252, "25°C, 5µm", "naïve"),
        ] {
            let (name, saved) = (encoding.name(), |text: String| encoding.encode(&text).0.to_vec());
            sandbox.write_file("f", saved(format!("# {text}\r\na\\b\r\n"))).await.unwrap();
            assert_eq!(
                succeeds(sandbox, "read_file", json!({"path": "f"})).await,
                format!(
                    "1\t# {text}\n2\ta\\b\n[Read as {name}. Edits and writes keep that encoding.]"
                )
            );
            assert_eq!(
                succeeds(sandbox, "grep", json!({"pattern": format!("{text}$")})).await,
                format!("f:1:# {text}\n[Not in UTF-8: f ({name}).]")
            );

            let edit = |old, new| json!({"path": "f", "old": old, "new": new, "all": true});
            succeeds(sandbox, "edit_file", edit("b\n", format!("b\n{added}\n"))).await;
            succeeds(sandbox, "edit_file", edit("\\", "/".into())).await;
            let edited = saved(format!("# {text}\r\na/b\r\n{added}\r\n"));
            assert_eq!(sandbox.read_file("f").await.unwrap(), edited, "{name}");

            let write = |content| json!({"path": "f", "content": content});
            let lacks =
                format!("is in {name}, which has no '🦀' (U+1F980), so nothing was changed");
            assert_has(&fails(sandbox, "edit_file", edit("/", "🦀".into())).await, &lacks);
            assert_has(&fails(sandbox, "write_file", write("🦀".into())).await, &lacks);
            assert_eq!(sandbox.read_file("f").await.unwrap(), edited, "{name}");

            let text = succeeds(sandbox, "write_file", write(format!("{added}\n"))).await;
            assert_has(&text, &format!("It keeps its {name} encoding and CRLF line ends"));
            assert_eq!(sandbox.read_file("f").await.unwrap(), saved(format!("{added}\r\n")));
        }
    })
    .await;
}

#[tokio::test]
async fn write_file_keeps_a_byte_order_mark_and_line_ends_and_says_so() {
    with_each_kind(async |sandbox| {
        for (before, after, expected) in [
            (&b"a\n"[..], &b"\xc3\xa9\n"[..], "(3 bytes)."),
            (b"a\r\n", b"\xc3\xa9\r\n", "keeps its CRLF line ends; to change that, use a command."),
            (b"a\r", b"\xc3\xa9\r", "keeps its CR line ends; to change that, use a command."),
            (
                b"\xef\xbb\xbfa\n",
                b"\xef\xbb\xbf\xc3\xa9\n",
                "byte order mark; to change that, use a command.",
            ),
            (
                b"\xfe\xff\0a\0\n",
                b"\xfe\xff\0\xe9\0\n",
                "UTF-16BE encoding and byte order mark; to change that, use a command.",
            ),
        ] {
            sandbox.write_file("f", before).await.unwrap();
            let text =
                succeeds(sandbox, "write_file", json!({"path": "f", "content": "é\n"})).await;
            assert!(text.ends_with(expected), "{text}");
            assert_eq!(sandbox.read_file("f").await.unwrap(), after);
        }
    })
    .await;
}

#[tokio::test]
async fn a_file_with_only_returns_has_lines() {
    with_each_kind(async |sandbox| {
        sandbox.write_file("f", "a,1\rb,2\r").await.unwrap();
        assert_eq!(succeeds(sandbox, "read_file", json!({"path": "f"})).await, "1\ta,1\n2\tb,2\n");
        assert_eq!(succeeds(sandbox, "grep", json!({"pattern": "^b,2$"})).await, "f:2:b,2\n");
        succeeds(
            sandbox,
            "edit_file",
            json!({"path": "f", "old": "a,1\nb,2", "new": "a,1\nx\nb,3"}),
        )
        .await;
        assert_eq!(sandbox.read_text("f").await.unwrap(), "a,1\rx\rb,3\r");
    })
    .await;
}

#[tokio::test]
async fn the_tools_agree_when_the_first_other_byte_is_megabytes_in() {
    with_each_kind(async |sandbox| {
        let saved = |first| {
            let text = format!("{first}\n{}# 表示の設定\n", "plain = 1\n".repeat(300_000));
            SHIFT_JIS.encode(&text).0.to_vec()
        };
        sandbox.write_file("f", saved("top")).await.unwrap();
        for (offset, line) in [(1, "1\ttop\n"), (300_002, "300002\t# 表示の設定\n")] {
            let read = json!({"path": "f", "offset": offset, "limit": 1});
            let text = succeeds(sandbox, "read_file", read).await;
            assert_has(&text, &format!("{line}[Read as Shift_JIS."));
        }
        assert_has(&succeeds(sandbox, "grep", json!({"pattern": "設定"})).await, "f:300002:# 表示");
        succeeds(sandbox, "edit_file", json!({"path": "f", "old": "top", "new": "上"})).await;
        assert!(sandbox.read_file("f").await.unwrap() == saved("上"));
    })
    .await;
}

#[tokio::test]
async fn what_is_shown_in_place_of_bytes_is_explained() {
    with_each_kind(async |sandbox| {
        sandbox.write_file("f", b"caf\xc3\xa9 \xff padded\0\n").await.unwrap();
        assert_eq!(
            succeeds(sandbox, "read_file", json!({"path": "f"})).await,
            "1\tcafé ÿ padded␀\n[The file is UTF-8 but for some bytes, which are shown as windows-1252.]\n\
             [Control characters are shown as pictures, such as ␀ and ␍.]"
        );
        let content = "thé ÿ padded␀\n";
        succeeds(sandbox, "write_file", json!({"path": "f", "content": content})).await;
        assert_eq!(sandbox.read_file("f").await.unwrap(), b"th\xc3\xa9 \xff padded\0\n");
    })
    .await;
}

#[tokio::test]
async fn other_formats_are_named_with_what_to_use() {
    with_each_kind(async |sandbox| {
        for (content, expected) in [
            (&b"%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n"[..], "in PDF format"),
            (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n\0", "pdftotext"),
            (b"SQLite format 3\0\x10\0\x01\x01", "sqlite3"),
            (b"PK\x03\x04\x14\0\0\0\x08\0", "unzip"),
            (b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "zcat"),
            (b"BM\x36\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0", "convert it to PNG"),
        ] {
            sandbox.write_file("f", content).await.unwrap();
            assert_has(&fails(sandbox, "read_file", json!({"path": "f"})).await, expected);
        }
        sandbox.write_file("f", "BMW, MZ and ID3 start some formats").await.unwrap();
        assert_has(&succeeds(sandbox, "read_file", json!({"path": "f"})).await, "1\tBMW");
    })
    .await;
}
