//! `scripts/refresh_catalog.py`, whose output this crate must read.

use std::process::{Command, Output};

use outboard_models::Facts;
use serde_json::{Value, json};

const KEPT: &str = r#"{"model":"anthropic/kept","facts":{"context_window":1000,"max_output":100,"vision":true,"thinking":"between_tools","efforts":["none","low"]}}"#;

/// The script's outcome, and the catalog afterwards.
fn refresh(catalog: &str, source: &str) -> (Output, String) {
    refresh_with_ends(catalog, source, &json!({}))
}

fn refresh_with_ends(catalog: &str, source: &str, ends: &Value) -> (Output, String) {
    let folder = tempfile::tempdir().unwrap();
    let (catalog_path, source_path) =
        (folder.path().join("catalog.jsonl"), folder.path().join("api.json"));
    std::fs::write(&catalog_path, catalog).unwrap();
    std::fs::write(&source_path, source).unwrap();
    let ends_path = folder.path().join("ends.json");
    std::fs::write(&ends_path, ends.to_string()).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/refresh_catalog.py");
    let output = Command::new("python3")
        .arg(script)
        .arg(source_path)
        .arg("--catalog")
        .arg(&catalog_path)
        .arg("--ends")
        .arg(ends_path)
        .output();
    (output.expect("this test needs python3"), std::fs::read_to_string(catalog_path).unwrap())
}

#[test]
fn a_refresh_adds_and_updates_models_and_keeps_what_the_source_lacks() {
    let entry = |more: Value| {
        let mut entry = json!({"tool_call": true, "reasoning": true, "modalities": {"input": ["text"], "output": ["text"]},
            "limit": {"context": 1_050_000, "input": 922_000, "output": 128_000}, "cost": {"input": 1, "output": 5}});
        entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        entry
    };
    let source = json!({
        "anthropic": {"models": {"kept": entry(json!({}))}},
        "openai": {"models": {
            "new": entry(json!({
                "reasoning_options": [{"type": "effort", "values": ["none", "minimal", "high"]}],
                "cost": {"input": 1, "output": 5, "cache_read": 0.05, "tiers": [{"tier": {"type": "context", "size": 272_000}, "input": 2, "output": 7.5}]},
            })),
            "embedding": entry(json!({"tool_call": false})),
            "retired": entry(json!({"status": "deprecated"})),
            "broken": entry(json!({"limit": {"context": "large"}})),
        }},
        "elsewhere": {"models": {"other": entry(json!({}))}},
    });
    let unlisted = KEPT.replace("kept", "unlisted");
    let (output, catalog) = refresh(&format!("{KEPT}\n{unlisted}\n"), &format!("\u{feff}{source}"));
    assert!(output.status.success(), "{output:?}");
    let lines: Vec<_> = catalog.lines().collect();
    let facts = |line: &str| {
        serde_json::from_value::<Facts>(
            serde_json::from_str::<Value>(line).unwrap()["facts"].take(),
        )
        .unwrap()
    };
    let expected = |facts: Value| serde_json::from_value::<Facts>(facts).unwrap();

    assert_eq!((lines.len(), lines[1]), (3, &*unlisted));
    assert_eq!(
        facts(lines[0]),
        expected(json!({"context_window": 922_000, "max_output": 128_000, "vision": false,
        "thinking": "between_tools", "efforts": ["none", "low"], "prices": {"input": 1, "output": 5}}))
    );
    assert!(lines[2].starts_with(r#"{"model":"openai/new","#));
    assert_eq!(
        facts(lines[2]),
        expected(json!({"context_window": 272_000, "max_output": 128_000, "vision": false,
        "thinking": "levels", "efforts": ["none", "high"],
        "prices": {"input": 1, "output": 5, "cache_read": 0.05, "tiers": [{"above": 272_000, "prices": {"input": 2, "output": 7.5}}]}}))
    );
}

#[test]
fn a_source_that_is_not_a_catalog_changes_nothing() {
    for source in ["<html>", "[]", r#"{"openai":{"models":{}}}"#] {
        let (output, catalog) = refresh(KEPT, source);
        assert_eq!((output.status.code(), &*catalog), (Some(1), KEPT));
        assert!(
            String::from_utf8_lossy(&output.stderr).starts_with("refresh_catalog: "),
            "{output:?}"
        );
    }
}

#[test]
fn end_dates_are_added_and_kept_but_never_to_a_default_model() {
    let entry = json!({"tool_call": true, "modalities": {"input": ["text"], "output": ["text"]},
        "limit": {"context": 1000, "output": 100}});
    let source =
        json!({"google": {"models": {"old": entry, "gemini-4-carbon": entry}}}).to_string();
    let end = json!({"deprecation_date": "2027-03-01"});
    let (_, dated) = refresh_with_ends(KEPT, &source, &json!({"gemini/old": end}));
    assert!(dated.ends_with(",\"ends\":\"2027-03-01\"}\n"), "{dated}");
    assert_eq!(refresh(&dated, &source).1, dated);

    let (output, catalog) =
        refresh_with_ends(KEPT, &source, &json!({"gemini/gemini-4-carbon": end}));
    assert_eq!((output.status.code(), &*catalog), (Some(1), KEPT));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("the default model gemini-4-carbon ends on 2027-03-01"), "{said}");
}
