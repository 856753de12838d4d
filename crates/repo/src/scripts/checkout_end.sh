# Writes the files of the commit whose objects have arrived.
set -eu
if [ -f .git/outboard/files.tar ]; then
    tar -xf .git/outboard/files.tar
    rm .git/outboard/files.tar
elif [ -n "${OUTBOARD_START:-}" ]; then
    GIT_LFS_SKIP_SMUDGE=1 git --git-dir=.git --work-tree=. read-tree --reset -u "$OUTBOARD_START"
fi
echo >.git/outboard/complete
