//! Reads what `cargo test` prints, and tells skipped tests from failed ones.
//!
//! A Rust test cannot skip itself. One that lacks something fails at once and names the variable, and
//! if that belongs to a need which this machine cannot meet, it is shown and counted as skipped.

use crate::needs::Unmet;

/// The totals of all test binaries.
#[derive(Default)]
pub(crate) struct Tally {
    passed: usize,
    failed: usize,
    ignored: Vec<String>,
    /// The unmet needs for which tests are skipped, each with how many were. With any, Cargo's stderr must be read too.
    skippable: Vec<(Unmet, usize)>,
    /// The present binary's tests that did not pass, and its report on them, which are held back until it ends.
    stopped: Vec<String>,
    report: Vec<String>,
    has_other_errors: bool,
}

impl Tally {
    pub(crate) fn skipping(unmet: &[Unmet]) -> Self {
        Self { skippable: unmet.iter().map(|need| (need.clone(), 0)).collect(), ..Self::default() }
    }

    /// Takes a line, and returns those to show now.
    pub(crate) fn read(&mut self, line: String) -> Vec<String> {
        let test = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... "));
        if self.skippable.is_empty() {
            // Nothing is held back.
        } else if line.starts_with("error: test failed")
            || line.starts_with("error: doctest failed")
        {
            return self.finish_binary(line);
        } else if line == "failures:" || !self.report.is_empty() {
            self.report.push(line);
            return Vec::new();
        } else if let Some((name, "FAILED")) = test {
            self.stopped.push(name.to_owned());
            return Vec::new();
        } else if line.starts_with("error: ") && line.ends_with(" failed:")
            || line.starts_with("    `-p ")
        {
            // Cargo's closing list of binaries does not know of skips.
            return Vec::new();
        } else if line.starts_with("error") {
            self.has_other_errors = true;
        }
        if let Some((name, outcome)) = test
            && let Some(reason) = outcome.strip_prefix("ignored")
        {
            self.ignored.push(format!("{name}{}", reason.replacen(", ", ": ", 1)));
        }
        self.passed += count(&line, "passed;");
        self.failed += count(&line, "failed;");
        vec![line]
    }

    /// Whether skipped tests alone explain a failure of Cargo.
    pub(crate) fn has_only_skips(&self) -> bool {
        self.skipped() > 0 && self.failed == 0 && !self.has_other_errors && self.report.is_empty()
    }

    /// What is still held back, what was left out and why, and the totals.
    pub(crate) fn summary(&self) -> Vec<String> {
        let opt_in = self.ignored.iter().map(|test| format!("Not run (opt-in): {test}"));
        let skips = self.skippable.iter().filter(|(_, count)| *count > 0).map(|(need, count)| {
            format!("Skipped {count} that need {}: {}", need.name, need.cause)
        });
        let Self { passed, failed, .. } = self;
        let (skipped, ignored) = (self.skipped(), self.ignored.len());
        let totals =
            format!("{passed} passed, {failed} failed, {skipped} skipped, {ignored} opt-in");
        self.report.iter().cloned().chain(opt_in).chain(skips).chain([totals]).collect()
    }

    fn skipped(&self) -> usize {
        self.skippable.iter().map(|(_, count)| count).sum()
    }

    /// At the end of a binary that did not pass, for which Cargo printed `error`.
    fn finish_binary(&mut self, error: String) -> Vec<String> {
        let (stopped, report) =
            (std::mem::take(&mut self.stopped), std::mem::take(&mut self.report));
        let result = report.iter().rfind(|line| line.starts_with("test result: "));
        let [passed, failed] = ["passed;", "failed;"].map(|it| result.map_or(0, |r| count(r, it)));
        let (mut shown, mut skipped) = (Vec::new(), 0);
        let text = report.join("\n");
        // The report ends with a list of names, in which the skipped tests are too.
        let text = text.rsplit_once("\nfailures:\n").map_or(&*text, |(sections, _)| sections);
        for name in stopped {
            let heading = format!("---- {name} stdout ----");
            let sections = text.split(&heading).skip(1);
            let output: String = sections.filter_map(|rest| rest.split("\n---- ").next()).collect();
            match self.skippable.iter_mut().find(|(need, _)| need.is_named_in(&output)) {
                Some((need, count)) => {
                    shown.push(format!("test {name} ... skipped, needs {}", need.name));
                    *count += 1;
                    skipped += 1;
                }
                None => shown.push(format!("test {name} ... FAILED\n{heading}{output}")),
            }
        }
        self.passed += passed;
        self.failed += failed.saturating_sub(skipped);
        if skipped > 0 && skipped == failed {
            shown.push(format!("\ntest result: ok. {passed} passed; {skipped} skipped\n"));
        } else {
            self.has_other_errors = true;
            shown.push(error);
        }
        shown
    }
}

/// The number before `label`, if the line is a binary's result.
fn count(line: &str, label: &str) -> usize {
    let before = line.strip_prefix("test result: ").and_then(|rest| rest.split_once(label));
    before.and_then(|(words, _)| words.split_whitespace().next_back()?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LACKS_DOCKER: &str = "this test needs OUTBOARD_TEST_DOCKER_HOST: run it with";

    fn without_docker() -> Tally {
        let cause = "no daemon answers".into();
        Tally::skipping(&[Unmet { name: "Docker", variables: &["OUTBOARD_TEST_DOCKER_"], cause }])
    }

    /// What is shown of a binary in which one test passes, and the others panic with these messages.
    fn shown(tally: &mut Tally, messages: &[&str]) -> String {
        let each =
            |line: &dyn Fn(usize) -> String| (0..messages.len()).map(line).collect::<String>();
        let printed = format!(
            "test fine ... ok\n{}\nfailures:\n\n{}\nfailures:\n{}\n\
             test result: FAILED. 1 passed; {} failed; 0 ignored; finished in 0.00s\n\n\
             error: test failed, to rerun pass `-p a --test it`\n\
             error: 1 target failed:\n    `-p a --test it`",
            each(&|at| format!("test t{at} ... FAILED\n")),
            each(&|at| format!("---- t{at} stdout ----\n\npanicked:\n{}\n\n", messages[at])),
            each(&|at| format!("    t{at}\n")),
            messages.len()
        );
        printed.lines().flat_map(|line| tally.read(line.into())).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn a_test_that_lacks_what_the_machine_cannot_give_is_reported_as_skipped() {
        let mut tally = without_docker();
        let shown = shown(&mut tally, &[LACKS_DOCKER, LACKS_DOCKER]);
        assert!(shown.contains("test t1 ... skipped, needs Docker"), "{shown}");
        assert!(!shown.to_lowercase().contains("fail") && tally.has_only_skips(), "{shown}");
        assert_eq!(
            tally.summary(),
            [
                "Skipped 2 that need Docker: no daemon answers",
                "1 passed, 0 failed, 2 skipped, 0 opt-in"
            ]
        );
    }

    #[test]
    fn a_real_failure_beside_a_skip_still_fails() {
        for other in ["2 + 2 is 5", "this test needs OUTBOARD_TEST_PYTHON: run it with"] {
            let mut tally = without_docker();
            let shown = shown(&mut tally, &[LACKS_DOCKER, other]);
            assert!(shown.contains("t1 ... FAILED") && shown.contains(other), "{shown}");
            assert_eq!(shown.matches("t0").count(), 1, "{shown}");
            assert!(!tally.has_only_skips());
            assert_eq!(tally.summary()[1], "1 passed, 1 failed, 1 skipped, 0 opt-in");
        }
    }

    #[test]
    fn a_skip_hides_neither_a_crash_nor_an_error_of_cargo() {
        for line in ["error: test failed, to rerun pass `--lib`", "error: could not compile `a`"] {
            let mut tally = without_docker();
            shown(&mut tally, &[LACKS_DOCKER]);
            assert_eq!(tally.read(line.into()), [line]);
            assert!(!tally.has_only_skips());
        }
    }

    #[test]
    fn with_no_unmet_need_all_is_shown_and_added_up() {
        let mut tally = Tally::default();
        tally.read("test live::works ... ignored, needs a key, and a network".into());
        tally.read("test result: ok. 3 passed; 0 failed; 1 ignored; finished in 0.00s".into());
        assert!(shown(&mut tally, &[LACKS_DOCKER]).contains("t0 ... FAILED"));
        assert!(!tally.has_only_skips());
        assert_eq!(
            tally.summary(),
            [
                "Not run (opt-in): live::works: needs a key, and a network",
                "4 passed, 1 failed, 0 skipped, 1 opt-in"
            ]
        );
    }
}
