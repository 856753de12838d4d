//! What the model reads about each browser tool.

use super::Action;
use crate::input::Kind::{Integer, Name, Offset, Text};
use crate::input::{Parameter, optional, required};
use crate::tool::{self, SandboxTool};

const REF: Parameter = required("ref", Name, "From browser_snapshot, such as e2");
const FOCUS: Parameter = optional("focus", Text, "What you want to know from the image");

const fn tool(
    name: &'static str,
    action: Action,
    parameters: &'static [Parameter],
    description: &'static str,
) -> SandboxTool {
    SandboxTool { name, description, parameters, action: tool::Action::Browser(action) }
}

pub(crate) static TOOLS: [SandboxTool; 11] = [
    tool(
        "browser_open",
        Action::Open,
        &[required("url", Name, "")],
        "Open a URL in a browser that runs in the sandbox, so localhost is the sandbox. Then call \
         browser_snapshot to read the page.",
    ),
    tool(
        "browser_snapshot",
        Action::Snapshot,
        &[optional("offset", Offset, "First line to show, for a long page")],
        "Read the page as an outline of its text and controls, with refs such as e2 for clicking \
         and filling. Use this first: it is quick and exact. After the page's address changes, \
         take a new one before you use a ref.",
    ),
    tool(
        "browser_click",
        Action::Click,
        &[REF],
        "Click a link, button, checkbox or other element. Files that it downloads go to ~/Downloads.",
    ),
    tool(
        "browser_fill",
        Action::Fill,
        &[REF, required("text", Text, "")],
        "Replace the text of a field, or choose the option of a dropdown that has this text. To \
         send the form, click its button.",
    ),
    tool(
        "browser_get_text",
        Action::GetText,
        &[required("ref", Name, "Such as e2; or a CSS selector, such as main")],
        "Get the text of one element. For a long article this is shorter than a snapshot.",
    ),
    tool(
        "browser_wait",
        Action::Wait,
        &[
            optional("ms", Integer(0, 120_000), "With text, the limit. Default 10000"),
            optional("text", Text, ""),
        ],
        "Wait until the page shows some text, which is best, or for some milliseconds.",
    ),
    tool("browser_back", Action::Back, &[], "Go back to the previous page."),
    tool("browser_reload", Action::Reload, &[], "Load the page again."),
    tool(
        "browser_eval",
        Action::Eval,
        &[required("js", Name, "An expression, or statements. await works")],
        "Run JavaScript in the page and return its value. Use it for what a snapshot lacks: the \
         data behind a canvas or chart, the URLs of links and images, or scrolling.",
    ),
    tool(
        "browser_screenshot",
        Action::Screenshot,
        &[FOCUS],
        "Look at the visible part of the page. This is slow and inexact, so use it last: for \
         layout, colours, or what the other browser tools cannot get.",
    ),
    tool(
        "browser_read_image",
        Action::ReadImage,
        &[required("url", Name, "Absolute, or relative to the page"), FOCUS],
        "Look at one image in full, fetched with the browser's cookies. Prefer it to a screenshot \
         for photos, scans and image viewers, and find the URL with browser_eval. For a canvas, \
         get one with `new Promise(r => canvas.toBlob(b => r(URL.createObjectURL(b))))`.",
    ),
];
