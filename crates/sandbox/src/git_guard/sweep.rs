//! Finds the repositories in a `dir`, and disarms those that the sandbox has made.

use std::io;
use std::path::{Path, PathBuf};

use super::disarm::{Hazard, Inspector};
use super::layout::Layout;
use super::paths::{self, Identity};
use super::repository::Settings;
use super::scan::{Matches, Wanted};
use super::state::State;
use super::{Guard, Warning};

/// Pointers, settings and hooks each take a round, and a pointer can hide another.
const MAX_ROUNDS: usize = 8;
const MAX_NAMED: usize = 6;
const LONGEST_NAME: usize = 120;

#[derive(Default)]
pub(super) struct Classified {
    /// The user's repositories.
    pub users: Vec<PathBuf>,
    /// Folders that the user has closed, and that may hold more.
    pub closed: Vec<PathBuf>,
    pub warnings: Vec<Warning>,
}

/// What a sweep has done, for its warnings.
#[derive(Default)]
struct Report {
    disabled: Vec<String>,
    failed: Vec<String>,
    opened: Vec<String>,
}

impl Guard {
    /// What is new is the sandbox's if that `was_active`, and otherwise the user's.
    pub(super) fn classify(
        &mut self,
        state: &mut State,
        was_active: bool,
    ) -> io::Result<Classified> {
        let (layout, mut report) = (&state.layout, Report::default());
        let mut found = self.search(layout)?;
        if was_active {
            while found.closed.iter().filter(|it| report.open(layout, it)).count() > 0 {
                found = self.search(layout)?;
            }
            // A `.git` may be the user's, and is disarmed like any other.
            let reserved = layout.reserved.iter().filter(|it| !it.ends_with(".git"));
            for path in reserved.filter(|it| paths::exists(it)) {
                report.remove(layout, &Hazard::whole(path.clone()));
            }
        }

        let global = Settings::global(&mut self.git)?;
        let mut inspector = Inspector { git: &mut self.git, global: &global, layout };
        let (mut users, mut made_inside) = (Vec::new(), Vec::new());
        for entry in found.paths {
            let Some(identity) = Identity::of(&entry) else { continue };
            let is_out_of_reach =
                layout.read_only_above(&entry).is_some_and(|it| state.is_mounted(it));
            // One of the sandbox's becomes the user's when they give it a hook or a setting of their own.
            let mut is_unchanged =
                || state.made_inside.contains(&identity) && inspector.hazards(&entry).is_empty();
            let is_users = state.is_users(&entry, identity)
                || is_out_of_reach
                || !(was_active || is_unchanged());
            if is_users {
                users.push((entry, identity));
                continue;
            }
            made_inside.push(identity);
            for _ in 0..if was_active { MAX_ROUNDS } else { 0 } {
                let hazards = inspector.hazards(&entry);
                if hazards.iter().filter(|it| report.remove(layout, it)).count() == 0 {
                    break;
                }
            }
        }

        // A search can miss what the sandbox moves meanwhile, so the user's are forgotten only when it is idle.
        let mut known: Vec<_> =
            users.iter().map(|(path, it)| (path.to_string_lossy().into_owned(), *it)).collect();
        if was_active {
            let is_missed =
                |(path, _): &&(String, Identity)| !known.iter().any(|(it, _)| it == path);
            known.extend(state.users.iter().filter(is_missed).cloned().collect::<Vec<_>>());
        }
        (state.users, state.made_inside) = (known, made_inside.into_iter().collect());
        let users = users.into_iter().map(|(path, _)| path).collect();
        Ok(Classified { users, closed: found.closed, warnings: report.warnings() })
    }

    fn search(&mut self, layout: &Layout) -> io::Result<Matches> {
        let tops: Vec<_> = layout.tops().cloned().collect();
        self.repositories.search(&tops, Wanted::Repositories, |_| false)
    }
}

impl Report {
    /// Opens a folder that the sandbox has closed, since git can run in a folder that cannot be listed.
    fn open(&mut self, layout: &Layout, folder: &Path) -> bool {
        let name = name(&layout.dir, folder);
        let may_open = layout.is_writable(folder) && !self.opened.contains(&name);
        let top = layout.top_of(folder).filter(|_| may_open);
        let is_opened = top.is_some_and(|top| paths::make_listable(top, folder).is_ok());
        self.opened.extend(is_opened.then_some(name));
        is_opened
    }

    fn remove(&mut self, layout: &Layout, hazard: &Hazard) -> bool {
        let name = name(&layout.dir, &hazard.path);
        let outcome = hazard.remove(layout);
        match (&outcome, &hazard.filtered) {
            (Ok(()), None) => self.disabled.push(name),
            (Ok(()), Some((keys, _))) => {
                let keys: Vec<_> = keys.iter().map(|key| plain(key)).collect();
                self.disabled.push(format!("{} in {name}", list(&keys)));
            }
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {}
            (Err(error), _) => self.failed.push(format!("{name} ({error})")),
        }
        outcome.is_ok()
    }

    fn warnings(self) -> Vec<Warning> {
        let say = |code, names: Vec<String>, before: &str, after: &str| {
            (!names.is_empty()).then(|| (code, format!("{before} {}. {after}", list(&names))))
        };
        let warnings = [
            say(
                "git_disarmed",
                self.disabled,
                "Git hooks and settings that appeared while the sandbox ran were disabled, since git would obey them outside it:",
                "Each original is kept as NAME.disabled.",
            ),
            say(
                "git_unsafe",
                self.failed,
                "Git hooks or settings that appeared while the sandbox ran could not be disabled:",
                "Remove them before you run git there.",
            ),
            say(
                "folder_opened",
                self.opened,
                "These folders were made readable to their owner again:",
                "They could not be checked for git hooks otherwise.",
            ),
        ];
        warnings.into_iter().flatten().collect()
    }
}

/// A path for a message. The sandbox may have chosen it.
pub(super) fn name(dir: &Path, path: &Path) -> String {
    plain(&path.strip_prefix(dir).ok().filter(|_| path != dir).unwrap_or(path).to_string_lossy())
}

fn plain(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " ./_-+@*".contains(c);
    let cut = text.chars().count().saturating_sub(LONGEST_NAME);
    let end = text.chars().skip(cut).map(|c| if is_plain(c) { c } else { '?' });
    (cut > 0).then_some('…').into_iter().chain(end).collect()
}

fn list(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
