//! Git in a `dir`, on each kind that has one. The user's part is played by real git on the host.

mod made_inside;
mod subfolder;
mod users;
mod writable;

use std::{os::unix::process::CommandExt, path::PathBuf, process::Command, sync::Arc};

use outboard_sandbox::conformance::Events;
use outboard_sandbox::{Kind, Sandbox, SandboxConfig, SandboxEvent, Sandboxes};
use tempfile::TempDir;

/// Docker refuses a folder of root's.
const OWNER_IN_DOCKER: u32 = 4242;
/// For the agent's commits.
const GIT: &str = "git -c user.name=B -c user.email=b@b.test";
/// Shell functions for the user's scripts.
const PRELUDE: &str = r#"
    repo() { git init -q "$1"; (cd "$1"; echo a >a; git add .; git commit -qm First); }
    hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "${2:-true}" >"$1"; chmod +x "$1"; }
"#;

/// A user with a home folder, projects beside it, and a backend.
struct User {
    config: SandboxConfig,
    root: PathBuf,
    sandboxes: Sandboxes,
    events: Arc<Events>,
    _folder: TempDir,
}

impl User {
    fn new(config: SandboxConfig) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let (root, events) = (folder.path().canonicalize().unwrap(), Arc::<Events>::default());
        let user =
            Self { sandboxes: backend(&root, &events), config, root, events, _folder: folder };
        std::os::unix::fs::chown(&user.root, user.id(), user.id()).unwrap();
        user.sh("mkdir home");
        user
    }

    fn is_on_docker(&self) -> bool {
        self.config.kind == Some(Kind::Docker)
    }

    fn id(&self) -> Option<u32> {
        self.is_on_docker().then_some(OWNER_IN_DOCKER)
    }

    /// Leaves the sandboxes as a killed backend would, and starts the next.
    async fn crash(&mut self) {
        self.sandboxes.detach().await;
        self.sandboxes = backend(&self.root, &self.events);
    }

    fn in_dir(&self, dir: &str) -> SandboxConfig {
        self.config.clone().dir(self.root.join(dir))
    }

    async fn open(&self, dir: &str) -> Sandbox {
        self.sandboxes.create(self.in_dir(dir)).await.unwrap()
    }

    async fn open_writable(&self, dir: &str) -> Sandbox {
        self.sandboxes.create(self.in_dir(dir).git_writable(true)).await.unwrap()
    }

    /// Why no command runs in this folder.
    async fn refusal(&self, dir: &str) -> String {
        let run = async { self.sandboxes.create(self.in_dir(dir)).await?.exec("true").await };
        let error = run.await.unwrap_err();
        assert!(error.is_bad_input(), "{error}");
        error.to_string()
    }

    fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{PRELUDE}{script}")]).current_dir(&self.root).env_clear();
        shell.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", self.root.join("home"));
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "A").env(format!("GIT_{role}_EMAIL"), "a@b.test");
        }
        if let Some(id) = self.id() {
            shell.uid(id).gid(id);
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Shell functions for the agent, which plant what would leave a marker on the host.
    fn tools(&self) -> String {
        let touch = format!("touch {}/marker", self.root.display());
        format!(
            r#"set -e
            setting() {{ printf '[core]\n\tfsmonitor = "{touch}; false"\n' >>"$1"; }}
            hook() {{ mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n{touch}\n' >"$1"; chmod +x "$1"; }}
            repo() {{ git init -q "$1"; (cd "$1"; echo a >a; git add .; {GIT} commit -qm First); }}
            "#
        )
    }

    async fn plant(&self, sandbox: &Sandbox, script: &str) -> Vec<String> {
        let output = sandbox.exec(self.tools() + script).await.unwrap().check();
        output.unwrap_or_else(|error| panic!("{script}: {error}")).notes
    }

    /// Uses git in these folders as a person would, and tells whether that ran something planted.
    fn runs_planted_code_in(&self, folders: &str) -> bool {
        let script = format!(
            "for folder in {folders}; do (cd $folder; set +e
                 git status; git diff; git checkout -b x; git checkout -; git branch -D x; true
             ) >/dev/null 2>&1; done; if rm marker 2>/dev/null; then echo ran; fi"
        );
        self.sh(&script) == "ran"
    }

    fn warnings(&self, sandbox: &Sandbox, wanted: &str) -> Vec<String> {
        let message = |event| match event {
            SandboxEvent::Warning { code, message, .. } if code == wanted => Some(message),
            _ => None,
        };
        self.events.of(sandbox).into_iter().filter_map(message).collect()
    }
}

impl Drop for User {
    fn drop(&mut self) {
        crate::commands::delete_all(&self.sandboxes);
    }
}

fn backend(root: &std::path::Path, events: &Arc<Events>) -> Sandboxes {
    let mut builder = Sandboxes::builder(root.join("data")).observer(events.clone());
    builder = builder.variable("HOME", root.join("home").to_string_lossy());
    for unset in ["XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_TEMPLATE_DIR"] {
        builder = builder.variable(unset, "");
    }
    builder
        .variable("DOCKER_HOST", std::env::var("OUTBOARD_TEST_DOCKER_HOST").unwrap_or_default())
        .build()
}

/// Each command must fail because the sandbox may not change that path.
async fn all_refused(sandbox: &Sandbox, commands: &[&str]) {
    for command in commands {
        let output = sandbox.exec(*command).merge_output().await.unwrap();
        let is_refused = ["Read-only file system", "busy", "cross-device"]
            .iter()
            .any(|it| output.stdout.contains(it));
        assert!(!output.success() && is_refused, "{command}: {}", output.stdout);
    }
}

/// The notes on a command that must fail.
async fn notes_on(sandbox: &Sandbox, command: &str) -> String {
    let output = sandbox.exec(command).await.unwrap();
    assert!(!output.success(), "{command}");
    output.notes.join("\n")
}

macro_rules! on_both_kinds {
    ($($module:ident { $($test:ident),* $(,)? })*) => {
        #[cfg(target_os = "linux")]
        mod local {$($(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let config = outboard_sandbox::SandboxConfig::local().toolchains(false);
                super::$module::$test(super::User::new(config)).await;
            }
        )*)*}
        #[cfg(feature = "docker")]
        mod docker_as_root {$($(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let image = outboard_testkit::supplied("OUTBOARD_TEST_DOCKER_IMAGE");
                super::$module::$test(super::User::new(outboard_sandbox::SandboxConfig::docker(image))).await;
            }
        )*)*}
    };
}

on_both_kinds! {
    users {
        nested_repositories_are_read_only_at_any_depth,
        hook_folders_are_read_only_even_if_missing,
        included_settings_are_read_only_under_any_condition,
        what_links_and_settings_name_in_the_work_tree_is_read_only,
        global_settings_and_templates_in_the_folder_are_read_only,
        a_link_on_the_way_to_the_hooks_cannot_be_replaced,
        a_plain_folder_cannot_become_a_repository_and_holds_nothing_of_ours,
        what_the_user_adds_while_it_is_awake_is_kept_and_protected,
        a_folder_that_cannot_be_made_safe_is_refused,
        a_failure_on_read_only_git_says_what_to_use,
        husky_is_off_unless_the_agent_can_commit,
    }
    made_inside {
        a_new_repository_loses_its_hooks_and_commands_and_still_works,
        no_layout_or_pointer_hides_settings,
        hooks_that_the_users_settings_name_are_disabled_in_it_too,
        what_git_and_lfs_set_up_by_themselves_is_left_alone,
        file_tools_and_background_processes_are_covered,
        it_is_disarmed_after_a_crash_at_sleep_and_at_delete,
        a_folder_that_cannot_be_listed_hides_nothing,
        a_new_worktree_keeps_hooks_while_they_equal_the_users,
    }
    writable {
        commits_work_but_settings_and_hooks_stay_read_only,
        an_empty_folder_can_become_a_repository_without_hooks,
        it_can_be_changed_for_the_next_command,
        settings_that_the_user_replaces_while_a_process_runs_are_named,
    }
    subfolder {
        git_agrees_with_outside_and_only_the_subfolder_is_writable,
        private_files_of_the_enclosing_repository_are_hidden,
        a_home_folder_or_an_unrelated_repository_is_not_shown,
        commits_work_in_a_subfolder_of_a_linked_worktree,
        what_other_packages_have_built_for_import_is_shown,
        a_write_outside_it_says_what_to_do,
        a_private_file_stays_hidden_when_the_agent_has_git_track_it,
    }
}
