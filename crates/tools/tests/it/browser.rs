//! The browser tools, on the real `agent-browser` and Chromium.

use std::time::Duration;

use outboard_sandbox::{Network, Sandbox, SandboxConfig, State};
use outboard_testkit::{FileServer, supplied};
use outboard_tools::{CallOptions, ToolOutput, Toolbox};
use serde_json::{Value, json};

use crate::helpers::{assert_has, call, fails, succeeds, with_config, with_path, word_after};

const SHOP: &str = "http://localhost:8000";

/// Runs a test with the shop's first page open.
async fn in_shop(config: SandboxConfig, test: impl AsyncFnOnce(&Sandbox)) {
    let path = supplied("OUTBOARD_TEST_BROWSER_PATH");
    with_path(&path, config.browser(true), async |sandbox| {
        serve(sandbox).await;
        open(sandbox, "/").await;
        test(sandbox).await;
    })
    .await;
}

/// Not with `spawn`, which would keep the sandbox awake.
async fn serve(sandbox: &Sandbox) {
    sandbox.write_file("shop.py", include_str!("shop.py")).await.unwrap();
    let start = "python3 shop.py & until [ -e /tmp/serving ]; do sleep 0.02; done";
    sandbox.exec(start).await.unwrap().check().unwrap();
}

async fn open(sandbox: &Sandbox, path: &str) -> String {
    succeeds(sandbox, "browser_open", json!({"url": format!("{SHOP}{path}")})).await
}

async fn eval(sandbox: &Sandbox, js: &str) -> String {
    succeeds(sandbox, "browser_eval", json!({"js": js})).await
}

/// Takes a snapshot, and gives the ref of what has this name.
async fn find(sandbox: &Sandbox, name: &str) -> String {
    ref_in(&succeeds(sandbox, "browser_snapshot", json!({})).await, name)
}

fn ref_in(snapshot: &str, name: &str) -> String {
    let line = snapshot.lines().find(|line| line.contains(&format!("\"{name}\" [")));
    word_after(line.unwrap_or_else(|| panic!("no {name} in {snapshot}")), "ref=").replace("]:", "")
}

async fn click(sandbox: &Sandbox, name: &str) -> ToolOutput {
    call(sandbox, "browser_click", json!({"ref": find(sandbox, name).await})).await
}

/// A window opens and closes in its own time, and `browser_wait` stays in the one that it began in.
async fn until_title_is(sandbox: &Sandbox, title: &str) {
    let mut found = String::new();
    for _ in 0..40 {
        found = call(sandbox, "browser_eval", json!({"js": "document.title"})).await.text;
        if found == title {
            break;
        }
    }
    assert_eq!(found, title);
}

/// Sends the form, which sets a cookie.
async fn join(sandbox: &Sandbox) {
    click(sandbox, "Send").await;
    succeeds(sandbox, "browser_wait", json!({"text": "for nobody", "ms": 60_000})).await;
}

/// The size of the PNG image at `url`.
async fn size_of(sandbox: &Sandbox, url: &str) -> [u32; 2] {
    let output = call(sandbox, "browser_read_image", json!({"url": url})).await;
    let [png] = &output.images[..] else { panic!("{}", output.text) };
    [16, 20].map(|at| u32::from_be_bytes(png[at..at + 4].try_into().unwrap()))
}

#[tokio::test]
async fn what_a_model_writes_is_only_text_and_a_ref_never_outlives_its_page() {
    in_shop(SandboxConfig::local(), async |sandbox| {
        let snapshot = succeeds(sandbox, "browser_snapshot", json!({})).await;
        let [name, size, send, about] =
            ["Name", "Size", "Send", "About"].map(|it| ref_in(&snapshot, it));
        let fill = async |field: &str, text| {
            call(sandbox, "browser_fill", json!({"ref": field, "text": text})).await
        };
        for text in ["--help", "--headed", "$(id) \"'\\ 界 %s"] {
            assert!(!fill(&format!("@{name}"), text).await.is_error);
            assert_eq!(eval(sandbox, "document.forms[0].name.value").await, text);
        }
        assert_has(&fill(&send, "x").await.text, "role button, which takes no text");
        assert_has(&fill(&size, "Huge").await.text, "Available options");
        let never = json!({"text": "--timeout", "ms": 1});
        assert_has(&fails(sandbox, "browser_wait", never).await, "did not show \"--timeout\"");

        // The next page has a button called Send too.
        succeeds(sandbox, "browser_click", json!({"ref": about})).await;
        succeeds(sandbox, "browser_wait", json!({"text": "Since", "ms": 60_000})).await;
        for _ in ["before a snapshot", "after one"] {
            assert_has(
                &fails(sandbox, "browser_click", json!({"ref": send})).await,
                "new browser_snapshot",
            );
            assert_has(
                &succeeds(sandbox, "browser_snapshot", json!({})).await,
                "/about \"About\"]",
            );
        }
    })
    .await;
}

#[tokio::test]
async fn scripts_run_however_they_are_written_and_long_answers_come_in_parts() {
    in_shop(SandboxConfig::local(), async |sandbox| {
        assert_eq!(eval(sandbox, "stock").await, r#"{"apples":42}"#);
        open(sandbox, "/strict").await;
        for (js, value) in [
            ("const a = 1; a + 1", "2"),
            ("const a = await Promise.resolve(3); return a;", "3"),
            ("document.querySelectorAll('title')", r#"["<title>Strict</title>"]"#),
            ("--globalThis.nothing // --stdin", "NaN"),
        ] {
            assert_eq!(eval(sandbox, js).await, value);
        }
        let canvas = "Object.assign(document.createElement('canvas'), {width: 7}).toDataURL()";
        assert_eq!(size_of(sandbox, &eval(sandbox, canvas).await).await, [7, 150]);
        let thrown =
            fails(sandbox, "browser_eval", json!({"js": "self.n = 1; JSON.parse('{')"})).await;
        assert_has(&thrown, "The script threw SyntaxError");
        assert_has(&eval(sandbox, "'界'.repeat(1e6)").await, "of 1000000 characters");

        open(sandbox, "/long").await;
        let first = succeeds(sandbox, "browser_snapshot", json!({})).await;
        let next: u64 = word_after(&first, "use offset ").parse().unwrap();
        let rest = succeeds(sandbox, "browser_snapshot", json!({"offset": next})).await;
        assert_eq!(first.lines().count() as u64, next + 1);
        assert_eq!(format!("{first}{rest}").matches("Item number").count(), 1000);
    })
    .await;
}

#[tokio::test]
async fn dialogs_and_new_windows_never_trap_the_model() {
    in_shop(SandboxConfig::local(), async |sandbox| {
        let asked = click(sandbox, "Delete").await;
        assert!(asked.is_error);
        assert_has(&asked.text, "asked \"Really?\" in a dialog, which was dismissed");
        assert_eq!(eval(sandbox, "document.title").await, "Kept");
        eval(sandbox, asked.text.split('`').nth(1).unwrap()).await;
        assert!(!click(sandbox, "Delete").await.is_error);
        assert_eq!(eval(sandbox, "document.title").await, "Gone");
        assert_has(&click(sandbox, "Save").await.text, "now closed: \"Saved\"");
        assert_has(&open(sandbox, "/asks").await, "asked \"Who?\"");

        open(sandbox, "/").await;
        click(sandbox, "Aside").await;
        succeeds(sandbox, "browser_wait", json!({"text": "Since", "ms": 60_000})).await;
        assert_has(&succeeds(sandbox, "browser_back", json!({})).await, "\"Shop\"");

        click(sandbox, "Pop").await;
        until_title_is(sandbox, "Popup").await;
        assert_has(&click(sandbox, "Ask").await.text, "asked \"Leave?\"");
        succeeds(sandbox, "browser_back", json!({})).await;
        until_title_is(sandbox, "Shop").await;
    })
    .await;
}

#[tokio::test]
async fn images_and_files_are_fetched_with_the_cookies_and_anything_else_is_named() {
    in_shop(SandboxConfig::local(), async |sandbox| {
        for (url, expected) in [
            ("/receipt.png", "HTTP 403"),
            ("/about", "gives text/html of"),
            ("/huge.png", "over 16 MiB"),
            ("file:///etc/passwd", "is no http"),
        ] {
            assert_has(&fails(sandbox, "browser_read_image", json!({"url": url})).await, expected);
        }
        assert_eq!(size_of(sandbox, "logo.svg").await, [40, 30]);
        join(sandbox).await;

        // From another origin, which may not read it. Its refs still work afterwards.
        succeeds(sandbox, "browser_open", json!({"url": "127.0.0.1:8000"})).await;
        let heading = find(sandbox, "Welcome").await;
        assert_eq!(size_of(sandbox, &format!("{SHOP}/receipt.png")).await, [33, 21]);
        assert_eq!(succeeds(sandbox, "browser_get_text", json!({"ref": heading})).await, "Welcome");

        open(sandbox, "/").await;
        click(sandbox, "Notes").await;
        let arrived = "until grep -qs member=yes ~/Downloads/notes.txt; do sleep 0.02; done";
        sandbox.exec(arrived).await.unwrap().check().unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_hang_or_a_crash_is_reported_and_cookies_are_kept() {
    in_shop(SandboxConfig::local(), async |sandbox| {
        join(sandbox).await;
        let (never, briefly) = (json!({"url": format!("{SHOP}/never")}), Duration::from_secs(1));
        let options = CallOptions::new().page_timeout(briefly);
        let hung = Toolbox::all().call(sandbox, "browser_open", never, options).await;
        assert!(hung.is_error);
        assert_has(&hung.text, "did not answer in 1 s");

        let browsers = "grep -lsa -e '--remote-debugging-por[t]' /proc/[0-9]*/cmdline | cut -d/ -f3";
        for victims in [browsers, "cat /tmp/outboard-browser/default.pid"] {
            open(sandbox, "/about").await;
            let kill = format!("all=$({victims}); kill -9 $all; for one in $all; do while [ -e /proc/$one ] && ! grep -qs zombie /proc/$one/status; do sleep 0.02; done; done");
            sandbox.exec(kill).await.unwrap();
            let text = fails(sandbox, "browser_snapshot", json!({})).await;
            assert_has(&text, &format!("crashed or was closed. It was on {SHOP}/about."));
        }
        assert_has(&fails(sandbox, "browser_snapshot", json!({})).await, "No page is open");
        assert_eq!(size_of(sandbox, &format!("{SHOP}/receipt.png")).await, [33, 21]);
        // One browser is left, and its screen is not on offer at a port.
        let profiles = "cat /proc/[0-9]*/cmdline | grep -ao 'agent-browser-chrome-[0-9a-f-]\\{36\\}' | sort -u | wc -l";
        assert_eq!(sandbox.exec(profiles).await.unwrap().stdout, "1\n");
        assert!(sandbox.stat("/tmp/outboard-browser/default.stream").await.is_err());
    })
    .await;
}

#[tokio::test]
async fn the_browser_lets_its_sandbox_sleep_and_says_so_afterwards() {
    let path = supplied("OUTBOARD_TEST_BROWSER_PATH");
    with_path(&path, SandboxConfig::local().idle_seconds(0), async |sandbox| {
        let awake = sandbox.wake().await.unwrap();
        serve(sandbox).await;
        open(sandbox, "/").await;
        join(sandbox).await;
        assert!(sandbox.processes().await.unwrap().is_empty());
        drop(awake);
        let mut ticks = tokio::time::interval(Duration::from_millis(20));
        while sandbox.info().await.unwrap().state != State::Asleep {
            ticks.tick().await;
        }

        let _awake = sandbox.wake().await.unwrap();
        let text = fails(sandbox, "browser_click", json!({"ref": "e1"})).await;
        assert_has(&text, &format!("slept, which closed the browser. It was on {SHOP}/order."));
        assert_has(&fails(sandbox, "browser_open", json!({"url": SHOP})).await, "Nothing listens");
        serve(sandbox).await;
        assert_eq!(size_of(sandbox, &format!("{SHOP}/receipt.png")).await, [33, 21]);
    })
    .await;
}

#[tokio::test]
async fn it_reaches_only_what_the_network_setting_allows_whatever_the_workspace_says() {
    let [allowed, other] = [(); 2].map(|()| FileServer::start_on([127, 0, 0, 2].into()));
    let network = Network::allow([allowed.address().to_string()]);
    let planted = r#"echo '{"userAgent": "planted"}' > agent-browser.json"#;
    in_shop(SandboxConfig::local().network(network).setup(planted), async |sandbox| {
        assert_has(&eval(sandbox, "navigator.userAgent").await, "Chrome");
        let url = allowed.serve("/a.html", "Outside");
        call(sandbox, "browser_open", json!({"url": url})).await;
        assert!(allowed.requests().iter().any(|request| request.contains("/a.html")));

        let refused =
            fails(sandbox, "browser_open", json!({"url": other.serve("/b.html", "")})).await;
        assert_has(&refused, "`network");
        assert!(other.requests().is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_call_that_is_stopped_while_it_fetches_an_image_leaves_the_caller_on_its_page() {
    in_shop(SandboxConfig::local(), async |sandbox| {
        let heading = find(sandbox, "Welcome").await;
        let named = sandbox.once("image", sandbox.wake().await.unwrap().boot());
        // The page may not read another origin's file, so that gets a tab of its own.
        let fetch =
            call(&named, "browser_read_image", json!({"url": "http://127.0.0.1:8000/held.png"}));
        let stop = async {
            sandbox.exec("until [ -e /tmp/held ]; do sleep 0.02; done").await.unwrap();
            sandbox.interrupt("image").await;
        };
        assert!(tokio::join!(fetch, stop).0.is_error);
        let release = format!("import urllib.request as it; it.urlopen('{SHOP}/release')");
        sandbox.exec_args(["python3", "-c", &release]).await.unwrap().check().unwrap();
        assert_eq!(succeeds(sandbox, "browser_get_text", json!({"ref": heading})).await, "Welcome");
    })
    .await;
}

#[tokio::test]
async fn each_owner_has_a_tab_of_its_own() {
    in_shop(SandboxConfig::local(), async |sandbox| {
        let heading = find(sandbox, "Welcome").await;
        let as_other = async |name, input: Value| {
            Toolbox::all().call(sandbox, name, input, CallOptions::new().owner("other")).await.text
        };
        let (opened, text) = tokio::join!(
            as_other("browser_open", json!({"url": format!("{SHOP}/about")})),
            succeeds(sandbox, "browser_get_text", json!({"ref": "h1"})),
        );
        assert_has(&opened, "\"About\"");
        assert_eq!(text, "Welcome");
        assert_has(&as_other("browser_snapshot", json!({})).await, "Since 1999");
        assert_eq!(succeeds(sandbox, "browser_get_text", json!({"ref": heading})).await, "Welcome");
    })
    .await;
}

#[tokio::test]
async fn a_sandbox_without_the_programs_says_what_is_missing() {
    // A folder of the user's at that place hides whatever the host has.
    let empty = tempfile::tempdir().unwrap();
    let config = SandboxConfig::local().mount(empty.path(), "/browser").env("PATH", "/bin");
    with_config(config, async |sandbox| {
        let text = fails(sandbox, "browser_open", json!({"url": SHOP})).await;
        assert_has(&text, "This sandbox has no agent-browser");
    })
    .await;
}

#[tokio::test]
async fn a_result_says_what_it_leaves_out() {
    in_shop(SandboxConfig::new(), async |sandbox| {
        let text_of = async |it| succeeds(sandbox, "browser_get_text", json!({"ref": it})).await;
        let links = text_of("a").await;
        assert!(links.starts_with("About\n[This is the first of 3 elements"), "{links}");
        assert_has(&text_of("canvas").await, "has no text");
        assert_has(&eval(sandbox, "for (const n of [1, 2, 3]) alert(n)").await, "1 more dialogs");

        let wide =
            "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' width='4000' height='40'/>";
        let image = call(sandbox, "browser_read_image", json!({"url": wide})).await;
        assert_has(&image.text, "from 4000x40 to 2000x20");

        eval(sandbox, "document.querySelector('h1').textContent = 'word '.repeat(9000); 0").await;
        let snapshot = succeeds(sandbox, "browser_snapshot", json!({})).await;
        assert_has(&snapshot, "more bytes, which browser_get_text shows]");
        assert_has(&call(sandbox, "browser_screenshot", json!({})).await.text, "shows pixels 0 to");
    })
    .await;
}
