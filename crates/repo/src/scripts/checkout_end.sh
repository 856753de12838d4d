# Writes the files of one repository, whose objects have arrived, in the folder $OUTBOARD_PATH.
set -eu
git_dir=$PWD/$OUTBOARD_GIT_DIR
mkdir -p "$git_dir/objects/pack" "$git_dir/objects/info" "$git_dir/refs/heads" "$git_dir/refs/tags" "$git_dir/info" "$git_dir/hooks"
cd "./$OUTBOARD_PATH"
if [ -f "$git_dir/outboard/files.tar" ]; then
    tar -xf "$git_dir/outboard/files.tar"
    rm "$git_dir/outboard/files.tar"
    while read -r object && IFS= read -r path; do
        cat "$git_dir/$object" >"./$path"
    done <"$git_dir/outboard/lfs-files"
elif [ -n "${OUTBOARD_START:-}" ]; then
    # A git-lfs in the wider configuration would take the place of our filter, and try to download what is missing.
    autocrlf=$(git config core.autocrlf) || autocrlf=false
    eol=$(git config core.eol) || eol=native
    set -- -c core.autocrlf="$autocrlf" -c core.eol="$eol"
    # With nothing missing it is welcome, since it is one process for all files where ours is several for each.
    if [ -n "$OUTBOARD_HAS_ALL_LFS" ] && git lfs version >/dev/null 2>&1; then
        set -- "$@" -c 'filter.lfs.process=git-lfs filter-process'
    fi
    GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_COUNT=0 GIT_CONFIG_PARAMETERS='' \
        git "$@" --git-dir="$git_dir" --work-tree=. read-tree --reset -u "$OUTBOARD_START"
fi
