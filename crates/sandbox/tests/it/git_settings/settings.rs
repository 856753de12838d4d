use outboard_sandbox::conformance::Fixture;

use super::User;
use crate::commands::run;

const COMMIT: &str = "git commit -q --allow-empty -m a && git log -1 --format='%an <%ae>'";

pub(crate) async fn the_identity_is_the_one_that_git_resolves_for_the_folder(fixture: &Fixture) {
    let user = User::new(fixture);
    user.sh("git init -q");
    let sandbox = user.sandbox(fixture, true).await;
    assert_eq!(run(&sandbox, COMMIT).await, "Outboard <agent@outboard.invalid>");
    for (change, expected) in [
        (
            "git config --system user.name Sys; git config --system user.email s@a.test",
            "Sys <s@a.test>",
        ),
        (
            "mkdir -p ~/.config/git; git config -f ~/.config/git/config user.name Xdg",
            "Xdg <s@a.test>",
        ),
        (r#"git config -f ~/.gitconfig user.name 'Zoë "Z" #\ Q'"#, r#"Zoë "Z" #\ Q <s@a.test>"#),
        (
            "git config -f ~/more user.name More; git config --global include.path more",
            "More <s@a.test>",
        ),
        (
            r#"git config -f ~/work user.email w@a.test; git config --global "includeIf.gitdir:$PWD/.path" ~/work"#,
            "More <w@a.test>",
        ),
        (
            "git config -f ~/own user.email o@a.test; git config include.path '~/own'",
            "More <o@a.test>",
        ),
        ("git config user.name Repo", "Repo <o@a.test>"),
    ] {
        sandbox.sleep().await.unwrap();
        assert_eq!(user.sh(&format!("{change}; {COMMIT}")), expected);
        assert_eq!(run(&sandbox, COMMIT).await, expected, "{change}");
    }
    run(&sandbox, "git config --global user.email agent@a.test").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, COMMIT).await, "Repo <agent@a.test>");
    sandbox.sleep().await.unwrap();

    user.sh("rm ../system; git config --unset include.path");
    let other = user.path("home/own");
    for (variables, expected) in [
        ([("GIT_CONFIG_GLOBAL", &*other), ("GIT_AUTHOR_NAME", "Env")], "Env <o@a.test>"),
        ([("GIT_CONFIG_GLOBAL", "/dev/null"), ("EMAIL", "e@a.test")], "Repo <e@a.test>"),
    ] {
        user.set_variables(fixture, &variables);
        assert_eq!(run(&user.sandbox(fixture, true).await, COMMIT).await, expected);
    }
}

pub(crate) async fn projects_in_a_folder_get_their_conditional_settings(fixture: &Fixture) {
    let user = User::new(fixture);
    user.sh(r#"git init -q work; git init -q play; touch work/a.log play/a.log; echo '*.log' >~/rules
        git config --global user.email me@a.test
        git config -f ~/work user.email work@a.test; git config -f ~/work core.excludesFile '~/rules'
        git config -f ~/far user.email hush@a.test
        git config --global "includeIf.gitdir:$PWD/work/.path" work
        git config --global "includeIf.gitdir:~/far/.path" far"#);
    let ask =
        "for name in work play; do git -C $name config user.email; git -C $name status -s; done";
    assert_eq!(user.sh(ask), "work@a.test\nme@a.test\n?? a.log");
    let sandbox = user.sandbox(fixture, false).await;
    assert_eq!(run(&sandbox, ask).await, user.sh(ask));
    assert_eq!(run(&sandbox, "grep -rs hush ~ || true").await, "");
}

pub(crate) async fn line_ends_ignore_rules_and_attributes_apply_and_reach_a_fork(
    fixture: &Fixture,
) {
    let user = User::new(fixture);
    user.sh(r"git config --global user.name A; git config --global user.email a@a.test
        git config --global core.autocrlf true; git config --global init.defaultBranch trunk
        mkdir -p ~/.config/git; echo '*.log' >~/.config/git/ignore; echo '*.dat -diff' >~/.config/git/attributes
        git init -q; printf 'a\r\n' >a.txt; git add -A; git commit -qm a; touch a.txt a.log a.tmp");
    let ask = "git status -s; git check-attr diff a.dat; git config core.autocrlf; git var GIT_DEFAULT_BRANCH";
    assert_eq!(user.sh(ask), "?? a.tmp\na.dat: diff: unset\ntrue\ntrunk");
    let sandbox = user.sandbox(fixture, false).await;
    assert_eq!(run(&sandbox, ask).await, user.sh(ask));
    // Git trusts the index as it does outside, although the files' owner looks different.
    assert_eq!(run(&sandbox, "git diff-files --name-only").await, "");

    for change in [
        "echo '*.tmp' >~/rules; git config --global core.excludesFile '~/rules'",
        "echo '*.dat diff=x' >~/own; git config --global core.attributesFile ~/own",
        "echo 'a.*' >~/work.gitignore; git config core.excludesFile ~/work.gitignore",
        "git config core.autocrlf input; git config --unset core.excludesFile",
    ] {
        let before = user.sh(ask);
        sandbox.sleep().await.unwrap();
        assert_ne!(user.sh(&format!("{change}; {ask}")), before);
        assert_eq!(run(&sandbox, ask).await, user.sh(ask), "{change}");
    }
    let fork = sandbox.fork(outboard_sandbox::SandboxConfig::new()).await.unwrap();
    fork.sleep().await.unwrap();
    assert_eq!(run(&fork, ask).await, user.sh(ask));
    assert_eq!(run(&fork, COMMIT).await, "A <a@a.test>");
    assert_eq!(run(&fixture.sandbox().await, "git config user.name").await, "Outboard");
}

pub(crate) async fn credentials_and_commands_stay_outside(fixture: &Fixture) {
    let user = User::new(fixture);
    user.sh("git init -q; git config --global user.name Shared
        for key in alias.a credential.helper url.https://a.test/.insteadOf http.extraHeader user.signingKey \
            gpg.program core.sshCommand core.pager core.editor core.hooksPath diff.external filter.a.clean \
            lfs.url lfs.customtransfer.a.path sendemail.smtpPass github.token init.templateDir
        do git config --global $key hush; done
        git config --global filter.lfs.process 'hush-lfs filter-process'");
    let sandbox = user.sandbox(fixture, false).await;
    let ask = "git config user.name; git config --list | grep hush; grep -rs hush ~; true";
    assert_eq!(run(&sandbox, ask).await, "Shared");
}

pub(crate) async fn a_repositorys_signing_and_file_monitor_do_not_get_in_the_way(
    fixture: &Fixture,
) {
    let user = User::new(fixture);
    user.sh("git init -q; git config commit.gpgSign true; git config tag.gpgSign true
        git config core.fsmonitor ~/watch; git config core.pager ~/pager; git config --global user.useConfigOnly true");
    let sandbox = user.sandbox(fixture, true).await;
    let work =
        "exec 2>&1; touch a; git add a && git commit -qm a && git tag v1 && git -p log --format=%s";
    assert_eq!(run(&sandbox, work).await, "a");
    // A test suite's own repositories are left alone.
    let own =
        "git init -q ~/own; cd ~/own; git config commit.gpgSign true; git config commit.gpgSign";
    assert_eq!(run(&sandbox, own).await, "true");
}

pub(crate) async fn an_agent_cannot_choose_the_file_that_is_copied_in(fixture: &Fixture) {
    let user = User::new(fixture);
    user.sh("git init -q; echo hush >~/key; git config core.attributesFile ~/key
        ln -s ~/key rules; ln -s $PWD/rules ~/.gitignore; git config --global core.excludesFile ~/.gitignore");
    let sandbox = user.sandbox(fixture, false).await;
    assert_eq!(run(&sandbox, "grep -rs hush ~ || true").await, "");
    let warnings = fixture.events.warnings(&sandbox);
    assert_eq!(warnings.iter().filter(|it| it.contains("do not apply")).count(), 2, "{warnings:?}");
}

pub(crate) async fn settings_that_git_cannot_read_are_reported(fixture: &Fixture) {
    let user = User::new(fixture);
    user.sh("git config --global user.name Before");
    let sandbox = user.sandbox(fixture, false).await;
    run(&sandbox, "true").await;
    sandbox.sleep().await.unwrap();
    user.sh("echo '[broken' >>~/.gitconfig");
    assert_eq!(run(&sandbox, "git config user.name").await, "Before");
    assert!(fixture.events.warnings(&sandbox).concat().contains("bad config line 3"));
}
