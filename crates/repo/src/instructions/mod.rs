//! `AGENTS.md` and `CLAUDE.md`, with the files that they import.

mod beneath;
mod imports;
mod tree;

use std::collections::HashSet;

use outboard_text::decode_prose;

pub(crate) use self::tree::{Source, Tree, folders_with_instructions};
use crate::Result;

/// One instruction file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instructions {
    /// The file's path from the workspace, after links. A session needs each key once.
    pub key: String,
    /// The file for the model to read, under a heading that names it.
    pub text: String,
}

const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const FILE_LIMIT: usize = 64 * 1024;
/// For one folder's files and all that they import.
const FOLDER_LIMIT: usize = 192 * 1024;
const IMPORT_DEPTH: usize = 5;
/// Bounds the work, since most words that start with `@` name no file.
const MENTIONS_LIMIT: usize = 200;

/// Reads the instructions of these folders of the tree, each file once.
pub(crate) async fn read_folders(tree: &mut Tree, folders: &[String]) -> Result<Vec<Instructions>> {
    let mut found: Vec<Instructions> = Vec::new();
    for folder in folders {
        for file in read_folder(tree, folder).await? {
            if found.iter().all(|other| other.key != file.key) {
                found.push(file);
            }
        }
    }
    Ok(found)
}

/// Reads the instructions of one folder (`""` is the root): each file, followed by what it imports.
async fn read_folder(tree: &mut Tree, folder: &str) -> Result<Vec<Instructions>> {
    let names = tree.list(folder).await?;
    let spellings = |wanted| names.keys().filter(move |name| name.eq_ignore_ascii_case(wanted));
    let files = NAMES.into_iter().flat_map(spellings).rev();
    let mut pending = Vec::from_iter(files.map(|name| (join(folder, name), Vec::<String>::new())));

    let (mut found, mut seen_files, mut seen_texts) = (Vec::new(), HashSet::new(), HashSet::new());
    let (mut remaining, mut mentions_left) = (FOLDER_LIMIT, MENTIONS_LIMIT);
    while let Some((path, importers)) = pending.pop() {
        let mut file = tree.find(&path).await?;
        if file.is_none() {
            // As in "see @docs/style.md."
            file = tree.find(path.trim_end_matches(imports::PUNCTUATION)).await?;
        }
        let Some(file) = file.filter(|file| seen_files.insert(file.clone())) else { continue };
        // Enough to tell that the text is past the limit, in the widest encoding.
        let Some(bytes) = tree.read(&file, 4 * FILE_LIMIT as u64 + 16).await? else { continue };
        let shown = tree.shown(&file);
        let decoded = decode_prose(&bytes);
        let whole = decoded.as_deref().unwrap_or_default();
        let kept = &whole[..whole.floor_char_boundary(remaining.min(FILE_LIMIT))];
        if importers.len() < IMPORT_DEPTH {
            let beside = file.rsplit_once('/').map_or("", |(parent, _)| parent);
            let chain = [&importers[..], std::slice::from_ref(&shown)].concat();
            let mentions: Vec<_> =
                imports::mentions(kept).into_iter().take(mentions_left).collect();
            mentions_left -= mentions.len();
            pending.extend(
                mentions.iter().rev().map(|mention| (join(beside, mention), chain.clone())),
            );
        }
        let body = match &decoded {
            Err(reason) => format!("[Not shown: {reason}.]"),
            Ok(_) if whole.trim().is_empty() || !seen_texts.insert(whole.trim().to_owned()) => {
                continue;
            }
            Ok(_) if kept.len() == whole.len() => kept.trim().to_owned(),
            Ok(_) => format!(
                "{}\n\n[Cut here: the file is too long. Read {shown} for the rest.]",
                kept.trim()
            ),
        };
        remaining -= kept.len();
        let scope = match (importers.last(), folder.strip_prefix(&tree.prefix)) {
            (Some(importer), _) => format!(", imported by {importer}"),
            (None, None | Some("")) => String::new(),
            (None, Some(folder)) => format!(", for work in {folder}/"),
        };
        let text = format!("# Instructions from {shown}{scope}\n\n{body}");
        found.push(Instructions { key: shown, text });
    }
    Ok(found)
}

/// The folders beneath the root on the way to a relative path, and that path itself, which may be one.
pub(crate) fn folders_on_the_way(path: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.pop().is_some() => {}
            ".." => return Vec::new(),
            _ => parts.push(part),
        }
    }
    (1..=parts.len().min(64)).map(|depth| parts[..depth].join("/")).collect()
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}
