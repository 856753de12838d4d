//! What an image's root file system means for commands.

use outboard_sandbox::SandboxConfig;
use outboard_sandbox::conformance::Fixture;
use outboard_testkit::supplied;

use super::sh;
use crate::commands::{refused, run};

/// The tests' image after a script has run in it, with more variables. It is removed when dropped.
struct Image(String);

impl Image {
    fn after(script: &str, variables: &str) -> Self {
        let base = supplied("OUTBOARD_TEST_DOCKER_IMAGE");
        Self(sh(&format!(
            r#"id=$(docker create --network none {base} sh -ec '{script}'); docker start --attach $id
            docker commit --change 'ENV {variables}' $id; docker rm $id >/dev/null"#
        )))
    }

    fn config(&self) -> SandboxConfig {
        SandboxConfig::docker(&self.0)
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        sh(&format!("docker rmi --force {} || true", self.0));
    }
}

#[tokio::test]
async fn a_pruned_container_with_a_writable_root_is_set_up_again_and_that_is_told() {
    let test = async |fixture: &Fixture| {
        let setup = "echo x >>runs; touch /usr/local/installed; test ! -e broken";
        let sandbox = fixture.create(fixture.config().hardened(false).setup(setup)).await;
        let read_only = fixture.create(fixture.config().setup("echo x >>runs")).await;
        let runs = "ls /usr/local/installed >/dev/null && wc -l <runs";
        let prune = async |sandbox: &outboard_sandbox::Sandbox| {
            sandbox.sleep().await.unwrap();
            sh(&format!("docker rm outboard-{}", sandbox.id()));
        };
        run(&sandbox, "true").await;
        sandbox.sleep().await.unwrap();
        assert_eq!(
            (&*run(&sandbox, runs).await, fixture.events.warnings(&sandbox).len()),
            ("1", 0)
        );

        prune(&sandbox).await;
        assert_eq!(run(&sandbox, &format!("touch broken; {runs}")).await, "2");
        prune(&sandbox).await;
        assert_eq!(run(&sandbox, runs).await, "3");
        sandbox.sleep().await.unwrap();
        assert_eq!(run(&sandbox, runs).await, "3");
        let [first, second] = &fixture.events.warnings(&sandbox)[..] else {
            panic!("not reported twice")
        };
        assert!(first.starts_with("sandbox_root_lost") && first.contains("`setup` has run again"));
        assert!(second.contains("failed with exit code 1"), "{second}");

        run(&read_only, "true").await;
        prune(&read_only).await;
        assert_eq!(run(&read_only, "wc -l <runs").await, "1");
        assert_eq!(fixture.events.warnings(&read_only), [""; 0]);
    };
    super::subject().run(test).await;
}

#[tokio::test]
async fn an_images_read_only_install_folders_move_home_and_its_identity_stays() {
    let image = Image::after(
        "git config --system user.name Image; git config --system user.email image@a.test; mkdir -p /go/pkg/mod",
        "GEM_HOME=/usr/local/bundle GOPATH=/go CARGO_HOME=/usr/local/cargo PNPM_HOME=/tmp/pnpm",
    );
    let test = async |fixture: &Fixture| {
        let sandbox = fixture.create(image.config()).await;
        let folders =
            "echo $GEM_HOME $GEM_PATH $GOPATH $GOMODCACHE $CARGO_HOME $PNPM_HOME | sed s,$HOME,~,g";
        let expected = "~/.local/share/gem /usr/local/bundle: ~/go /go/pkg/mod ~/.cargo /tmp/pnpm";
        assert_eq!(run(&sandbox, folders).await, expected);
        assert_eq!(run(&sandbox, "git config user.name").await, "Image");
        let writable = fixture.create(image.config().hardened(false)).await;
        assert_eq!(run(&writable, "echo $GOPATH $PIP_BREAK_SYSTEM_PACKAGES").await, "/go");
    };
    super::subject().run(test).await;
}

#[tokio::test]
async fn an_image_without_git_lfs_is_named_and_never_commits_a_file_raw() {
    let image = Image::after("rm /usr/bin/git-lfs /etc/gitconfig", "A=b");
    let test = async |fixture: &Fixture| {
        let user = crate::git_settings::User::new(fixture);
        user.sh(crate::git_settings::WITH_LFS);
        let sandbox = fixture.create(image.config().dir(user.project()).git_writable(true)).await;
        assert_eq!(run(&sandbox, "git status -s").await, "");
        assert!(fixture.events.warnings(&sandbox).concat().starts_with("git_lfs_missing"));
        refused(&sandbox, "echo more >>a.bin; git commit -am b", "git-lfs: not found").await;
        assert_eq!(user.sh("git rev-list --count HEAD"), "1");
    };
    super::subject().run(test).await;
}
