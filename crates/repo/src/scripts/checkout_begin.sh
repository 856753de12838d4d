# Clears away a checkout that was cut short, and never any other .git. Prints the next step: done, git or tar.
set -eu
if [ -f .git/outboard/complete ]; then
    echo "done"
    exit 0
fi
rmdir .git 2>/dev/null || :
if [ -e .git ] && [ ! -d .git/outboard ]; then
    echo "the workspace already holds another repository" >&2
    exit 1
fi
mkdir -p .git/outboard
rm -rf .git/objects .git/refs .git/index .git/index.lock .git/modules
if command -v git >/dev/null; then echo git; else echo tar; fi
