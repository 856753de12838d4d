use outboard_api::{Error, ErrorCode, ErrorKind, sandbox};
use serde_json::json;

#[test]
fn the_docs_list_every_code_with_its_kind() {
    let page = include_str!("../../../../docs/errors.md");
    let rows = page.lines().filter(|line| line.starts_with("| `"));
    let listed =
        rows.map(|row| row.split('`').skip(1).step_by(2).take(2).collect::<Vec<_>>().join(" "));
    let defined = ErrorCode::ALL.iter().map(|code| format!("{code} {:?}", code.kind()));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(defined));
}

#[test]
fn a_code_has_one_name_as_text_and_as_json() {
    for &code in ErrorCode::ALL {
        assert_eq!(ErrorCode::from_name(code.as_str()), code);
        assert_eq!(json!(code), code.as_str());
    }
}

#[test]
fn a_sandbox_error_keeps_its_code_and_shows_a_full_store_as_such() {
    let convert = |error: sandbox::Error| {
        let error = Error::from(error);
        (error.error_code(), error.kind())
    };
    let store = |code| sandbox::Error::Store(Error::from_code(code, "cause"));
    assert_eq!(convert(sandbox::Error::Lost), (ErrorCode::SandboxLost, ErrorKind::Conflict));
    assert_eq!(convert(store(ErrorCode::DiskFull)), (ErrorCode::DiskFull, ErrorKind::StorageFull));
    assert_eq!(
        convert(store(ErrorCode::Store)),
        (ErrorCode::RecordsUnavailable, ErrorKind::Unavailable)
    );
}
