//! What an image's root file system means for commands.

use outboard_sandbox::SandboxConfig;
use outboard_testkit::supplied;

use super::{config, sh};
use crate::{
    commands::{refused, run},
    rig::{Place, Rig},
};

fn place() -> Place {
    Place::new(config()).variable("DOCKER_HOST", supplied("OUTBOARD_TEST_DOCKER_HOST"))
}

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
    let test = async |rig: &Rig| {
        let setup = "echo x >>runs; touch /usr/local/installed; test ! -e broken";
        let sandbox = rig.create(rig.config().hardened(false).setup(setup)).await;
        let read_only = rig.create(rig.config().setup("echo x >>runs")).await;
        let runs = "ls /usr/local/installed >/dev/null && wc -l <runs";
        let prune = async |sandbox: &outboard_sandbox::Sandbox| {
            sandbox.sleep().await.unwrap();
            sh(&format!("docker rm outboard-{}", sandbox.id()));
        };
        run(&sandbox, "true").await;
        sandbox.sleep().await.unwrap();
        assert_eq!((&*run(&sandbox, runs).await, rig.heard.warnings(&sandbox).len()), ("1", 0));

        prune(&sandbox).await;
        assert_eq!(run(&sandbox, &format!("touch broken; {runs}")).await, "2");
        prune(&sandbox).await;
        assert_eq!(run(&sandbox, runs).await, "3");
        sandbox.sleep().await.unwrap();
        assert_eq!(run(&sandbox, runs).await, "3");
        let [first, second] = &rig.heard.warnings(&sandbox)[..] else { panic!("not told twice") };
        assert!(first.starts_with("sandbox_root_lost") && first.contains("`setup` has run again"));
        assert!(second.contains("failed with exit code 1"), "{second}");

        run(&read_only, "true").await;
        prune(&read_only).await;
        assert_eq!(run(&read_only, "wc -l <runs").await, "1");
        assert_eq!(rig.heard.warnings(&read_only), [""; 0]);
    };
    place().run(test).await;
}

#[tokio::test]
async fn an_images_read_only_install_folders_move_home_and_its_identity_stays() {
    let image = Image::after(
        "git config --system user.name Image; git config --system user.email image@a.test; mkdir -p /go/pkg/mod",
        "GEM_HOME=/usr/local/bundle GOPATH=/go CARGO_HOME=/usr/local/cargo PNPM_HOME=/tmp/pnpm",
    );
    let test = async |rig: &Rig| {
        let sandbox = rig.create(image.config()).await;
        let folders =
            "echo $GEM_HOME $GEM_PATH $GOPATH $GOMODCACHE $CARGO_HOME $PNPM_HOME | sed s,$HOME,~,g";
        let expected = "~/.local/share/gem /usr/local/bundle: ~/go /go/pkg/mod ~/.cargo /tmp/pnpm";
        assert_eq!(run(&sandbox, folders).await, expected);
        assert_eq!(run(&sandbox, "git config user.name").await, "Image");
        let writable = rig.create(image.config().hardened(false)).await;
        assert_eq!(run(&writable, "echo $GOPATH $PIP_BREAK_SYSTEM_PACKAGES").await, "/go");
    };
    place().run(test).await;
}

#[tokio::test]
async fn an_image_without_git_lfs_is_named_and_never_commits_a_file_raw() {
    let image = Image::after("rm /usr/bin/git-lfs /etc/gitconfig", "A=b");
    let test = async |rig: &Rig| {
        let user = crate::git_settings::User::new(rig);
        user.sh(crate::git_settings::WITH_LFS);
        let sandbox = rig.create(image.config().dir(user.project()).git_writable(true)).await;
        assert_eq!(run(&sandbox, "git status -s").await, "");
        assert!(rig.heard.warnings(&sandbox).concat().starts_with("git_lfs_missing"));
        refused(&sandbox, "echo more >>a.bin; git commit -am b", "git-lfs: not found").await;
        assert_eq!(user.sh("git rev-list --count HEAD"), "1");
    };
    place().run(test).await;
}
