//! Git in a sandbox with a `dir` agrees with the user's git outside.

mod lfs;
mod settings;

use std::{path::PathBuf, process::Command};

use outboard_sandbox::conformance::{Fixture, Subject};
use outboard_sandbox::{Sandbox, SandboxConfig};
use tempfile::TempDir;

/// Commits the file `a.bin` to LFS.
pub(crate) const WITH_LFS: &str =
    "git lfs install; git init -q; git lfs track '*.bin'; echo one >a.bin
    touch -d @1000000000 a.bin; git add -A; git -c user.name=A -c user.email=a@a.test commit -qm a";

/// Someone with a home folder and, beside it, a project. The fixture's backend runs as them.
pub(crate) struct User {
    root: PathBuf,
    _folder: TempDir,
}

impl User {
    pub(crate) fn new(fixture: &Fixture) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let user = Self { root: folder.path().canonicalize().unwrap(), _folder: folder };
        for name in ["home", "project"] {
            std::fs::create_dir(user.root.join(name)).unwrap();
        }
        if rustix::process::geteuid().is_root() {
            // Docker refuses a folder of root's, and this makes the owner differ from the backend's user.
            for path in [user.root.clone(), user.root.join("home"), user.project()] {
                std::os::unix::fs::chown(path, Some(4242), Some(4242)).unwrap();
            }
        }
        user.set_variables(fixture, &[]);
        user
    }

    /// Starts a backend with these variables, and none other of git's.
    fn set_variables(&self, fixture: &Fixture, variables: &[(&str, &str)]) {
        let roles = ["AUTHOR", "COMMITTER"].into_iter();
        let identity =
            roles.flat_map(|role| ["NAME", "EMAIL"].map(|it| format!("GIT_{role}_{it}")));
        let others = ["EMAIL", "GIT_CONFIG_COUNT", "GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"];
        fixture.start(|builder| {
            let unset = identity.chain(others.map(String::from));
            let builder = unset
                .fold(builder, |builder, name| builder.variable(name, ""))
                .variable("HOME", self.path("home"))
                .variable("GIT_CONFIG_SYSTEM", self.path("system"));
            variables.iter().fold(builder, |builder, (name, value)| builder.variable(*name, *value))
        });
    }

    fn path(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }

    pub(crate) fn project(&self) -> PathBuf {
        self.root.join("project")
    }

    /// Runs a script in the project, outside any sandbox.
    pub(crate) fn sh(&self, script: &str) -> String {
        use std::os::unix::{fs::MetadataExt, process::CommandExt};
        let owner = self.root.metadata().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.project()).uid(owner.uid()).gid(owner.gid());
        shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        shell.env("HOME", self.path("home")).env("GIT_CONFIG_SYSTEM", self.path("system"));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    async fn sandbox(&self, fixture: &Fixture, git_writable: bool) -> Sandbox {
        fixture.create(fixture.config().dir(self.project()).git_writable(git_writable)).await
    }
}

macro_rules! cases {
    ($subject:expr) => {
        outboard_sandbox::conformance::tests! { $subject;
            crate::git_settings::settings {
                the_identity_is_the_one_that_git_resolves_for_the_folder,
                projects_in_a_folder_get_their_conditional_settings,
                line_ends_ignore_rules_and_attributes_apply_and_reach_a_fork,
                credentials_and_commands_stay_outside,
                a_repositorys_signing_and_file_monitor_do_not_get_in_the_way,
                an_agent_cannot_choose_the_file_that_is_copied_in,
                settings_that_git_cannot_read_are_reported,
            }
            crate::git_settings::lfs {
                lfs_works_in_a_subfolder_and_a_worktree,
                lfs_works_on_a_read_only_repository,
                a_commit_stores_a_pointer_and_an_object_that_the_user_finds,
            }
        }
    };
}

#[cfg(target_os = "linux")]
mod local {
    use super::*;

    cases!(Subject::new(SandboxConfig::local()));

    outboard_sandbox::conformance::tests! { Subject::new(SandboxConfig::local());
        crate::git_settings::lfs { git_lfs_is_found_outside_the_systems_folders }
    }
}

#[cfg(feature = "docker")]
mod docker {
    cases!(crate::docker::subject());
}
