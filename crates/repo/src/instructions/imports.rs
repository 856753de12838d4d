//! Finds `@path` in Markdown.

use pulldown_cmark::{Event, Parser, Tag};

/// What may follow a path in a sentence.
pub(super) const PUNCTUATION: [char; 12] =
    ['.', ',', ';', ':', '!', '?', ')', ']', '"', '\'', '*', '_'];

/// The relative paths that the text mentions outside code and comments, in order. `\ ` is a space in one.
pub(super) fn mentions(text: &str) -> Vec<String> {
    let mut literals = Parser::new(text)
        .into_offset_iter()
        .filter(|(event, range)| match event {
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => true,
            Event::InlineHtml(_) | Event::Start(Tag::HtmlBlock) => {
                text[range.clone()].trim_start().starts_with("<!--")
            }
            _ => false,
        })
        .map(|(_, range)| range)
        .peekable();
    let mut paths = Vec::new();
    for (at, _) in text.match_indices('@') {
        while literals.next_if(|range| range.end <= at).is_some() {}
        let starts_word =
            text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || "(*_".contains(c));
        if !starts_word || literals.peek().is_some_and(|range| range.contains(&at)) {
            continue;
        }
        let mut path = String::new();
        for letter in text[at + 1..].chars().take(512) {
            if letter == ' ' && path.ends_with('\\') {
                path.pop();
            } else if letter.is_whitespace() || letter == '#' {
                break;
            }
            path.push(letter);
        }
        if !path.is_empty() && !path.starts_with(['/', '~']) {
            paths.push(path);
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_mentions_in_prose_count() {
        let text = "@a.md and **@b/__c__.md** `x @span` ``y ` @span`` ada@example.com @/etc/x @~/x\n\n\
                    ```\n@fenced\n```\n\n    @indented\n\n<!-- @comment -->\n\n- item\n    - @my\\ notes.md#top\n\n~~~\n@open";
        assert_eq!(super::mentions(text), ["a.md", "b/__c__.md**", "my notes.md"]);
    }
}

#[cfg(test)]
mod fuzz {
    #[test]
    fn any_markdown_mentions_only_short_relative_paths() {
        let seeds =
            ["@a.md (@é\\ b#c) `@d`\n\n```\n@e\n```\n<!-- @f -->\n> - *@g* <b>@h [a]: @i\n"];
        outboard_fuzz::Target::new(seeds).run(|input| {
            for path in super::mentions(&String::from_utf8_lossy(input)) {
                assert!((1..=512).contains(&path.chars().count()));
                assert!(!path.starts_with(['/', '~']) && !path.contains('\n'));
            }
        });
    }
}
