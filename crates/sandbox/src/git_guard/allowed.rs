//! The settings and hooks that a repository made in the sandbox may keep.
//!
//! Git has many settings that run a command, and gains more, so this lists those that are known not to.

use std::os::unix::ffi::OsStrExt;

use super::config::Setting;

/// Harmless with any value.
const KEYS: &str = "
    author.email author.name committer.email committer.name user.email user.name user.signingkey user.useconfigonly
    branch.autosetupmerge branch.autosetuprebase branch.sort
    branch.*.description branch.*.merge branch.*.rebase branch.*.vscode-merge-base
    commit.gpgsign commit.verbose tag.gpgsign tag.sort log.date log.decorate
    core.abbrev core.autocrlf core.bare core.checkstat core.commitgraph core.compression core.eol core.filemode
    core.ignorecase core.logallrefupdates core.longpaths core.multipackindex core.precomposeunicode core.preloadindex
    core.quotepath core.repositoryformatversion core.safecrlf core.sparsecheckout core.sparsecheckoutcone
    core.splitindex core.symlinks core.trustctime core.untrackedcache core.whitespace
    diff.algorithm diff.renames merge.conflictstyle merge.ff rebase.autosquash rebase.autostash rerere.enabled
    extensions.compatobjectformat extensions.objectformat extensions.preciousobjects extensions.relativeworktrees
    extensions.worktreeconfig
    feature.manyfiles fetch.prune gc.auto gc.autodetach index.sparse index.version init.defaultbranch maintenance.auto
    lfs.repositoryformatversion lfs.*.access lfs.*.locksverify
    blame.ignorerevsfile branch.*.gh-merge-base remote.*.gh-resolved commit.cleanup i18n.commitencoding log.follow
    core.bigfilethreshold core.excludesfile core.fscache core.fsync core.fsyncobjectfiles core.sharedrepository
    fetch.fsckobjects fetch.prunetags fetch.recursesubmodules fetch.writecommitgraph transfer.fsckobjects
    gc.autopacklimit gc.pruneexpire gc.reflogexpire gc.reflogexpireunreachable maintenance.autodetach
    http.postbuffer http.version protocol.version pack.compression pack.depth pack.threads pack.window pack.windowmemory
    lfs.fetchexclude lfs.fetchinclude merge.log merge.renormalize status.branch status.short submodule.recurse
    receive.advertisepushoptions receive.autogc receive.denycurrentbranch receive.denydeletecurrent receive.denydeletes
    receive.denynonfastforwards receive.fsckobjects uploadpack.allowanysha1inwant uploadpack.allowfilter
    uploadpack.allowreachablesha1inwant uploadpack.allowtipsha1inwant
    pull.ff pull.rebase push.autosetupremote push.default push.followtags safe.directory status.showuntrackedfiles
    remote.*.fetch remote.*.mirror remote.*.partialclonefilter remote.*.promisor remote.*.prune remote.*.push
    remote.*.tagopt submodule.active submodule.*.active submodule.*.branch submodule.*.ignore submodule.*.shallow";
/// Their value is a URL or may be one, and `NAME::ADDRESS` runs a program.
const URL_KEYS: &str = "
    remote.*.url remote.*.pushurl remote.pushdefault branch.*.remote branch.*.pushremote submodule.*.url
    extensions.partialclone";

pub(super) fn is_harmless(setting: &Setting) -> bool {
    let key = &*setting.key;
    let value = String::from_utf8_lossy(setting.value.as_deref().unwrap_or_default().as_bytes());
    let is_among = |keys: &str| keys.split_whitespace().any(|known| known == key);
    let is_lfs = setting.full_key.rsplit_once('.').is_some_and(|it| it.0 == "filter.lfs");
    match (key, &*value) {
        ("core.fsmonitor", "" | "true" | "false")
        | ("core.hookspath", "/dev/null")
        | ("extensions.refstorage", "files" | "reftable")
        | ("submodule.*.update", "checkout" | "merge" | "rebase" | "none") => true,
        ("filter.*.clean", "git-lfs clean -- %f")
        | ("filter.*.smudge", "git-lfs smudge -- %f" | "git-lfs smudge --skip -- %f")
        | ("filter.*.process", "git-lfs filter-process" | "git-lfs filter-process --skip")
        | ("filter.*.required", _) => is_lfs,
        _ if is_among(URL_KEYS) => {
            !value.starts_with('-')
                && !value.split(['/', '[']).next().is_some_and(|it| it.contains("::"))
        }
        _ => is_among(KEYS) || key.starts_with("advice.") || key.starts_with("color."),
    }
}

/// Whether this is one of the hooks that Git LFS puts back whenever it runs. Only their message varies.
pub(super) fn is_lfs_hook(name: &str, text: &[u8]) -> bool {
    let message = || {
        let start = "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { ";
        let text = str::from_utf8(text).ok()?.strip_prefix(start)?;
        let text = text.strip_prefix("echo >&2").or_else(|| text.strip_prefix("printf >&2"))?;
        text.trim_end().strip_suffix(&format!("; exit 2; }}\ngit lfs {name} \"$@\""))
    };
    let is_only_strings = |message: &str| {
        let parts: Vec<_> = message.split('"').collect();
        let is_plain = |text: &&str| !text.contains(['$', '`']) && !text.ends_with('\\');
        parts.len() % 2 == 1
            && parts.iter().step_by(2).all(|between| matches!(*between, "" | " "))
            && parts.iter().all(is_plain)
    };
    matches!(name, "pre-push" | "post-checkout" | "post-commit" | "post-merge")
        && message().is_some_and(is_only_strings)
}
