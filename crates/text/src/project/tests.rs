use std::io::{Cursor, read_to_string};

use encoding_rs::*;

use super::*;

fn saved(encoding: &'static Encoding, text: &str) -> Vec<u8> {
    let (bytes, _, lacks_some) = encoding.encode(text);
    assert!(!lacks_some, "{text}");
    bytes.into_owned()
}

/// The text and the encoding, on which a reader and a document must agree.
fn read(file: &[u8]) -> (String, Option<&'static str>) {
    let mut reader = TextReader::new(Cursor::new(file)).unwrap();
    let text = read_to_string(&mut reader).unwrap().replace("\r\n", "\n");
    let document = Document::new(file);
    assert!(!reader.is_binary() && text == document.text(), "{text:.200}");
    assert_eq!(reader.encoding(), document.encoding_for(""));
    (text, reader.encoding())
}

fn replaced(file: &[u8], old: &str, new: &str) -> Result<Vec<u8>, CannotWrite> {
    Document::new(file).replace(old, new)
}

#[test]
fn legacy_encodings_are_read_named_and_kept() {
    for (encoding, text) in [
        (SHIFT_JIS, "表示の設定"),
        (SHIFT_JIS, "この関数は、設定ファイルを読み込んで結果を返します。"),
        (SHIFT_JIS, "ソート機能"),
        (EUC_JP, "設定ファイルを読み込む"),
        (ISO_2022_JP, "設定ファイルを読み込む"),
        (EUC_KR, "설정 파일을 읽습니다"),
        (GBK, "中文注释"),
        (GBK, "这个函数读取配置文件，并返回结果。"),
        (GB18030, "这个函数读取配置文件 🦀"),
        (BIG5, "這個函式會讀取設定檔"),
        (WINDOWS_1251, "Привет, мир"),
        (WINDOWS_1251, "Налаштування програми зберігаються у файлі"),
        (KOI8_U, "Настройки программы хранятся в файле"),
        (IBM866, "Настройки программы хранятся в файле"),
        (WINDOWS_1250, "Nie można otworzyć pliku, błąd połączenia"),
        (ISO_8859_2, "Nie można odczytać ustawień, wystąpił błąd połączenia z siecią"),
        (WINDOWS_1250, "Při čtení souboru došlo k chybě, zkuste to později"),
        (
            WINDOWS_1250,
            "Greška: nije moguće pročitati kôd, međutim veći ključ već može početi češće",
        ),
        (WINDOWS_1253, "Άνοιγμα του αρχείου ρυθμίσεων"),
        (WINDOWS_1254, "Kullanıcı adı boş olamaz, lütfen geçerli bir değer yazın"),
        (WINDOWS_1255, "קובץ ההגדרות לא נמצא"),
        (WINDOWS_1256, "لم يتم العثور على ملف الإعدادات"),
        (WINDOWS_1257, "Nevarēja atvērt iestatījumu datni, lūdzu, mēģiniet vēlāk"),
        (WINDOWS_874, "ไม่พบไฟล์การตั้งค่า"),
    ] {
        for repeats in [1, 3000] {
            let whole = format!("x = 1\n{}", format!("# {text}\n").repeat(repeats));
            let file = saved(encoding, &whole);
            assert!(read(&file) == (whole.clone(), Some(encoding.name())), "{text} × {repeats}");
            assert!(decode_prose(&file).as_ref() == Ok(&whole), "{text}");
            let expected = saved(encoding, &whole.replace("x = 1", text));
            assert!(replaced(&file, "x = 1", text).unwrap() == expected, "{text}");
        }
    }
}

#[test]
fn a_few_stray_bytes_are_no_evidence_against_windows_1252() {
    let samples = "price = '£5'|naïve|25°C, 5µm|© 2020 Ñandú S.A.|m² and m³|x²y|1½in|±0.5|“quoted” – it’s…|\
                   ¿Qué año?|Größe ändern|è già più così|blåbærsyltetøy|não há ações|Þetta er íslenska|\
                   äöüÄÖÜß|ÀÁÂÃÄÅÇÈÉÊË|[À-ÖØ-öø-ÿ]|José, Søren, François, Zoë, Åsa, Niccolò|5 €|¥100|\
                   «\u{a0}activé\u{a0}»|„Fuß“ und „Maß“|a\u{a0}b|————|Foo® Bar™|3×4÷2";
    for sample in samples.split('|').chain([samples]) {
        for text in [sample.to_owned(), format!("a = 1\n{sample}\n").repeat(500)] {
            let file = saved(WINDOWS_1252, &text);
            assert!(read(&file) == (text, Some("windows-1252")), "{sample}: {:.99}", read(&file).0);
        }
    }
}

#[test]
fn utf_8_is_still_read_among_other_bytes() {
    for (file, text, encoding) in [
        (&b"caf\xc3\xa9 \xff"[..], "café ÿ", None),
        (b"caf\xc3\xa9 cut \xe2\x82", "café cut â‚", None),
        (b"\xe6\x97\xa5\xe6\x9c\xac\xe8\xaa", "日本èª", None),
        (b"\xef\xbb\xbfcaf\xe9", "café", None),
        (b"\xe9t\xe9 \xe0 No\xebl\ncaf\xc3\xa9", "été à Noël\ncafé", Some("windows-1252")),
    ] {
        assert_eq!(read(file), (text.into(), encoding));
    }
    let log = [b"d\xe9but\n".repeat(20_000), "結果 é\n".into()].concat();
    assert!(read(&log).0.ends_with("début\n結果 é\n"));
}

#[test]
fn utf_16_and_utf_32_are_read_and_kept() {
    let utf16 = |text: &str| {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|unit| text.encode_utf16().flat_map(unit).collect::<Vec<_>>())
    };
    let utf32 = |text: &str| {
        [u32::to_le_bytes, u32::to_be_bytes]
            .map(|unit| text.chars().map(u32::from).flat_map(unit).collect::<Vec<_>>())
    };
    let forms = |text: &str| {
        let from_bom = format!("\u{feff}{text}");
        [utf16(text), utf16(&from_bom), utf32(&from_bom), utf16(&format!("\u{feff}{from_bom}"))]
            .concat()
    };
    let long = format!("an x\n{}", "🦀".repeat(20_000));
    let ruled = format!("A heading that is long enough x\n{}", "─".repeat(80));
    for text in [&ruled, "# Café x\n\nTabs 🙂\n", "使用制表符。x\n", "Привет, мир x\n", "hx", &long]
    {
        for (file, expected) in forms(text).iter().zip(forms(&text.replace('x', "é界"))) {
            assert!(read(file).0 == text, "{text:.20}");
            assert!(replaced(file, "x", "é界").unwrap() == expected, "{text:.20}");
        }
    }
}

#[test]
fn a_stray_zero_byte_makes_text_neither_binary_nor_utf_16() {
    assert_eq!(read(b"Rule\n\n Use tabs.\0\n"), ("Rule\n\n Use tabs.\0\n".into(), None));
    let text = format!("{}\n\0", "設定ファイルを読み込む\n".repeat(8));
    assert_eq!(read(&saved(SHIFT_JIS, &text)), (text, Some("Shift_JIS")));
    let log = "\x1b[31mneedle\x1b[0m\x07\0 x\n";
    assert_eq!(read(log.as_bytes()), (log.into(), None));
    assert_eq!(decode_prose(b"Rule\r\r Use tabs.\0\n").unwrap(), "Rule\n\n Use tabs.\n");
}

#[test]
fn binary_files_are_told_with_or_without_zero_bytes() {
    let compressed: Vec<u8> = (1..=250).rev().collect();
    for file in [
        &b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..],
        b"%PDF-1.4\n1 0 obj\n",
        b"\xff\xfe\0\x01\0\0\0\0",
        &compressed,
    ] {
        assert_eq!(decode_prose(file), Err(NotText::Binary), "{file:?}");
    }
    assert_eq!(read(b"caf\xe9\x01a\x02b\n").0, "café\x01a\x02b\n");
}

#[test]
fn the_evidence_may_lie_megabytes_in() {
    let filler = "plain = 1\n".repeat(400_000);
    for start in ["", "# №\n"] {
        let text = format!("{start}{filler}# Настройки программы\n");
        assert!(read(&saved(WINDOWS_1251, &text)) == (text, Some("windows-1251")));
    }
}

#[test]
fn characters_and_line_ends_survive_the_edge_of_a_block() {
    for shift in 0..5 {
        for ending in ["\r\n", "\r"] {
            let text = "x".repeat(shift) + &"表示の設定\n".repeat(7000);
            assert!(read(&saved(SHIFT_JIS, &text.replace('\n', ending))).0 == text);
            let text = "x".repeat(shift) + &"界\n".repeat(20_000);
            assert!(read(text.replace('\n', ending).as_bytes()).0 == text);
        }
    }
}

#[test]
fn a_declared_encoding_is_believed_unless_the_file_is_utf_8() {
    for head in [
        "<?xml version=\"1.0\" encoding=\"ISO-8859-2\"?>",
        "#!/usr/bin/python\n# -*- coding: latin-2 -*-",
        "<html><head>\n<meta charset=iso-8859-2>",
    ] {
        let (ascii, polish) = (format!("{head}\nQ"), format!("{head}\nż"));
        assert_eq!(Document::new(&saved(ISO_8859_2, &polish)).text(), polish);
        assert_eq!(read(polish.as_bytes()), (polish.clone(), None));
        assert_eq!(replaced(ascii.as_bytes(), "Q", "ż").unwrap(), saved(ISO_8859_2, &polish));
        assert_eq!(replaced(ascii.as_bytes(), &ascii, "ż").unwrap(), "ż".as_bytes());
    }
    let code = "open(name, encoding='shift_jis') # Q";
    assert_eq!(replaced(code.as_bytes(), "Q", "é").unwrap(), code.replace('Q', "é").as_bytes());
}

#[test]
fn the_second_byte_of_a_character_is_never_replaced() {
    let text = "# 表示の機能\npath = a\\b\n";
    let expected = saved(SHIFT_JIS, &text.replace('\\', "/"));
    assert_eq!(replaced(&saved(SHIFT_JIS, text), "\\", "/").unwrap(), expected);
    // This is too little to tell from Windows-1252.
    let refused = replaced(&saved(SHIFT_JIS, "能 a\\b"), "\\", "/");
    assert_eq!(refused, Err(CannotWrite::SplitsCharacter { encoding: "Shift_JIS" }));
    assert_eq!(replaced(b"25\xb0C", "C", "F").unwrap(), b"25\xb0F");
}

#[test]
fn bytes_that_would_not_be_written_back_alike_stay_untouched() {
    // Shift_JIS has two codes for ≒, and 0x81 before a space is no character.
    let file = |first: &str, last: &str| {
        let [first, last] = [first, last].map(|text| saved(SHIFT_JIS, text));
        let prose = saved(SHIFT_JIS, "この関数は設定ファイルを読み込んで結果を返します\n");
        [&prose[..], &first, b"\x87\x90 \x81 ", &last].concat()
    };
    let (before, after) = (file("前", "後\n"), file("先", "次\n"));
    assert_eq!(replaced(&before, "前≒ � 後", "先≒ � 次").unwrap(), after);
    let whole = read(&before).0;
    assert_eq!(replaced(&before, &whole, &read(&after).0).unwrap(), after);
    let joined = replaced(&before, " 後", "a");
    assert_eq!(joined, Err(CannotWrite::SplitsCharacter { encoding: "Shift_JIS" }));
}

#[test]
fn a_change_within_a_shifted_run_keeps_iso_2022_jp() {
    let file = saved(ISO_2022_JP, "表示の設定\r\n");
    assert_eq!(replaced(&file, "の", "a\n中").unwrap(), saved(ISO_2022_JP, "表示a\r\n中設定\r\n"));
    let refused = replaced(&file, "の", "é");
    assert_eq!(refused, Err(CannotWrite::Lacks { encoding: "ISO-2022-JP", character: 'é' }));
    assert_eq!(read(b"\x1b[1mbold\x1b(B\x1b[m\n").1, None);
}

#[test]
fn a_character_that_would_become_another_is_refused() {
    let file = saved(SHIFT_JIS, "# 表示の設定 x\n");
    for character in ['é', '¥', '‾', '🦀'] {
        let refused = replaced(&file, "x", &format!("円{character}"));
        assert_eq!(refused, Err(CannotWrite::Lacks { encoding: "Shift_JIS", character }));
    }
}

#[test]
fn a_return_alone_ends_a_line_unless_most_lines_end_otherwise() {
    for (file, text, line_ends) in [
        ("a,1\rb,2\r", "a,1\nb,2\n", "CR"),
        ("a\rb\rc\n", "a\nb\nc\n", "mixed"),
        ("a\rb\nc\n", "a\rb\nc\n", "LF"),
        ("a\r\r\nb\r\r\n", "a\r\nb\r\n", "CRLF"),
    ] {
        let document = Document::new(file.as_bytes());
        assert_eq!((document.text(), document.line_ends()), (text, Some(line_ends)));
    }
}
