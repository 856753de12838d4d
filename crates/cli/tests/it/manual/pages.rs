//! The pages, taken apart.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub(super) struct Page {
    /// From the top of the repository.
    pub path: String,
    pub text: String,
    pub blocks: Vec<Block>,
    /// Inline code.
    pub spans: Vec<String>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Block {
    /// As a link to it: `docs/cli.md#run`.
    pub section: String,
    pub language: String,
    pub text: String,
}

pub(super) fn pages() -> &'static [Page] {
    static PAGES: LazyLock<Vec<Page>> = LazyLock::new(|| {
        let files =
            fs::read_dir(root().join("docs")).unwrap().map(|file| file.unwrap().file_name());
        let paths = files.map(|name| format!("docs/{}", name.display()));
        paths
            .chain(["CHANGELOG.md".into(), "README.md".into()])
            .filter(|path| path.ends_with(".md"))
            .map(read)
            .collect()
    });
    &PAGES
}

pub(super) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn read(path: String) -> Page {
    let text = fs::read_to_string(root().join(&path)).unwrap();
    let mut page = Page { path, text: text.clone(), ..Page::default() };
    // The text since the last heading or block began.
    let (mut words, mut language) = (String::new(), String::new());
    for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
        match event {
            Event::Text(text) => words += &text,
            Event::Code(code) => {
                words += &code;
                page.spans.push(code.into_string());
            }
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&words)),
            Event::Start(Tag::CodeBlock(kind)) => {
                words.clear();
                language = match kind {
                    CodeBlockKind::Fenced(name) => name.into_string(),
                    CodeBlockKind::Indented => String::new(),
                };
            }
            Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                section: format!("{}#{}", page.path, page.anchors.last().unwrap()),
                language: language.clone(),
                text: words.clone(),
            }),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                page.links.push(dest_url.into_string());
            }
            _ => {}
        }
    }
    page
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
